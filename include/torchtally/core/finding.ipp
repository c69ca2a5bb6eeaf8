#pragma once

#include "torchtally/core/finding.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE void to_json(nlohmann::json& json, const Finding& finding) {
  json["kind"] = finding.kind;
  json["title"] = finding.title;
  json["evidence"] = finding.evidence;
  if (finding.gain_seconds) json["gain_seconds"] = *finding.gain_seconds;
  json["advice"] = finding.advice;
}

}  // namespace torchtally
