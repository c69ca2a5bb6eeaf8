#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/profile/step_sums.hpp"

namespace torchtally::detail::profile {

/// Gives the kernels of a labelled step to an observer, such as a Trace.
inline void tell_of_operators(OperatorObserver& observer, std::int64_t step, const StepEvents& events,
                              const ModelTree& model) {
  std::set<std::string> texts;
  std::vector<OperatorSpan> spans;
  spans.reserve(events.kernels.size());
  for (const Kernel& kernel : events.kernels) {
    const Call& call = events.call(kernel.call);
    spans.push_back({.name = *texts.insert(readable_name(events.name(kernel.name), call.stage)).first,
                     .module = *texts.insert(module_name(events, model, kernel.call)).first,
                     .shapes = shapes_text(kernel.shapes),
                     .thread = call.thread,
                     .start = kernel.start,
                     .seconds = kernel.seconds,
                     .line = *texts.insert(line_of(events, kernel.call)).first});
  }
  // A kernel that stands for several, or for a Function's own code, has no exact place.
  std::ranges::stable_sort(spans, {}, &OperatorSpan::start);
  std::map<int, double> ends;
  for (OperatorSpan& span : spans) {
    double& end = ends[span.thread];
    span.start = std::max(span.start, end);
    end = span.start + span.seconds;
  }
  observer.on_operators(step, spans);
}

}  // namespace torchtally::detail::profile
