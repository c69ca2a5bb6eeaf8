#pragma once

// Where a run's first NaN or infinity came from: as keys of the summary, and in words.

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/error.hpp"
#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/waterfall_words.hpp"

namespace torchtally::detail {

/// The values of the key `nonfinite_origin`. docs/unstable-training.md says what each means.
namespace nonfinite_source {
inline constexpr std::string_view operation = "operator";
inline constexpr std::string_view own_code = "own_code";
inline constexpr std::string_view number = "number";
inline constexpr std::string_view batch = "batch";
inline constexpr std::string_view weight = "weight";
inline constexpr std::string_view state = "state";
inline constexpr std::string_view input = "input";
inline constexpr std::string_view unknown = "unknown";
}  // namespace nonfinite_source

/// A text that is empty, like a number that is absent, has no key.
struct NonFiniteOrigin {
  std::string source{nonfinite_source::unknown};
  std::string value{};
  std::string pass{};
  std::string operation{};
  std::string kernel{};
  std::string module{};
  std::string shapes{};
  std::string tensor{};
  std::string reached{};
  std::string note{};
  std::optional<std::int64_t> step{};
  std::optional<std::int64_t> micro_batch{};
  std::optional<std::int64_t> rank{};
  /// Of the operator, in Python.
  std::string line{};

  void add_note(std::string_view sentence) { note += (note.empty() ? "" : " ") + std::string{sentence}; }

  [[nodiscard]] Logs to_logs() const {
    Logs logs;
    for (const auto& [key, member] : texts()) {
      if (!(this->*member).empty()) logs[key] = this->*member;
    }
    for (const auto& [key, member] : numbers()) logs[key] = this->*member;
    return logs;
  }

  static std::optional<NonFiniteOrigin> from_logs(const Logs& logs) {
    if (!logs.text("nonfinite_origin")) return std::nullopt;
    NonFiniteOrigin origin;
    for (const auto& [key, member] : texts()) origin.*member = logs.text(key).value_or("");
    for (const auto& [key, member] : numbers()) {
      const double number = logs.number(key).value_or(-1);
      if (is_within(number, 0, 0x1p53)) origin.*member = static_cast<std::int64_t>(number);
    }
    return origin;
  }

 private:
  using Self = NonFiniteOrigin;

  static std::array<std::pair<std::string_view, std::string Self::*>, 11> texts() {
    return {{{"nonfinite_origin", &Self::source},
             {"nonfinite_origin_value", &Self::value},
             {"nonfinite_origin_pass", &Self::pass},
             {"nonfinite_origin_operator", &Self::operation},
             {"nonfinite_origin_kernel", &Self::kernel},
             {"nonfinite_origin_module", &Self::module},
             {"nonfinite_origin_line", &Self::line},
             {"nonfinite_origin_shapes", &Self::shapes},
             {"nonfinite_origin_tensor", &Self::tensor},
             {"nonfinite_origin_reached", &Self::reached},
             {"nonfinite_origin_note", &Self::note}}};
  }
  static std::array<std::pair<std::string_view, std::optional<std::int64_t> Self::*>, 3> numbers() {
    return {{{"nonfinite_origin_step", &Self::step},
             {"nonfinite_origin_micro_batch", &Self::micro_batch},
             {"nonfinite_origin_rank", &Self::rank}}};
  }
};

/// Such as "At step 12, micro-batch 2, on rank 1".
inline std::string moment_text(const NonFiniteOrigin& origin) {
  std::string text = origin.step ? fmt::format("At step {}", *origin.step) : "In one step";
  if (origin.micro_batch) text += fmt::format(", micro-batch {}", *origin.micro_batch);
  if (origin.rank) text += fmt::format(", on rank {}", *origin.rank);
  return text;
}

/// Such as "aten::log in blocks.2.gate".
inline std::string place_text(const NonFiniteOrigin& origin) {
  return origin.module.empty() ? origin.operation : fmt::format("{} in {}", origin.operation, origin.module);
}

inline std::string making_text(const NonFiniteOrigin& origin) {
  if (origin.source == nonfinite_source::own_code) {
    return fmt::format("code that uses no operator wrote {} in the {} pass, at {}", origin.value, origin.pass,
                       place_text(origin));
  }
  const std::string inputs = origin.shapes.empty() ? "" : ", from inputs of " + origin.shapes;
  const std::string kernel = origin.kernel.empty() ? "" : fmt::format(" ({})", origin.kernel);
  const char* verb = origin.source == nonfinite_source::number ? "was given the number" : "made";
  return fmt::format("{} {} {} in the {} pass{}{}", place_text(origin), verb, origin.value, origin.pass, kernel,
                     inputs);
}

inline std::string arrival_text(const NonFiniteOrigin& origin) {
  const std::string tensor = origin.tensor.empty() ? "a tensor from outside the step" : origin.tensor;
  std::string text = fmt::format("{} was already in {}", origin.value, tensor);
  if (origin.source == nonfinite_source::batch) text = origin.value + " came in with the batch";
  if (origin.source == nonfinite_source::input) {
    text = origin.value + " came in with the batch, or with another tensor from outside the step";
  }
  if (!origin.shapes.empty()) text += fmt::format(" (of shape {})", origin.shapes);
  return origin.operation.empty() ? text : fmt::format("{}, and was first read by {}", text, place_text(origin));
}

inline bool was_made_in_the_step(const NonFiniteOrigin& origin) {
  return origin.source == nonfinite_source::operation || origin.source == nonfinite_source::own_code ||
         origin.source == nonfinite_source::number;
}

/// All that is known, in sentences.
inline std::string origin_text(const NonFiniteOrigin& origin) {
  std::string text = moment_text(origin) + ", ";
  if (origin.source == nonfinite_source::unknown) {
    text += "a loss or a gradient was not finite.";
  } else {
    text += was_made_in_the_step(origin) ? making_text(origin) : arrival_text(origin);
    text += origin.reached == "loss" ? ". It reached the loss." : ". It reached a gradient.";
    text += line_in_words(origin.line);
  }
  return printable(origin.note.empty() ? text : text + ' ' + origin.note);
}

}  // namespace torchtally::detail
