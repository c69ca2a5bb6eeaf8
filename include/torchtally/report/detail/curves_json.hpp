#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/curves.hpp"

namespace torchtally::detail {

/// A finite number, in seven digits unless it is whole.
inline nlohmann::json short_number(double number) {
  if (std::abs(number) < 1e15 && number == std::floor(number)) return static_cast<std::int64_t>(number);
  std::array<char, 32> digits{};
  const char* end =
      std::to_chars(digits.data(), digits.data() + digits.size(), number, std::chars_format::general, 7).ptr;
  std::from_chars(digits.data(), end, number);
  return number;
}

/// Columns of steps and times, which curves from the same records share.
inline nlohmann::json axis_to_json(const Curve& curve) {
  nlohmann::json axis;
  for (const CurvePoint& point : curve.points) {
    if (curve.records_per_point > 1) axis["first"].push_back(point.first_step);
    axis["step"].push_back(point.step);
    axis["time"].push_back(short_number(point.time));
  }
  return axis;
}

/// Null stands for a point with no finite value.
inline nlohmann::json values_to_json(const Curve& curve) {
  nlohmann::json json;
  json["key"] = curve.key;
  json["kind"] = to_string(curve.kind);
  json["last"] = number_to_json(curve.last);
  const bool has_band = std::any_of(curve.points.begin(), curve.points.end(),
                                    [](const CurvePoint& point) { return point.finite > 0 && point.min < point.max; });
  for (const CurvePoint& point : curve.points) {
    const auto add = [&](const char* column, double value) {
      json[column].push_back(point.finite > 0 ? short_number(value) : nlohmann::json{});
    };
    if (point.has_nonfinite()) {
      json["nonfinite"].push_back(nlohmann::json::array({json["mean"].size(), non_finite_name(point.nonfinite)}));
    }
    add("mean", point.mean);
    if (!has_band) continue;
    add("min", point.min);
    add("max", point.max);
    json["min_step"].push_back(point.min_step);
    json["max_step"].push_back(point.max_step);
  }
  return json;
}

inline nlohmann::json curves_to_json(const std::vector<Curve>& curves) {
  nlohmann::json json;
  nlohmann::json& axes = json["axes"] = nlohmann::json::array();
  nlohmann::json& series = json["series"] = nlohmann::json::array();
  for (const Curve& curve : curves) {
    nlohmann::json axis = axis_to_json(curve);
    const auto known = std::find(axes.begin(), axes.end(), axis);
    series.emplace_back(values_to_json(curve))["axis"] = known - axes.begin();
    if (known == axes.end()) axes.push_back(std::move(axis));
  }
  return json;
}

/// With as many points as fit into `most_bytes` of JSON, down to two a curve.
inline nlohmann::json curves_to_json(std::vector<Curve> curves, std::size_t most_bytes) {
  for (std::size_t most_points = Curves::most_points;; most_points /= 2) {
    std::size_t points = 0;
    for (Curve& curve : curves) {
      curve.thin_to(most_points);
      points += curve.points.size();
    }
    const bool is_last_try = most_points <= 2;
    constexpr std::size_t least_bytes_a_point = 8;
    if (points * least_bytes_a_point > most_bytes && !is_last_try) continue;
    nlohmann::json json = curves_to_json(curves);
    if (is_last_try || dump(json).size() <= most_bytes) return json;
  }
}

}  // namespace torchtally::detail
