#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/train_output.hpp"

namespace torchtally {

/// One way in which a resumed run differs from the unbroken run.
struct ResumeDifference {
  /// A key of the records, such as "loss"; a tensor, such as "model.0.weight"; or the name of a saved state.
  std::string name{};
  /// The first step after which it differs.
  std::int64_t step = 0;
  /// The absolute difference. For a record, it is the difference at that step. For a tensor, it is the largest
  /// difference within the tensor at the end. Absent if there are no two numbers to compare, as for tensors of two
  /// shapes.
  std::optional<double> amount{};
};

/// What check_resume found. fmt prints it.
struct ResumeCheck {
  /// Whether the two runs are the same, bit for bit.
  bool exact = false;
  /// The differences, the earliest first. Within one step, a cause comes before its effects.
  std::vector<ResumeDifference> differences{};
  /// The step from which the second run went on.
  std::int64_t resumed_step = 0;
  /// The kind of state that seems to be missing, and the call that adds it. Empty if the resume is exact.
  std::string advice{};
};

/// Tells whether a program resumes exactly. It trains once unbroken and once from the middle, in temporary folders,
/// and compares the records and all that a checkpoint holds after each step.
///
///     const tt::ResumeCheck check = tt::check_resume([&](const tt::TrainingArguments& args) {
///       // Build the model, the optimizer, the data and the Trainer afresh, as a new process would.
///       return trainer.train();
///     }, {.max_steps = 20});
///     fmt::print("{}\n", check);
///
/// `train` gets `args` with the folder, the logging, the saving and the resume replaced, and with 20 steps if max_steps
/// is unset. It must train in one process, on the calling thread. If the two runs differ, `train` is called a third
/// time, to tell lost state apart from results that never repeat. The check keeps two copies of a checkpoint's tensors
/// in memory.
///
/// Throws an InputError if max_steps is below 2, or if `train` does not save and resume as its arguments ask. What
/// `train` throws comes through, except for a refusal of the resume, which becomes the advice.
ResumeCheck check_resume(const std::function<TrainOutput(const TrainingArguments&)>& train,
                         TrainingArguments args = {});

namespace detail {
std::string to_display(const ResumeCheck& check);
}  // namespace detail
}  // namespace torchtally

/// Lets fmt print a ResumeCheck: the verdict, the first differences and the advice.
template <>
struct fmt::formatter<torchtally::ResumeCheck> : fmt::formatter<std::string> {
  /// Writes the text. fmt calls this.
  template <class FormatContext>
  auto format(const torchtally::ResumeCheck& check, FormatContext& context) const {
    return fmt::formatter<std::string>::format(torchtally::detail::to_display(check), context);
  }
};

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/check_resume.ipp"
#endif
