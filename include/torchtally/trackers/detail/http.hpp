#pragma once

#include <algorithm>
#include <cctype>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/trackers/detail/curl.hpp"

namespace torchtally::detail {

inline std::string url_encoded(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    result += byte < 0x80 && std::isalnum(byte) != 0 ? std::string(1, letter) : fmt::format("%{:02X}", byte);
  }
  return result;
}

struct HttpReply {
  long status = 0;
  std::string body{};
};

/// HTTP 500 with no time to wait. It may pass, but a server also gives it for a request that it will never serve.
struct InternalServerError : TrackerUnavailable {
  InternalServerError(const std::string& message, std::string quoted)
      : TrackerUnavailable(message), answer(std::move(quoted)) {}

  std::string answer;
};

/// Requests to one server, over a connection that is kept. A redirection is never followed.
/// No answer, or one that means "try later", is thrown as TrackerUnavailable.
class Http {
 public:
  explicit Http(Server server) : curl_(std::move(server)) {
    add_header("Content-Type: application/json");
    add_header("Expect:");
    if (!curl_.server().authorization.empty()) add_header("Authorization: " + curl_.server().authorization);
    for (const std::string& line : curl_.server().headers) add_header(line);
    curl_.set(CURLOPT_HTTPHEADER, headers_.get());
    curl_.set(CURLOPT_WRITEFUNCTION, &Http::receive);
    curl_.set(CURLOPT_WRITEDATA, &received_);
  }

  HttpReply get(std::string_view path) {
    curl_.set(CURLOPT_HTTPGET, 1L);
    return exchange(path);
  }

  HttpReply post(std::string_view path, std::string json) {
    sent_ = std::move(json);
    curl_.set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(sent_.size()));
    curl_.set(CURLOPT_POSTFIELDS, sent_.c_str());
    return exchange(path);
  }

  /// Throws for an answer that another try would not change.
  [[noreturn]] void refused(std::string_view request, const HttpReply& reply) const {
    fail<IoError>(server().component, "{} answered {} with HTTP {}: {}", server().url, request, reply.status,
                  quoted_reply(server(), reply.body));
  }

  [[nodiscard]] const Server& server() const { return curl_.server(); }

 private:
  HttpReply exchange(std::string_view path) {
    constexpr curl_off_t longest_pause = 300;
    received_.clear();
    curl_.set(CURLOPT_URL, fmt::format("{}{}", server().url, path).c_str());
    curl_.perform();
    long status = 0;
    curl_easy_getinfo(curl_.handle(), CURLINFO_RESPONSE_CODE, &status);
    if (status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504)) {
      curl_off_t pause = 0;
      curl_easy_getinfo(curl_.handle(), CURLINFO_RETRY_AFTER, &pause);
      const std::string answer = quoted_reply(server(), received_);
      const std::string message = fmt::format("[{}] {}: HTTP {}: {}", server().component, server().url, status, answer);
      if (status == 500 && pause == 0) throw InternalServerError{message, answer};
      throw TrackerUnavailable{message, static_cast<double>(std::min(pause, longest_pause))};
    }
    return {status, std::move(received_)};
  }

  static std::size_t receive(char* data, std::size_t size, std::size_t count, void* target) noexcept {
    constexpr std::size_t largest_reply = std::size_t{64} << 20U;
    auto& body = *static_cast<std::string*>(target);
    if (body.size() > largest_reply) return 0;
    try {
      body.append(data, size * count);
    } catch (const std::bad_alloc&) {
      return 0;
    }
    return size * count;
  }

  void add_header(const std::string& line) { headers_.reset(curl_slist_append(headers_.release(), line.c_str())); }

  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::string sent_;
  std::string received_;
  Curl curl_;
};

}  // namespace torchtally::detail
