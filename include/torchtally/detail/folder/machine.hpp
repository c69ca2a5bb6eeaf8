#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <thread>

#include "torchtally/core/device.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/version.hpp"

namespace torchtally::detail {

/// The opening of a file under /proc, or nothing. All of /proc/cpuinfo is slow to read on a machine with many cores.
inline std::string start_of_kernel_file(const char* path) {
  constexpr std::size_t enough_bytes = 8192;
  return platform::read_kernel_file(path, enough_bytes).value_or("");
}

inline std::string host_name() {
  return std::string{kernel_text::first_line(start_of_kernel_file("/proc/sys/kernel/hostname"))};
}

/// Where a run takes place, for people to read. What this system does not tell is left out.
inline nlohmann::json describe_machine(const Device& device, int ranks) {
  nlohmann::json machine{{"device", device.name()}, {"ranks", ranks}, {"torchtally", TORCHTALLY_VERSION}};
  const auto add = [&](const char* name, std::string_view text) {
    if (!text.empty()) machine[name] = text;
  };
  add("library", device.library().value_or(""));
  add("host", host_name());
  add("kernel", kernel_text::first_line(start_of_kernel_file("/proc/sys/kernel/osrelease")));
  add("cpu", kernel_text::text_field(start_of_kernel_file("/proc/cpuinfo"), "model name"));
  add("cpus_allowed", kernel_text::text_field(start_of_kernel_file("/proc/self/status"), "Cpus_allowed_list"));
  if (const unsigned count = std::thread::hardware_concurrency(); count > 0) machine["cpus"] = count;
  const auto bytes = kernel_text::kilobyte_field(start_of_kernel_file("/proc/meminfo"), "MemTotal").value_or(0);
  if (bytes > 0) add("memory", fmt::format("{:.1f} GiB", static_cast<double>(bytes) / (1024 * 1024 * 1024)));
#ifdef __clang__
  add("compiler", "clang " __clang_version__);
#elif defined(__GNUC__)
  add("compiler", "g++ " __VERSION__);
#endif
  return machine;
}

}  // namespace torchtally::detail
