#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally {
namespace detail {

/// The members of one JSON object. One that is missing or null is absent, and one of the wrong type is an InputError.
class StoredFields {
 public:
  using Json = nlohmann::ordered_json;

  StoredFields(const Json& object, const std::string& source, std::string_view name)
      : object_(&object), source_(&source) {
    require(object.is_object(), name, "a JSON object");
  }

  [[nodiscard]] std::optional<double> number(const std::string& key) const {
    const Json* value = find(key);
    if (value == nullptr) return std::nullopt;
    const auto result = value->is_structured() ? std::nullopt : logged_value(*value).number();
    require(result.has_value(), key, "a number");
    return result;
  }
  [[nodiscard]] std::optional<std::int64_t> count(const std::string& key) const {
    const auto real = number(key);
    if (!real) return std::nullopt;
    require(*real >= 0 && *real <= 0x1p61 && *real == std::floor(*real), key, "a whole number, at least 0");
    return logged_value(*find(key)).integer().value_or(static_cast<std::int64_t>(*real));
  }
  [[nodiscard]] std::string text(const std::string& key) const {
    const Json* value = find(key);
    return value != nullptr ? as_text(*value, key) : "";
  }
  [[nodiscard]] std::string as_text(const Json& value, std::string_view name) const {
    require(value.is_string(), name, "text");
    return value.get<std::string>();
  }
  /// Empty where it is absent.
  [[nodiscard]] const Json& list(const std::string& key) const {
    static const Json none = Json::array();
    const Json* value = find(key);
    require(value == nullptr || value->is_array(), key, "a list");
    return value != nullptr ? *value : none;
  }
  [[nodiscard]] Logs logs(const std::string& key) const {
    Logs result;
    if (const Json* value = find(key)) {
      require(value->is_object(), key, "a JSON object");
      for (const auto& [name, logged] : value->items()) read_logged_value(result, name, logged);
    }
    return result;
  }
  [[nodiscard]] SecondsByName seconds(const std::string& key) const {
    SecondsByName result;
    if (const Json* value = find(key)) {
      require(value->is_object(), key, "a JSON object");
      for (const auto& [name, time] : value->items()) {
        require(time.is_number(), name, "a number");
        result[name] = time.get<double>();
      }
    }
    return result;
  }

  void require(bool holds, std::string_view name, std::string_view expected) const {
    if (!holds) fail("TrainOutput", "{}: expected {} to be {}", printable(*source_), excerpt(name), expected);
  }

 private:
  [[nodiscard]] const Json* find(const std::string& key) const {
    const auto found = object_->find(key);
    return found != object_->end() && !found->is_null() ? &*found : nullptr;
  }

  const Json* object_;
  const std::string* source_;
};

inline TimeLedger ledger_from(SecondsByName seconds) {
  TimeLedger ledger;
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    if (const auto found = seconds.find(phase_names.at(phase)); found != seconds.end()) {
      ledger.*phase_members.at(phase) = found->second;
      seconds.erase(found);
    }
  }
  ledger.named = std::move(seconds);
  return ledger;
}

inline TrainOutput train_output_from(const nlohmann::ordered_json& json, const std::string& source) {
  const StoredFields fields{json, source, "its content"};
  fields.require(fields.count("global_step") && fields.number("train_runtime"), "its content",
                 "a TrainOutput, with global_step and train_runtime");
  TrainOutput output{.global_step = fields.count("global_step").value(),
                     .train_runtime = fields.number("train_runtime").value(),
                     .train_steps_per_second = fields.number("train_steps_per_second").value_or(0),
                     .training_loss = fields.number("training_loss"),
                     .train_samples_per_second = fields.number("train_samples_per_second"),
                     .input_tokens_per_second = fields.number("input_tokens_per_second"),
                     .num_input_tokens_seen = fields.count("num_input_tokens_seen"),
                     .model_load_time = fields.number("model_load_time"),
                     .stop_reason = fields.text("stop_reason"),
                     .time = ledger_from(fields.seconds("time")),
                     .metrics = fields.logs("metrics"),
                     .step_parts = fields.seconds("step_parts"),
                     .callback_times = fields.seconds("callback_times"),
                     .checkpoints = fields.count("checkpoints").value_or(0)};
  if (const std::string status = fields.text("status"); !status.empty()) {
    const auto* known = std::find(run_status_names.begin(), run_status_names.end(), status);
    fields.require(known != run_status_names.end(), "status", "finished, failed or killed");
    output.status = static_cast<RunStatus>(known - run_status_names.begin());
  }
  for (const auto& item : fields.list("warnings")) output.warnings.push_back(fields.as_text(item, "a warning"));
  for (const auto& item : fields.list("trackers")) {
    const StoredFields tracker{item, source, "a tracker"};
    output.trackers.push_back({tracker.text("name"), tracker.count("delivered").value_or(0),
                               tracker.count("undelivered").value_or(0), tracker.count("ended").value_or(0) != 0});
  }
  for (const auto& item : fields.list("findings")) {
    const StoredFields finding{item, source, "a finding"};
    output.findings.push_back({finding.text("kind"), finding.text("title"), finding.text("evidence"),
                               finding.number("gain_seconds"), finding.text("advice")});
  }
  const std::string history = source + ": log_history";
  for (const auto& item : fields.list("log_history")) {
    output.log_history.push_back(parse_record("TrainOutput", history, item.dump(), std::ssize(output.log_history) + 1));
  }
  return output;
}

/// Cuts the history off a text that has one record a line, as write_train_output() leaves it, and gives those lines.
/// A tree of them all would be ten times the text's size. Any other text is left whole.
inline std::vector<std::string_view> cut_off_history(std::string_view& text) {
  constexpr std::string_view opening = ",\n  \"log_history\": [\n";
  const std::size_t start = text.find(opening);
  if (start == std::string_view::npos) return {};
  std::vector<std::string_view> lines;
  std::string_view rest = text.substr(start + opening.size());
  while (rest.starts_with("    {\"kind\":")) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.ends_with(',')) line.remove_suffix(1);
    if (!line.ends_with('}')) return {};
    lines.push_back(line);
  }
  if (lines.empty() || rest != "  ]\n}\n") return {};
  text = text.substr(0, start);
  return lines;
}

}  // namespace detail

enum class WithHistory : std::uint8_t { no, yes };

/// The TrainOutput that a JSON text holds. Any fault is an InputError that names `source`.
inline TrainOutput parse_train_output(std::string_view text, const std::string& source = "train_output.json",
                                      WithHistory history = WithHistory::yes) {
  const std::vector<std::string_view> lines = detail::cut_off_history(text);
  const std::string head = lines.empty() ? "" : std::string{text} + "}";
  TrainOutput output = detail::train_output_from(
      detail::parse_json<nlohmann::ordered_json>("TrainOutput", source, lines.empty() ? text : head,
                                                 {.max_values = 32'000'000, .lenient = true}),
      source);
  if (history == WithHistory::no) {
    output.log_history = {};
    return output;
  }
  std::int64_t number = std::count(text.begin(), text.end(), '\n') + 2;
  for (const std::string_view line : lines) {
    output.log_history.push_back(detail::parse_record("TrainOutput", source, line, ++number));
  }
  return output;
}

/// Reads a train_output.json of up to 2 GiB, however it was saved.
inline TrainOutput read_train_output(const std::filesystem::path& path, WithHistory history = WithHistory::yes) {
  return parse_train_output(detail::read_text("TrainOutput", path, std::size_t{2} << 30U), path.string(), history);
}

}  // namespace torchtally
