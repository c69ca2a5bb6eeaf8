#pragma once

#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/gathered.hpp"

namespace torchtally {

TORCHTALLY_INLINE const at::Tensor& Gathered::at(const std::string& name) const {
  if (const auto found = find(name); found != end()) return found->second;
  std::vector<std::string> names;
  names.reserve(size());
  for (const auto& entry : *this) names.push_back(fmt::format("'{}'", printable(entry.first)));
  detail::fail("Gathered", "the metrics need '{}', but the evaluation's step gathered {}; call ctx.gather() there",
               printable(name), empty() ? "nothing" : fmt::format("only {}", fmt::join(names, ", ")));
}

}  // namespace torchtally
