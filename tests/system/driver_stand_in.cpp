// Stands in for CUDA's driver, with a whole GPU, a MIG slice and a GPU that gives no UUID, and for HIP.

#include <array>
#include <cstddef>
#include <cstdio>

namespace {

constexpr int invalid_value = 1;
constexpr int not_initialized = 3;
constexpr std::array names{"NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "Tesla T4"};
constexpr int first_handle = 40;  // A handle is not an ordinal.
bool initialized = false;

int copy_name(char* name, int size, const char* source) {
  return std::snprintf(name, static_cast<std::size_t>(size), "%s", source) > 0 ? 0 : invalid_value;
}

}  // namespace

extern "C" {

int cuInit(unsigned flags) {
  initialized = flags == 0;
  return initialized ? 0 : invalid_value;
}

int cuDeviceGet(int* device, int ordinal) {
  if (!initialized) return not_initialized;
  if (ordinal < 0 || ordinal >= std::ssize(names)) return invalid_value;
  *device = first_handle + ordinal;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  return copy_name(name, size, names.at(static_cast<std::size_t>(device - first_handle)));
}

int cuDeviceGetUuid_v2(void* uuid, int device) {
  if (device == first_handle + 2) return invalid_value;
  for (int i = 0; i < 16; ++i) {
    static_cast<unsigned char*>(uuid)[i] = static_cast<unsigned char>((i * 16) + device - first_handle);
  }
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  constexpr int compute_capability_major = 75;
  if (attribute != compute_capability_major) return invalid_value;
  *value = std::array{9, 8, 7}.at(static_cast<std::size_t>(device - first_handle));
  return 0;
}

int hipInit(unsigned flags) { return cuInit(flags); }
int hipDeviceGet(int* device, int ordinal) { return cuDeviceGet(device, ordinal); }
int hipDeviceGetName(char* name, int size, int /*device*/) { return copy_name(name, size, "AMD Instinct MI300X OAM"); }
}
