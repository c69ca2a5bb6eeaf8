#pragma once

#include <nlohmann/json.hpp>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/record.hpp"

namespace torchtally {

/// Makes a JSON number or string. A number that is not finite becomes "NaN", "Infinity" or "-Infinity".
void to_json(nlohmann::json& json, const Value& value);
/// Makes a JSON object of the keys and their values.
void to_json(nlohmann::json& json, const Logs& logs);
/// Makes one flat JSON object: the logs, with "kind", "step" and "time".
void to_json(nlohmann::json& json, const Record& record);
/// Makes a JSON object as in a config file. Arguments that are unset are left out.
void to_json(nlohmann::json& json, const TrainingArguments& args);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/json.ipp"
#endif
