#pragma once

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "torchtally/core/json.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail::secrets {

inline constexpr std::string_view blank = "<hidden>";

/// Goes by how a name ends, whatever its case and punctuation. A vocabulary's tokens are no secrets.
inline bool names_a_secret(std::string_view key) {
  std::string letters;
  for (const char letter : key) {
    const auto byte = static_cast<unsigned char>(letter);
    if (std::isalnum(byte) != 0) letters += static_cast<char>(std::tolower(byte));
  }
  const auto ends_in = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return letters.ends_with(ending); });
  };
  if (ends_in({"padtoken", "bostoken", "eostoken", "unktoken", "clstoken", "septoken", "masktoken", "pertoken"})) {
    return false;
  }
  return ends_in({"token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "authorization",
                  "apikey", "accesskey", "secretkey", "privatekey"});
}

/// Blanks what stands before a URL's host, and the secrets in its query.
inline std::string without_credentials(std::string text) {
  for (auto start = text.find("://"); start != std::string::npos; start = text.find("://", start)) {
    start += 3;
    const auto at = text.substr(start, text.find_first_of("/ \n", start) - start).rfind('@');
    if (at != std::string::npos) text.replace(start, at, blank);
  }
  for (auto equals = text.find('=', text.find("://")); equals != std::string::npos;
       equals = text.find('=', equals + 1)) {
    const auto mark = text.find_last_of("?&=", equals - 1);
    if (mark == std::string::npos || text[mark] == '=') continue;
    const std::string name = text.substr(mark + 1, equals - mark - 1);
    if (names_a_secret(name) || name == "key" || name == "sig" || name.ends_with("ignature")) {
      text.replace(equals + 1, text.find_first_of("&# \n", equals) - equals - 1, blank);
    }
  }
  return text;
}

/// Makes metadata fit to be stored and sent: secrets are blanked, and non-finite numbers spelt out.
inline void make_shareable(nlohmann::json& json) {
  if (json.is_string()) json = without_credentials(json.get<std::string>());
  if (json.is_number_float()) json = number_to_json(json.get<double>());
  if (!json.is_structured()) return;
  for (const auto& member : json.items()) {
    const bool could_be_secret = !member.value().is_null() && !member.value().is_boolean();
    if (json.is_object() && could_be_secret && names_a_secret(member.key())) member.value() = blank;
    make_shareable(member.value());
  }
}

}  // namespace torchtally::detail::secrets
