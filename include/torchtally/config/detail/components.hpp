#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace torchtally {
class Config;
class Tracker;
}  // namespace torchtally

// The optional components set these at start-up, so that no other header depends on yaml-cpp or libcurl. As inline
// variables they exist once in a program, whether the code that reads them is in a header or in the compiled library.
namespace torchtally::detail {

/// Null until config/yaml.hpp sets it.
inline nlohmann::ordered_json (*yaml_parser)(std::string_view source, const std::string& text) = nullptr;

/// Null until config/http_trackers.hpp sets them.
using TrackerFactory = std::shared_ptr<Tracker> (*)(const Config& section);
inline TrackerFactory mlflow_factory = nullptr;
inline TrackerFactory aim_factory = nullptr;

}  // namespace torchtally::detail
