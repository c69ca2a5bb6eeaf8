#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// A record whose texts point into its line, or into the scanner.
struct ScannedRecord {
  struct Field {
    std::string_view key;
    double number = 0;
    /// Set where the value is no number.
    std::optional<std::string_view> text{};
  };

  RecordKind kind = RecordKind::train;
  std::int64_t step = 0;
  double time = 0;
  std::vector<Field> fields{};

  [[nodiscard]] Record to_record() const {
    Record record{kind, step, time};
    for (const Field& field : fields) record.logs[field.key] = field.text ? Value{*field.text} : Value{field.number};
    return record;
  }
};

/// Reads lines of metrics.jsonl. A plain line, as a run writes it, needs no tree and no allocation, which is what makes
/// a million of them quick. Any other goes to parse_record().
class RecordScanner {
 public:
  explicit RecordScanner(std::string file) : file_(std::move(file)) {}

  /// Good until the next call. A line that holds no record is an InputError.
  const ScannedRecord& scan(std::string_view line, std::int64_t number) {
    scanned_.fields.clear();
    if (scan_plain(line)) return scanned_;
    parsed_ = parse_record("torchtally", file_, line, number);
    scanned_ = {parsed_.kind, parsed_.step, parsed_.time};
    for (const auto& [key, value] : parsed_.logs) {
      scanned_.fields.push_back({key, value.number().value_or(0), value.text()});
    }
    return scanned_;
  }

 private:
  bool scan_plain(std::string_view line) {
    rest_ = line;
    if (line.find('\\') != std::string_view::npos) return false;
    std::string_view kind;
    if (!skip(R"({"kind":)") || !read_text(kind) || !skip(R"(,"step":)") || !read_number(scanned_.step) ||
        !skip(R"(,"time":)") || !read_number(scanned_.time)) {
      return false;
    }
    const auto* known = std::find(record_kind_names.begin(), record_kind_names.end(), kind);
    constexpr std::int64_t last_step = std::int64_t{1} << 53U;
    if (known == record_kind_names.end() || scanned_.step < 0 || scanned_.step > last_step) return false;
    scanned_.kind = static_cast<RecordKind>(known - record_kind_names.begin());
    while (skip(",")) {
      if (!read_field(scanned_.fields.emplace_back())) return false;
    }
    return std::isfinite(scanned_.time) && (rest_ == "}" || rest_ == "}\r");
  }

  bool read_field(ScannedRecord::Field& field) {
    if (!read_text(field.key) || !skip(":")) return false;
    if (field.key.empty() || field.key == "kind" || field.key == "step" || field.key == "time") return false;
    std::string_view text;
    if (!read_text(text)) return read_number(field.number);
    if (const auto number = non_finite_named(text)) {
      field.number = *number;
    } else {
      field.text = text;
    }
    return true;
  }

  bool skip(std::string_view expected) {
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  bool read_text(std::string_view& text) {
    const std::size_t end = rest_.starts_with('"') ? rest_.find('"', 1) : std::string_view::npos;
    if (end == std::string_view::npos) return false;
    text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return true;
  }

  template <class Number>
  bool read_number(Number& number) {
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    return error == std::errc{};
  }

  std::string file_;
  std::string_view rest_;
  ScannedRecord scanned_;
  Record parsed_;
};

}  // namespace torchtally::detail
