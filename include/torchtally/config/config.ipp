#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/document.hpp"
#include "torchtally/config/detail/hints.hpp"
#include "torchtally/config/detail/hugging_face_keys.hpp"
#include "torchtally/config/detail/values.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally {

TORCHTALLY_INLINE Config::Config() : Config(detail::ConfigTree{}, {}, {}) {}

TORCHTALLY_INLINE Config::Config(nlohmann::ordered_json tree, const std::filesystem::path& file,
                                 const std::vector<std::string>& overrides)
    : document_(std::make_shared<detail::ConfigDocument>(std::move(tree), file)) {
  for (const std::string& assignment : overrides) document_->set(assignment);
}

TORCHTALLY_INLINE Config Config::load(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return {detail::read_config_tree(file), file, overrides};
}

TORCHTALLY_INLINE Config Config::from_json(nlohmann::ordered_json object, const std::vector<std::string>& overrides) {
  return {std::move(object), {}, overrides};
}

TORCHTALLY_INLINE bool Config::contains(std::string_view key) const { return child(key).node() != nullptr; }

TORCHTALLY_INLINE Config Config::section(std::string_view key) const {
  Config place = child(key);
  place.expect_section();
  return place;
}

TORCHTALLY_INLINE std::vector<Config> Config::sections(std::string_view key) const {
  std::vector<Config> items = child(key).items();
  for (const Config& item : items) item.expect_section();
  return items;
}

TORCHTALLY_INLINE std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  if (const auto* const given = node(); given != nullptr && given->is_object()) {
    for (const auto& item : given->items()) names.push_back(item.key());
  }
  std::erase_if(names, [this](const std::string& key) { return document_->refusals.hides(place_of(key).path_); });
  return names;
}

TORCHTALLY_INLINE nlohmann::ordered_json Config::json(std::string_view key) const {
  const detail::ConfigTree* const given = child(key).node();
  return given != nullptr ? *given : detail::ConfigTree{};
}

TORCHTALLY_INLINE void Config::refuse_unknown_keys() const {
  if (path_.empty()) {  // These are for configure(), which may come later.
    document_->known_keys(path_).insert({"monitor", "callbacks", "trackers", "rules", "metadata"});
  }
  read_all([this] {
    for (const std::string& key : unknown_keys()) refuse_unless_accepted(key);
  });
}

TORCHTALLY_INLINE void Config::refuse_unless_accepted(const std::string& unknown_key) const {
  std::vector<std::string_view> theirs;
  if (document_->argument_sections.contains(path_)) theirs = detail::hugging_face_keys();
  if (std::ranges::count(theirs, unknown_key) > 0) {
    if (const auto problem = detail::unmet_request(unknown_key, *place_of(unknown_key).node()))
      refuse(unknown_key, *problem);
    const bool is_left_undone = unknown_key == "report_to" && !document_->configured_sections.contains(path_);
    if (is_left_undone && !std::ranges::all_of(*place_of(unknown_key).node(), detail::is_off))
      refuse(
          unknown_key,
          "no tracker is added unless the program calls configure(), in place of refuse_unknown_keys() or before it");
    return;
  }
  const std::set<std::string>& known = document_->known_keys(path_);
  std::vector<std::string> meant = detail::meant_keys(unknown_key, known);
  if (const std::string slip = detail::misspelt_key(unknown_key, theirs); meant.empty() && !slip.empty())
    meant = {slip};
  refuse(unknown_key, meant.empty() ? detail::unknown_key_among(known) : detail::unknown_key_near(meant));
}

TORCHTALLY_INLINE void Config::refuse(std::string_view key, std::string_view problem) const {
  place_of(key).refuse_here(problem);
}

TORCHTALLY_INLINE void Config::read_all(const std::function<void()>& reading) const {
  detail::Refusals& refusals = document_->refusals;
  if (refusals.is_gathering) {  // The outermost call gathers.
    reading();
    return;
  }
  refusals.is_gathering = true;
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    try {
      reading();
    } catch (const InputError& error) {
      goes_on = refusals.get_past(error.what());
    } catch (...) {
      if (!refusals.empty()) break;
      refusals = {};
      throw;
    }
  }
  const detail::Refusals found = std::exchange(refusals, {});
  if (!found.empty()) throw InputError{found.text()};
}

TORCHTALLY_INLINE const nlohmann::ordered_json* Config::node() const { return document_->find(path_); }

TORCHTALLY_INLINE Config Config::child(std::string_view key) const {
  document_->known_keys(path_).emplace(key);
  return place_of(key);
}

