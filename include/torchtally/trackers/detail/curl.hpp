#pragma once

#if !__has_include(<curl/curl.h>)
#error \
    "The MLflow and Aim trackers need libcurl: install it (libcurl4-openssl-dev, libcurl-devel) and link torchtally::curl"
#endif

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"
#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail {

/// Where a server is and how to be let in.
struct Server {
  /// The tracker, for messages.
  std::string component{};
  /// Without credentials and without a last slash.
  std::string url{};
  /// The value of the Authorization header.
  std::string authorization{};
  /// Further HTTP headers, each a whole line.
  std::vector<std::string> headers{};
  /// Blanked in whatever the server says.
  std::vector<std::string> secrets{};
  std::filesystem::path server_cert_path{};
  std::filesystem::path client_cert_path{};
  bool insecure_tls = false;
  /// Seconds that one exchange may take.
  double timeout = 0;
  /// True once nobody waits for the answer any more.
  std::function<bool()> abandoned{};
};

/// A server's words, made fit for a warning.
inline std::string quoted_reply(const Server& server, std::string text) {
  constexpr std::size_t longest = 300;
  for (const std::string& secret : server.secrets) {
    if (secret.empty()) continue;
    for (auto at = text.find(secret); at != std::string::npos; at = text.find(secret, at + 3)) {
      text.replace(at, secret.size(), "***");
    }
  }
  return printable(valid_utf8(text.size() > longest ? text.substr(0, longest) + "..." : text));
}

/// For a tracker's constructor: older versions of libcurl cannot be started safely from a second thread.
inline void start_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) fail<IoError>("torchtally", "libcurl did not start: {}", curl_easy_strerror(started));
}

/// A libcurl handle whose transfers end promptly when they are abandoned.
class Curl {
 public:
  explicit Curl(Server server) : server_(std::move(server)) {
    platform::plug_standard_descriptors();
    multi_.reset(curl_multi_init());
    easy_.reset(curl_easy_init());
    if (!multi_ || !easy_) fail<IoError>(server_.component, "libcurl did not start");
    set(CURLOPT_ERRORBUFFER, error_.data());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_USERAGENT, "torchtally");
    set(CURLOPT_TIMEOUT_MS, std::max(1L, static_cast<long>(server_.timeout * 1000)));
#if LIBCURL_VERSION_NUM >= 0x075700
    set(CURLOPT_QUICK_EXIT, 1L);  // Do not wait for a name lookup that hangs.
#endif
    if (server_.insecure_tls) {
      set(CURLOPT_SSL_VERIFYPEER, 0L);
      set(CURLOPT_SSL_VERIFYHOST, 0L);
    }
    if (const auto& path = server_.server_cert_path; !path.empty()) {
      set(std::filesystem::is_directory(path) ? CURLOPT_CAPATH : CURLOPT_CAINFO, path.string().c_str());
    }
    if (!server_.client_cert_path.empty()) set(CURLOPT_SSLCERT, server_.client_cert_path.string().c_str());
  }
  Curl(const Curl&) = delete;
  Curl& operator=(const Curl&) = delete;
  ~Curl() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  /// Runs the transfer that has been set up. Throws TrackerUnavailable where another try may do better.
  void perform() {
    error_.front() = '\0';
    curl_multi_remove_handle(multi_.get(), easy_.get());
    curl_multi_add_handle(multi_.get(), easy_.get());
    int running = 1;
    while (curl_multi_perform(multi_.get(), &running) == CURLM_OK && running != 0) wait(nullptr);
    int left = 0;
    const CURLMsg* message = curl_multi_info_read(multi_.get(), &left);
    check(message != nullptr ? message->data.result : CURLE_FAILED_INIT);
  }

  /// Waits a moment for the transfer, or for the socket.
  void wait(curl_waitfd* socket) {
    constexpr int moment_ms = 50;
    if (server_.abandoned && server_.abandoned()) unavailable("no answer before the deadline");
    curl_multi_poll(multi_.get(), socket, socket != nullptr ? 1 : 0, moment_ms, nullptr);
  }

  void check(CURLcode code) const {
    if (code == CURLE_OK) return;
    const std::string why = quoted_reply(server_, error_.front() != '\0' ? error_.data() : curl_easy_strerror(code));
    if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE ||
        code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT) {
      fail<IoError>(server_.component, "{}: {}", server_.url, why);
    }
    unavailable(why);
  }

  [[noreturn]] void unavailable(std::string_view why) const {
    fail<TrackerUnavailable>(server_.component, "{}: {}", server_.url, why);
  }

  [[nodiscard]] CURL* handle() const { return easy_.get(); }
  [[nodiscard]] const Server& server() const { return server_; }

 private:
  Server server_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{nullptr, curl_easy_cleanup};
};

}  // namespace torchtally::detail
