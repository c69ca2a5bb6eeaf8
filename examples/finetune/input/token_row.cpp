#include "input/token_row.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "input/data_file.hpp"
#include "input/text.hpp"

namespace finetune {
namespace {

using json = nlohmann::ordered_json;

std::string shown(const json& value) { return excerpt(value.dump(-1, ' ', false, json::error_handler_t::replace)); }

/// Takes "18", "+18", "1_000" and "1.8e1".
std::optional<double> number_in(std::string_view text) {
  std::string digits{without_blanks(text)};
  if (digits.starts_with('_') || digits.ends_with('_') || digits.starts_with("+-")) return std::nullopt;
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  double number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, number);
  return error == std::errc{} && stop == end ? std::optional{number} : std::nullopt;
}

/// Takes 18, 18.0 and "18", but nothing that would be rounded or wrapped.
std::optional<std::int32_t> whole_number(const json& value) {
  std::optional<double> number;
  if (value.is_number()) number = value.get<double>();
  if (value.is_string()) number = number_in(value.get_ref<const std::string&>());
  const bool fits = number && std::abs(*number) <= std::numeric_limits<std::int32_t>::max();
  return fits && *number == std::trunc(*number) ? std::optional{static_cast<std::int32_t>(*number)} : std::nullopt;
}

/// Checks one JSON row. `place` opens its errors.
class RowReader {
 public:
  RowReader(const json& row, std::string place, const DataLimits& limits)
      : row_(row), place_(std::move(place)), limits_(limits) {}

  [[nodiscard]] TokenRow read() const {
    if (!row_.is_object()) refuse("expected an object with \"input_ids\", got {}", shown(row_));
    const json* const ids = list("input_ids");
    if (ids == nullptr) {
      const bool is_text = std::ranges::any_of(text_keys, [&](const char* key) { return row_.contains(key); });
      refuse("expected \"input_ids\", a list of token ids, in {}{}", shown(row_),
             is_text ? ". The row holds text. " + limits_.how_to_tokenize : "");
    }
    const auto [begin, end] = unpadded(ids->size());
    if (begin == end) refuse("expected at least 1 token in input_ids, got none{}", ids->empty() ? "" : " but padding");
    if (std::cmp_greater(end - begin, limits_.positions)) {
      refuse("expected at most {} tokens, the model's positions, got {}", limits_.positions, end - begin);
    }

    const json* const given_labels = list_beside_ids("labels", ids->size());
    TokenRow row;
    for (std::size_t i = begin; i < end; ++i) {
      row.input_ids.push_back(token(*ids, "input_ids", i));
      row.labels.push_back(given_labels != nullptr ? token(*given_labels, "labels", i) : row.input_ids.back());
    }
    return row;
  }

 private:
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> problem, Args&&... args) const {
    fail(data_component, "{}: {}", place_, fmt::format(problem, std::forward<Args>(args)...));
  }

  /// Null where the row does not have it.
  [[nodiscard]] const json* list(const char* key) const {
    const auto found = row_.find(key);
    if (found == row_.end() || found->is_null()) return nullptr;
    if (!found->is_array()) refuse("{}: expected a list of whole numbers, got {}", key, shown(*found));
    return &*found;
  }

  [[nodiscard]] const json* list_beside_ids(const char* key, std::size_t length) const {
    const json* const values = list(key);
    if (values != nullptr && values->size() != length) {
      refuse("{}: expected {} values, as many as input_ids, got {}", key, length, values->size());
    }
    return values;
  }

  [[nodiscard]] std::int32_t token(const json& values, std::string_view key, std::size_t index) const {
    const bool is_label = key == "labels";
    const auto id = whole_number(values[index]);
    if (id && ((*id >= 0 && *id < limits_.vocab_size) || (is_label && *id == ignored_label))) return *id;
    refuse("{}[{}]: expected {}a token id from 0 to {} (the vocabulary has {}), got {}", key, index,
           is_label ? "-100 or " : "", limits_.vocab_size - 1, limits_.vocab_size, shown(values[index]));
  }

  /// The range that attention_mask keeps. Batches are padded anew, so padding at either end is dropped.
  [[nodiscard]] std::pair<std::size_t, std::size_t> unpadded(std::size_t length) const {
    const json* const mask = list_beside_ids("attention_mask", length);
    if (mask == nullptr) return {0, length};
    std::size_t begin = 0;
    std::size_t end = 0;
    for (std::size_t i = 0; i < length; ++i) {
      const json& value = (*mask)[i];
      const int bit = value.is_boolean() ? int{value.get<bool>()} : whole_number(value).value_or(-1);
      if (bit != 0 && bit != 1) refuse("attention_mask[{}]: expected 0 or 1, got {}", i, shown(value));
      if (bit == 0) continue;
      if (end == 0) begin = end = i;
      if (end != i) refuse("attention_mask[{}]: expected zeros only at the ends of the row, got one inside it", end);
      ++end;
    }
    return {begin, end};
  }

  const json& row_;
  std::string place_;
  const DataLimits& limits_;
};

}  // namespace

TokenRow read_token_row(const json& row, std::string place, const DataLimits& limits) {
  return RowReader{row, std::move(place), limits}.read();
}

}  // namespace finetune
