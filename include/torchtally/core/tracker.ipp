#pragma once

#include "torchtally/core/tracker.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/type_name.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::string Tracker::name() const { return detail::type_name(typeid(*this)); }

TORCHTALLY_INLINE nlohmann::json Tracker::sync_options() const { return nlohmann::json::object(); }

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const TrackerReport& report) {
  json = {{"name", report.name},
          {"delivered", report.delivered},
          {"undelivered", report.undelivered},
          {"ended", report.ended}};
}

}  // namespace torchtally
