#pragma once

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/trackers/detail/curl.hpp"

namespace torchtally::detail {

/// The option if it is set, else the environment variable, else nothing.
inline std::string option_or_variable(const std::string& option, const char* variable) {
  return option.empty() ? environment_variable(variable) : option;
}

inline std::string trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const auto first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return std::string{text.substr(first, text.find_last_not_of(blanks) - first + 1)};
}

inline void use_password(Server& server, const std::string& user, const std::string& password) {
  const std::string encoded = base64(user + ":" + password);
  server.authorization = "Basic " + encoded;
  server.secrets.insert(server.secrets.end(), {encoded, password});
}

inline void use_token(Server& server, std::string_view text) {
  const std::string token = trimmed(text);
  if (printable(token) != token) fail(server.component, "the token holds a control character");
  server.authorization = "Bearer " + token;
  server.secrets.push_back(token);
}

/// Takes an http or https address, and the credentials in it. A refusal does not quote it, as it may hold a password.
inline void use_address(Server& server, const std::string& address, std::string_view example) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url{curl_url(), curl_url_cleanup};
  const auto part = [&](CURLUPart which, unsigned flags = 0) {
    char* text = nullptr;
    curl_url_get(url.get(), which, &text, flags);
    const std::unique_ptr<char, void (*)(void*)> owned{text, curl_free};
    return std::string{text != nullptr ? text : ""};
  };
  const bool parsed = curl_url_set(url.get(), CURLUPART_URL, trimmed(address).c_str(), 0) == CURLUE_OK;
  if (!parsed || (part(CURLUPART_SCHEME) != "http" && part(CURLUPART_SCHEME) != "https") ||
      !part(CURLUPART_QUERY).empty() || !part(CURLUPART_FRAGMENT).empty()) {
    fail(server.component, "uri must be the address of a server, such as {}, with no query", example);
  }
  const std::string user = part(CURLUPART_USER, CURLU_URLDECODE);
  const std::string password = part(CURLUPART_PASSWORD, CURLU_URLDECODE);
  if (!user.empty() || !password.empty()) use_password(server, user, password);
  for (const CURLUPart secret : {CURLUPART_USER, CURLUPART_PASSWORD}) curl_url_set(url.get(), secret, nullptr, 0);
  server.url = part(CURLUPART_URL);
  while (server.url.ends_with('/')) server.url.pop_back();
}

inline void validate(const Server& server) {
  constexpr double day = 86400;
  if (!(is_above(server.timeout, 0) && server.timeout <= day)) {
    fail(server.component, "timeout must be above 0 and at most {} seconds, got {}", day, server.timeout);
  }
  for (const auto& path : {server.server_cert_path, server.client_cert_path}) {
    if (std::error_code ignored; !path.empty() && !std::filesystem::exists(path, ignored)) {
      fail(server.component, "the certificate {} does not exist", printable(path.string()));
    }
  }
}

}  // namespace torchtally::detail