TORCHTALLY_INLINE Config Config::place_of(std::string_view key) const {
  Config place = *this;
  place.path_.emplace_back(key);
  return place;
}

TORCHTALLY_INLINE std::vector<Config> Config::items() const {
  const detail::ConfigTree* const given = node();
  if (given == nullptr || given->is_null()) return {};
  if (!given->is_array()) return {*this};
  std::vector<Config> result;
  result.reserve(given->size());
  for (std::size_t i = 0; i < given->size(); ++i) result.push_back(child(std::to_string(i)));
  std::erase_if(result, [](const Config& item) { return item.node() == nullptr; });
  return result;
}

TORCHTALLY_INLINE std::vector<std::string> Config::unknown_keys() const {
  std::vector<std::string> names = keys();
  std::erase_if(names, [&](const std::string& key) { return document_->known_keys(path_).contains(key); });
  return names;
}

TORCHTALLY_INLINE std::optional<std::size_t> Config::choice(std::string_view key,
                                                            std::span<const std::string_view> names) const {
  const Config place = child(key);
  if (place.node() == nullptr) return std::nullopt;
  const std::string word = detail::in_lower_case(detail::without_blanks(detail::text_from(*place.node()).value_or("")));
  const auto found = std::ranges::find(names, word, detail::in_lower_case);
  if (found == names.end()) place.refuse_value(fmt::format("one of {}", fmt::join(names, ", ")));
  return static_cast<std::size_t>(found - names.begin());
}

TORCHTALLY_INLINE void Config::expect_value(std::string_view key) const {
  const detail::ConfigTree* const given = child(key).node();
  if (given != nullptr && !given->is_null()) return;
  if (document_->refusals.hides(place_of(key).path_)) return;  // Already refused, and read_all() looks for more.
  const std::string slip = detail::nearest_word(key, unknown_keys());
  if (slip.empty() || 3 * detail::edit_distance(key, slip) > key.size()) refuse(key, "a value is required");
  refuse(key, fmt::format("a value is required; is \"{}\" meant to be it?", detail::printable_key({slip})));
}

TORCHTALLY_INLINE void Config::expect_section() const {
  const detail::ConfigTree* const given = node();
  if (given == nullptr || given->is_null() || given->is_object()) return;
  if (detail::flag_from(*given).value_or(false)) return;
  refuse_here("expected keys with values, got " + detail::sort_of(*given));
}

TORCHTALLY_INLINE void Config::refuse_here(std::string_view problem) const {
  const std::string key = path_.empty() ? "" : detail::printable_key(path_) + ": ";
  const std::string message =
      detail::with_component("Config", fmt::format("{}{}{}", document_->source_of(path_), key, problem));
  document_->refusals.note(path_, message);
  throw InputError{message};
}

TORCHTALLY_INLINE void Config::refuse_value(std::string_view expected) const {
  refuse_here(fmt::format("expected {}, got {}", expected, detail::shown_value(*node())));
}

TORCHTALLY_INLINE bool Config::as_flag() const {
  const auto flag = detail::flag_from(*node());
  if (!flag) refuse_value("true or false");
  return *flag;
}

TORCHTALLY_INLINE std::int64_t Config::as_signed(std::int64_t least, std::int64_t most) const {
  const auto whole = detail::whole_from<std::int64_t>(*node());
  if (!whole || *whole < least || *whole > most)
    refuse_value(detail::expected_whole(*node(), least, static_cast<std::uint64_t>(most)));
  return *whole;
}

TORCHTALLY_INLINE std::uint64_t Config::as_unsigned(std::uint64_t most) const {
  const auto whole = detail::whole_from<std::uint64_t>(*node());
  if (!whole || *whole > most) refuse_value(detail::expected_whole(*node(), 0, most));
  return *whole;
}

TORCHTALLY_INLINE double Config::as_real() const {
  const auto real = detail::real_from(*node());
  if (!real) refuse_value("a number");
  return *real;
}

TORCHTALLY_INLINE std::string Config::as_text(std::string_view expected) const {
  std::optional<std::string> text = detail::text_from(*node());
  // The system would cut a name off at a zero.
  if (!text || text->find('\0') != std::string::npos) refuse_value(expected);
  return std::move(*text);
}

TORCHTALLY_INLINE std::filesystem::path Config::as_path() const {
  return detail::resolved_path(as_text("a path"), document_->folder_of(path_));
}

}  // namespace torchtally
