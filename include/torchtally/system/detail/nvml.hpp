#pragma once

// NVIDIA's management library, loaded at run time. The tests compare these declarations with the real nvml.h.

#include <fmt/format.h>

#include <string>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail {

/// A use of the library, which counts its users. Any thread may call it.
class Nvml {
 public:
  using Handle = void*;

  struct Memory {
    unsigned long long total, free, used;
  };
  struct MemoryV2 {
    unsigned version = 0x02000028;
    unsigned long long total = 0, reserved = 0, free = 0, used = 0;
  };
  struct Utilization {
    unsigned gpu, memory;
  };
  struct Temperature {
    unsigned version = 0x0100000C;
    int sensor = 0;
    int celsius = 0;
  };

  static constexpr const char* file_name = "libnvidia-ml.so.1";
  static constexpr int success = 0;
  static constexpr int function_not_found = 13;
  static constexpr int gpu_sensor = 0;
  static constexpr int sm_clock = 1;
  static constexpr unsigned long long power_cap_reason = 0x4;
  /// A hardware slowdown, heat in software's or hardware's view, and the power brake. Not idleness.
  static constexpr unsigned long long throttle_reasons = 0x8 | 0x20 | 0x40 | 0x80;

  /// Throws an IoError that gives only the reason, for use in a warning.
  explicit Nvml(const char* file = file_name) : library_(load(file)) {
    if (const int status = call("nvmlInit_v2"); status != success) {
      throw IoError(fmt::format("NVML did not start: {}", describe(status)));
    }
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() { static_cast<void>(call("nvmlShutdown")); }

  /// The arguments' types must be exactly the function's.
  template <class... Args>
  [[nodiscard]] int call(const char* function, Args... args) const {
    auto* found = library_.find<int(Args...)>(function);
    return found != nullptr ? found(args...) : function_not_found;
  }

  [[nodiscard]] std::string describe(int status) const {
    auto* error_string = library_.find<const char*(int)>("nvmlErrorString");
    const char* text = error_string != nullptr ? error_string(status) : nullptr;
    return text != nullptr ? text : fmt::format("status {}", status);
  }

 private:
  static platform::SharedLibrary load(const char* file) {
    const auto library = platform::SharedLibrary::open({file});
    if (!library) throw IoError(fmt::format("NVML ({}) is not installed", file));
    return *library;
  }

  platform::SharedLibrary library_;
};

}  // namespace torchtally::detail
