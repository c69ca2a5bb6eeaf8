#pragma once

// The "profile" of a train_output.json. Its keys are spelt once, for writing and for reading.

#include <concepts>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

template <class Given, class Type>
concept MaybeConst = std::same_as<std::remove_const_t<Given>, Type>;

/// Each of these calls visit(key, field) for every field.
void for_each_field(MaybeConst<StepProfile> auto& profile, const auto& visit) {
  visit("waterfall", profile.waterfall);
  visit("operators", profile.operators);
  visit("modules", profile.modules);
  visit("memory_at_peak", profile.memory_at_peak);
  visit("device_waits", profile.device_waits);
  visit("patterns", profile.patterns);
  visit("peaks", profile.peaks);
}

void for_each_field(MaybeConst<StepProfile::Share> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("seconds", row.seconds);
  visit("share", row.share);
}

void for_each_field(MaybeConst<StepProfile::Operator> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("module", row.module);
  visit("calls", row.calls);
  visit("seconds", row.seconds);
  visit("flops", row.flops);
  visit("bytes", row.bytes);
  visit("seconds_lost", row.seconds_lost);
  visit("shapes", row.shapes);
  visit("line", row.line);
}

void for_each_field(MaybeConst<StepProfile::Module> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("type", row.type);
  visit("depth", row.depth);
  visit("forward_seconds", row.forward_seconds);
  visit("backward_seconds", row.backward_seconds);
  visit("flops", row.flops);
}

void for_each_field(MaybeConst<StepProfile::Memory> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("operator", row.operator_name);
  visit("module", row.module);
  visit("gib", row.gib);
}

void for_each_field(MaybeConst<StepProfile::Wait> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("module", row.module);
  visit("calls", row.calls);
  visit("line", row.line);
}

void for_each_field(MaybeConst<StepProfile::Pattern> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("operator", row.operator_name);
  visit("module", row.module);
  visit("calls", row.calls);
  visit("seconds", row.seconds);
  visit("gain_seconds", row.gain_seconds);
  visit("line", row.line);
}

void for_each_field(MaybeConst<StepProfile::Peak> auto& row, const auto& visit) {
  visit("name", row.name);
  visit("fixed_gib", row.fixed_gib);
  visit("gib_per_sample", row.gib_per_sample);
}

/// Writes each field into one JSON object.
struct ProfileWriter {
  nlohmann::json* json;

  void operator()(const char* key, double figure) const { (*json)[key] = number_to_json(figure); }
  void operator()(const char* key, int count) const { (*json)[key] = count; }
  void operator()(const char* key, const std::vector<std::string>& texts) const { (*json)[key] = texts; }

  void operator()(const char* key, const std::optional<double>& figure) const {
    if (figure) (*this)(key, *figure);
  }

  /// An empty text stands for something that is not known. But every row has a name.
  void operator()(const char* key, const std::string& text) const {
    if (!text.empty() || std::string_view{key} == "name") (*json)[key] = text;
  }

  template <class Row>
  void operator()(const char* key, const std::vector<Row>& rows) const {
    nlohmann::json& list = (*json)[key] = nlohmann::json::array();
    for (const Row& row : rows) for_each_field(row, ProfileWriter{&list.emplace_back()});
  }
};

inline nlohmann::json profile_to_json(const StepProfile& profile) {
  nlohmann::json json;
  for_each_field(profile, ProfileWriter{&json});
  return json;
}

}  // namespace torchtally::detail
