#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace torchtally {

/// Something that a run's own numbers show to be wrong with it. The texts may hold names that a user chose.
struct Finding {
  std::string kind{};      ///< A name for programs, such as "data_wait". It never changes. See docs/diagnosis.md.
  std::string title{};     ///< What is wrong, in a few words.
  std::string evidence{};  ///< The figures that show the fault, as a sentence.
  /// The most seconds of train_runtime that a fix could save. Absent if the fault costs no time, or an unknown time.
  std::optional<double> gain_seconds{};
  std::string advice{};  ///< What to try.

  bool operator==(const Finding&) const = default;  ///< Compares every field.
};

/// Makes a JSON object with the finding's fields.
void to_json(nlohmann::json& json, const Finding& finding);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/finding.ipp"
#endif
