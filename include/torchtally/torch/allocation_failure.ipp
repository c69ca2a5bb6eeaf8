#pragma once

#include <c10/util/Exception.h>

#include <new>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/torch/allocation_failure.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::optional<std::string> allocation_failure(const std::exception_ptr& error) {
  if (!error) return std::nullopt;
  try {
    std::rethrow_exception(error);
  } catch (const std::bad_alloc& failure) {
    return failure.what();
  } catch (const c10::OutOfMemoryError& failure) {
    return failure.what_without_backtrace();
  } catch (const c10::Error& failure) {
    // The CPU's allocator throws no type of its own.
    const std::string_view message = failure.what_without_backtrace();
    return message.find("DefaultCPUAllocator: ") != std::string_view::npos ? std::optional<std::string>{message}
                                                                           : std::nullopt;
  } catch (const OutOfMemoryError& failure) {
    // ModelLoadTimer::measure() has wrapped it. An error from a step is the Trainer's, and is explained already.
    const auto* wrapper = dynamic_cast<const std::nested_exception*>(&failure);
    return failure.step == 0 && wrapper != nullptr ? allocation_failure(wrapper->nested_ptr()) : std::nullopt;
  } catch (...) {
    return std::nullopt;
  }
}

}  // namespace torchtally
