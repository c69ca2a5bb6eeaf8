#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/memory_limit.hpp"
#include "torchtally/system/detail/process_memory.hpp"
#include "torchtally/torch/allocation_failure.hpp"

namespace torchtally::detail {

/// What the loop knows of the step that is under way.
struct OpenStep {
  /// Of its latest micro-batch.
  std::optional<std::int64_t> samples{};
};

/// Call it while handling an exception. Gives that one, or for want of memory an OutOfMemoryError with it nested
/// inside.
inline std::exception_ptr explain_current_exception(const Context& ctx, std::int64_t step,
                                                    const std::optional<OpenStep>& open_step) {
  const std::optional<std::string> cause = allocation_failure(std::current_exception());
  if (!cause) return std::current_exception();
  std::string figures;
  std::optional<double> resident;
  std::optional<double> allocated;
  std::optional<double> reserved;
  if (const auto memory = read_resident_memory()) {
    resident = to_gib(memory->current_bytes);
    figures += resident_memory_clause(*memory);
  }
  figures += memory_limit_clause();
  if (const auto memory = ctx.device.memory()) {
    allocated = to_gib(memory->allocated);
    reserved = to_gib(memory->reserved);
    figures += fmt::format("; on the device {:.3g} GiB allocated, at most {:.3g}, and {:.3g} reserved", *allocated,
                           to_gib(memory->peak), *reserved);
  }
  if (open_step) figures += "; tt::recompute, or finetune's gradient_checkpointing, keeps fewer activations";
  std::string ending = *cause;
  if (const auto& explain = services_of(ctx).insight().explain_memory; open_step && explain) {
    const std::string advice = explain(ctx, *cause, open_step->samples);
    if (!advice.empty()) ending += (ending.ends_with('.') ? " " : ". ") + advice;
  } else if (open_step) {
    figures += "; tt::Profile would tell what held it, and which batch size fits";
  }
  try {
    std::throw_with_nested(
        OutOfMemoryError{fmt::format("[Trainer] out of memory at step {}{}: {}", step, figures, ending), step, resident,
                         allocated, reserved});
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace torchtally::detail
