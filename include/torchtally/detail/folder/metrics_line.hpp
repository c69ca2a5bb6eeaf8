#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/core/record.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/folder/plain_line.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// A record as one flat JSON object, keys in order, with no line end.
inline std::string to_json_line(const Record& record) {
  std::string line = fmt::format(R"({{"kind":"{}","step":{},"time":)", to_string(record.kind), record.step);
  append_json_number(line, record.time);
  for (const auto& [key, value] : record.logs) {
    const auto text = value.text();
    const auto number = value.number();
    if (!text && !number) continue;
    line += ',';
    append_json_string(line, key);
    line += ':';
    if (text) {
      append_json_string(line, *text);
    } else if (const auto whole = value.integer()) {
      line += std::to_string(*whole);
    } else if (number) {
      append_json_number(line, *number);
    }
  }
  return line += '}';
}

/// Whether a key of a line belongs in the record's logs.
inline bool is_logged_key(std::string_view key) {
  return !key.empty() && key != "kind" && key != "step" && key != "time";
}

/// Reads one line into a record, through nlohmann's SAX interface. No tree is built and the record's memory is used
/// again, which is what makes a million lines quick. Nulls, nested values and empty keys are left out.
class LineParser {
 public:
  /// What the line held.
  struct Found {
    bool is_object = false;
    bool has_kind = false;
    /// Set where the step is a number from 0 to 2^53. The record has it without its fraction.
    std::optional<double> step{};
    bool has_time = false;
    /// At any depth.
    std::size_t keys = 0;

    [[nodiscard]] bool is_record() const { return has_kind && step && has_time; }
  };

  /// Nothing if the line is not JSON, or has more than `most_keys` keys.
  static std::optional<Found> parse(std::string_view line, Record& record,
                                    std::size_t most_keys = std::numeric_limits<std::size_t>::max()) {
    if (LineParser parser{record, most_keys}; plain_line::walk(line, parser)) return parser.found_;
    LineParser parser{record, most_keys};
    if (!nlohmann::json::sax_parse(line, &parser)) return std::nullopt;
    return parser.found_;
  }

  // The members that the SAX interface asks for. Each returns whether to go on.
  static bool null() { return true; }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return true; }
  bool boolean(bool value) { return log(value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return number(value); }
  bool number_unsigned(std::uint64_t value) { return number(value); }
  bool number_float(double value, std::string_view /*text*/) { return is_finite(value) && number(value); }

  bool string(std::string_view text) {
    if (is_at("kind")) {
      const auto* kind = std::ranges::find(record_kind_names, text);
      found_.has_kind = kind != record_kind_names.end();
      if (found_.has_kind) record_->kind = static_cast<RecordKind>(kind - record_kind_names.begin());
    }
    const std::optional<double> non_finite = non_finite_named(text);
    return non_finite ? log(*non_finite) : log(text);
  }

  bool key(std::string_view name) {
    key_ = name;
    return ++found_.keys <= most_keys_;
  }

  bool start_object(std::size_t /*size*/) {
    if (depth_ == 0) found_.is_object = true;
    return descend(1);
  }
  bool start_array(std::size_t /*size*/) { return descend(1); }
  bool end_object() { return descend(-1); }
  bool end_array() { return descend(-1); }
  static bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const std::exception& /*error*/) {
    return false;
  }

 private:
  LineParser(Record& record, std::size_t most_keys) : record_(&record), most_keys_(most_keys) { record.logs.clear(); }

  bool descend(std::int64_t levels) {
    depth_ += levels;
    return true;
  }

  [[nodiscard]] bool is_in_record() const { return found_.is_object && depth_ == 1; }
  [[nodiscard]] bool is_at(std::string_view name) const { return is_in_record() && key_ == name; }

  template <class Number>
  bool number(Number value) {
    const auto real = static_cast<double>(value);
    if (is_at("step") && real >= 0 && real <= 0x1p53) {
      found_.step = real;
      record_->step = static_cast<std::int64_t>(real);
    } else if (is_at("time")) {
      found_.has_time = true;
      record_->time = real;
    }
    return log(value);
  }

  template <class Logged>
  bool log(Logged value) {
    if (is_in_record() && is_logged_key(key_)) record_->logs[key_] = value;
    return true;
  }

  Record* record_;
  std::size_t most_keys_;
  Found found_;
  std::string key_;
  std::int64_t depth_ = 0;
};

/// Nothing for a line that is torn, or that no run wrote.
inline std::optional<Record> record_in(std::string_view line) {
  Record record;
  const std::optional<LineParser::Found> found = LineParser::parse(line, record);
  if (!found || !found->is_record()) return std::nullopt;
  return record;
}

}  // namespace torchtally::detail
