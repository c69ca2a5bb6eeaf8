#pragma once

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/support/text_file.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally::detail {

struct JsonOptions {
  std::size_t max_depth = 64;
  std::size_t max_values = 4'000'000;
  /// In one object.
  std::size_t max_keys = 4'000'000;
  /// Also take what people and Python write: comments, trailing commas, and NaN and Infinity, which become strings.
  bool lenient = false;
  /// The line of the file on which the text begins.
  std::int64_t first_line = 1;
};

/// What web pages put in place of a space.
inline constexpr std::string_view no_break_space = "\xC2\xA0";

/// Users' text for a message: cut to a readable length, and safe to print.
inline std::string excerpt(std::string_view text) {
  const std::string_view kept = whole_characters_in(text, 80);
  return printable(kept) + (kept.size() < text.size() ? "..." : "");
}

/// Adds a null under a key; gives no place if the key is there. An ordered object would search its keys one by one, so
/// for such an object `keys` keeps them sorted.
template <class Json>
Json* add_member(Json& object, std::set<std::string>& keys, const std::string& key) {
  auto& members = object.template get_ref<typename Json::object_t&>();
  if constexpr (requires { members.back(); }) {
    return keys.insert(key).second ? &members.emplace_back(key, nullptr).second : nullptr;
  } else {
    const auto [member, is_new] = members.emplace(key, nullptr);
    return is_new ? &member->second : nullptr;
  }
}

/// Builds a tree from a parser's events. A member that returns false has left the reason in problem().
template <class Json>
class JsonBuilder {
 public:
  JsonBuilder(Json& root, const JsonOptions& options) : slot_(&root), options_(options) {}

  [[nodiscard]] const std::string& problem() const { return problem_; }

  // The members that nlohmann's SAX interface asks for.
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) {
    return is_finite(value) ? add(value) : refuse("a number is too large");
  }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) { return open(Json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& name) {
    if (open_.back().node->size() >= options_.max_keys) {
      return refuse(fmt::format("more than the limit of {} keys in one place", options_.max_keys));
    }
    slot_ = add_member(*open_.back().node, open_.back().keys, name);
    return slot_ != nullptr || refuse(fmt::format("the key \"{}\" is given twice", excerpt(name)));
  }

  bool parse_error(std::size_t /*position*/, const std::string& token, const std::exception& error) {
    std::string reason = error.what();
    // The text that was being read may be a password.
    const std::string quotation = fmt::format("; last read: '{}'", token);
    if (const auto at = reason.find(quotation); at != std::string::npos) reason.erase(at, quotation.size());
    const auto dash = reason.find(" - ");
    if (dash != std::string::npos) return refuse("not valid JSON: " + reason.substr(dash + 3));
    return refuse(values_ == 0 && token.empty() ? "expected JSON, got nothing" : "a number is too large");
  }

 private:
  struct Open {
    Json* node;
    std::set<std::string> keys;
  };

  bool refuse(std::string problem) {
    problem_ = std::move(problem);
    return false;
  }

  bool add(Json value) {
    if (++values_ > options_.max_values) return refuse(fmt::format("more than the limit of {} values", values_ - 1));
    if (!open_.empty() && open_.back().node->is_array()) slot_ = &open_.back().node->emplace_back();
    *slot_ = std::move(value);
    return true;
  }

  bool open(Json container) {
    if (open_.size() >= options_.max_depth) {
      return refuse(fmt::format("nested deeper than the limit of {} levels", options_.max_depth));
    }
    if (!add(std::move(container))) return false;
    open_.push_back({slot_, {}});
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  Json* slot_;
  JsonOptions options_;
  std::vector<Open> open_;
  std::size_t values_ = 0;
  std::string problem_;
};

/// The string, comment or other piece of lenient JSON that `text`, which is not empty, begins with.
inline std::string_view first_json_piece(std::string_view text) {
  if (text.starts_with("//")) return text.substr(0, text.find('\n'));
  if (text.starts_with("/*")) return text.substr(0, std::min(text.find("*/", 2), text.size()) + 2);
  if (text.starts_with('"')) {
    std::size_t end = 1;
    while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2U : 1U;
    return text.substr(0, end + 1);
  }
  for (const std::string_view word : {std::string_view{"NaN"}, {"Infinity"}, {"-Infinity"}, no_break_space}) {
    if (text.starts_with(word)) return word;
  }
  return text.substr(0, 1);
}

/// Blanks out comments, trailing commas and no-break spaces, and quotes NaN and Infinity. Every line keeps its number.
inline std::string to_strict_json(std::string_view text) {
  std::string strict;
  std::string_view last = "[";  // The last piece that was not blank,
  std::size_t last_end = 0;     // and where it ends in `strict`.
  bool last_follows_value = false;
  while (!text.empty()) {
    const std::string_view piece = first_json_piece(text);
    text.remove_prefix(piece.size());
    const bool is_comment = piece.starts_with("//") || (piece.starts_with("/*") && piece.substr(2).ends_with("*/"));
    if (is_comment || piece == no_break_space || piece.find_first_of(" \t\r\n") == 0) {
      for (const char c : piece) strict += c == '\n' ? c : ' ';
      continue;
    }
    if ((piece == "}" || piece == "]") && last == "," && last_follows_value) strict[last_end - 1] = ' ';
    const std::string_view quote = piece == "NaN" || piece == "Infinity" || piece == "-Infinity" ? "\"" : "";
    strict.append(quote).append(piece).append(quote);
    last_follows_value = last != "," && last != "[" && last != "{";
    last = piece;
    last_end = strict.size();
  }
  return strict;
}

/// Parses one JSON value. An error is an InputError: "[component] source:line:column: what is wrong".
template <class Json = nlohmann::json>
Json parse_json(std::string_view component, std::string_view source, std::string_view text,
                const JsonOptions& options = {}) {
  // The parser would take a zero byte for the end, and drop what follows.
  if (const auto zero = text.find('\0'); text.find_first_not_of('\0', zero) != std::string_view::npos) {
    fail(component, "{}:{}: expected JSON, got a zero byte", printable(source),
         options.first_line + std::ranges::count(text.substr(0, zero), '\n'));
  }
  Json root;
  if (JsonBuilder<Json> builder{root, options}; Json::sax_parse(text, &builder)) return root;

  // Once more, from a stream: that is slower, but can tell how far it was read.
  const std::string strict = options.lenient ? to_strict_json(text) : std::string{text};
  std::istringstream stream{strict};
  JsonBuilder<Json> builder{root, options};
  if (Json::sax_parse(stream, &builder)) return root;
  if (text.starts_with("```"))
    fail(component, "{}:{}: remove the Markdown fence", printable(source), options.first_line);
  stream.clear();
  const auto read = static_cast<std::size_t>(std::max<std::streamoff>(stream.tellg(), 1));
  const std::string_view before = std::string_view{strict}.substr(0, read - 1);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto begins_character = [](char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80; };
  fail(component, "{}:{}:{}: {}", printable(source), options.first_line + std::ranges::count(before, '\n'),
       1 + std::ranges::count_if(line, begins_character), builder.problem());
}

}  // namespace torchtally::detail
