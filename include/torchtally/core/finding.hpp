#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace torchtally {

/// Something that a run's own numbers show to be wrong with it. The texts may hold names that a user chose.
struct Finding {
  /// A name for programs, such as "data_wait". No kind is ever renamed; docs/diagnosis.md lists them.
  std::string kind{};
  /// What is wrong, in a few words.
  std::string title{};
  /// The figures that show it, as a sentence.
  std::string evidence{};
  /// The most seconds of train_runtime that a fix could save. Absent if it is no matter of time, or cannot be told.
  std::optional<double> gain_seconds{};
  /// What to try.
  std::string advice{};

  bool operator==(const Finding&) const = default;
};

/// An object with the same fields.
void to_json(nlohmann::json& json, const Finding& finding);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/finding.ipp"
#endif
