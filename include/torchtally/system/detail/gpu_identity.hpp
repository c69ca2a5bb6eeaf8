#pragma once

#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail {

struct GpuIdentity {
  std::string name;
  std::string uuid;  ///< As NVML spells it; empty if unknown.
};

namespace gpu_driver {

using Uuid = std::array<unsigned char, 16>;

struct Device {
  int handle = 0;
  std::string name;
};

/// CUDA's driver and HIP have the same three calls, under the prefixes "cu" and "hip". Each returns 0 for success.
inline std::optional<Device> find_device(const platform::SharedLibrary& driver, const std::string& prefix,
                                         int ordinal) {
  auto* init = driver.find<int(unsigned)>((prefix + "Init").c_str());
  auto* get = driver.find<int(int*, int)>((prefix + "DeviceGet").c_str());
  auto* get_name = driver.find<int(char*, int, int)>((prefix + "DeviceGetName").c_str());
  if (init == nullptr || get == nullptr || get_name == nullptr) return std::nullopt;

  constexpr int longest_name = 255;
  std::array<char, longest_name + 1> name{};
  int handle = 0;
  if (init(0) != 0 || get(&handle, ordinal) != 0 || get_name(name.data(), longest_name, handle) != 0) {
    return std::nullopt;
  }
  return Device{.handle = handle, .name = name.data()};
}

inline std::string spell(std::string_view prefix, const Uuid& uuid) {
  std::string text{prefix};
  for (std::size_t i = 0; i < uuid.size(); ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", uuid.at(i));
  }
  return text;
}

}  // namespace gpu_driver

/// The device that CUDA numbers `ordinal` in this process, so after CUDA_VISIBLE_DEVICES. Makes no CUDA context.
inline std::optional<GpuIdentity> cuda_identity(int ordinal) {
  const auto driver = platform::SharedLibrary::open({"libcuda.so.1"});
  if (!driver) return std::nullopt;
  const auto device = gpu_driver::find_device(*driver, "cu", ordinal);
  if (!device) return std::nullopt;

  // Only the newer call tells a MIG slice from the GPU that it is cut from.
  using GetUuid = int(void*, int);
  auto* get_uuid = driver->find<GetUuid>("cuDeviceGetUuid_v2");
  const bool slice = get_uuid != nullptr && device->name.find(" MIG ") != std::string::npos;
  if (get_uuid == nullptr) get_uuid = driver->find<GetUuid>("cuDeviceGetUuid");

  gpu_driver::Uuid uuid{};
  const bool known = get_uuid != nullptr && get_uuid(uuid.data(), device->handle) == 0;
  return GpuIdentity{.name = device->name, .uuid = known ? gpu_driver::spell(slice ? "MIG" : "GPU", uuid) : ""};
}

/// The major number of that device's compute capability, such as 8 for Ampere.
inline std::optional<int> cuda_generation(int ordinal) {
  const auto driver = platform::SharedLibrary::open({"libcuda.so.1"});
  if (!driver) return std::nullopt;
  const auto device = gpu_driver::find_device(*driver, "cu", ordinal);
  auto* get_attribute = driver->find<int(int*, int, int)>("cuDeviceGetAttribute");
  if (!device || get_attribute == nullptr) return std::nullopt;
  constexpr int compute_capability_major = 75;
  int major = 0;
  if (get_attribute(&major, compute_capability_major, device->handle) != 0 || major <= 0) return std::nullopt;
  return major;
}

/// As cuda_identity(), for AMD's devices. They have no UUID here, since NVML does not know them.
inline std::optional<GpuIdentity> hip_identity(int ordinal) {
  const auto driver =
      platform::SharedLibrary::open({"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"});
  if (!driver) return std::nullopt;
  const auto device = gpu_driver::find_device(*driver, "hip", ordinal);
  if (!device) return std::nullopt;
  return GpuIdentity{.name = device->name, .uuid = ""};
}

}  // namespace torchtally::detail
