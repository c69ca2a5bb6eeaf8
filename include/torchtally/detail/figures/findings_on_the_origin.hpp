#pragma once

// The finding on what NanTrace has traced.

#include <string>
#include <utility>

#include "torchtally/detail/figures/findings_on_time.hpp"
#include "torchtally/detail/figures/nonfinite_origin.hpp"

namespace torchtally::detail::findings {

inline const char* advice_on_an_operator(const NonFiniteOrigin& origin) {
  const auto names = [&](const char* part) {
    return (origin.operation + origin.kernel).find(part) != std::string::npos;
  };
  if (origin.value == "NaN" && origin.pass == "forward" && (names("softmax") || names("attention"))) {
    return "Leave each row one entry that is not masked, or mask with a large finite number.";
  }
  if (origin.pass == "forward" && origin.reached != "loss") {
    return "Masking the result does not protect the gradient: clamp or mask the operator's input instead.";
  }
  if (origin.pass == "backward") {
    return "Keep its input away from where the slope is infinite, as by a clamp or a small epsilon.";
  }
  return "Keep its input within its domain and its result within the type's range, as by a clamp or a small epsilon. "
         "If the inputs have grown over the steps, lower the learning rate.";
}

/// The title and the advice.
inline std::pair<std::string, std::string> verdict_on(const NonFiniteOrigin& origin) {
  namespace source = nonfinite_source;
  const std::string first = "The first " + origin.value;
  if (origin.source == source::operation)
    return {first + " came from " + place_text(origin), advice_on_an_operator(origin)};
  if (origin.source == source::own_code) {
    return {first + " came from " + place_text(origin), "Check that code, and that it fills the whole of each result."};
  }
  if (origin.source == source::number) {
    return {first + " was given to " + place_text(origin),
            "Check where that number comes from. If it is a mask, keep the masked entries out of the loss."};
  }
  if (origin.source == source::batch) return {first + " came in with the batch", "Clean the data of that step."};
  if (origin.source == source::input) {
    return {first + " came from outside the step",
            "Check the data of that step, and any state that the step function carries."};
  }
  if (origin.source == source::weight) {
    return {first + " was already in " + origin.tensor,
            "Check how it was made or loaded, and the optimizer's options. Leave out the update of a step that is not "
            "finite, as on_nonfinite does for the Trainer."};
  }
  if (origin.source == source::state) {
    return {first + " was already in " + (origin.tensor.empty() ? "the step's state" : origin.tensor),
            "Check what writes to that tensor. Add carried state to the Trainer with add_tensor()."};
  }
  return {"A value that was not finite could not be traced",
          "Leave out the update of such a step, as on_nonfinite does for the Trainer, so that the next can be traced."};
}

inline void nonfinite_origin(const TrainOutput& output, Findings& found) {
  const std::optional<NonFiniteOrigin> origin = NonFiniteOrigin::from_logs(output.metrics);
  if (!origin) return;
  auto [title, advice] = verdict_on(*origin);
  found.push_back({"nonfinite_origin", std::move(title), origin_text(*origin), std::nullopt, std::move(advice)});
}

}  // namespace torchtally::detail::findings
