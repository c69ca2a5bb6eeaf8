// Stands in for NVML. It is compiled against the real header, so its functions and types are the real ones.
// Its first GPU is someone else's, the second is CUDA's first, and the third is cut into MIG slices.

#include <nvml.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <string_view>

#include "torchtally/system/detail/nvml.hpp"

using torchtally::detail::Nvml;

static_assert(sizeof(Nvml::Memory) == sizeof(nvmlMemory_t) && sizeof(Nvml::Utilization) == sizeof(nvmlUtilization_t));
static_assert(sizeof(Nvml::MemoryV2) == sizeof(nvmlMemory_v2_t) && Nvml::MemoryV2{}.version == nvmlMemory_v2);
static_assert(sizeof(Nvml::Temperature) == sizeof(nvmlTemperature_t) &&
              Nvml::Temperature{}.version == nvmlTemperature_v1);
static_assert(Nvml::success == NVML_SUCCESS && Nvml::function_not_found == NVML_ERROR_FUNCTION_NOT_FOUND);
static_assert(Nvml::power_cap_reason == nvmlClocksEventReasonSwPowerCap);
static_assert(Nvml::throttle_reasons ==
              (nvmlClocksThrottleReasonHwSlowdown | nvmlClocksEventReasonSwThermalSlowdown |
               nvmlClocksThrottleReasonHwThermalSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown));

struct nvmlDevice_st {
  std::string_view uuid;
  unsigned busy_percent = 0;
  unsigned long long used_gib = 0;
  unsigned long long total_gib = 0;
  unsigned watts = 0;
  unsigned long long clock_events = 0;
  bool is_slice = false;
};

namespace {

std::array<nvmlDevice_st, 4> devices{{
    {"GPU-ffffffff-ffff-ffff-ffff-ffffffffffff", 1, 1, 80, 60, nvmlClocksEventReasonGpuIdle},
    {"GPU-00102030-4050-6070-8090-a0b0c0d0e0f0", 93, 20, 80, 350, nvmlClocksEventReasonSwPowerCap},
    {"GPU-eeeeeeee-eeee-eeee-eeee-eeeeeeeeeeee", 0, 30, 40, 140, nvmlClocksEventReasonGpuIdle},
    {"MIG-01112131-4151-6171-8191-a1b1c1d1e1f1", 0, 2, 5, 0, 0, true},
}};
constexpr unsigned long long gib = 1ULL << 30;

std::atomic<int> users = 0;
std::atomic<bool> driver_loaded = true;
std::atomic<bool> power_supported = true;
std::atomic<unsigned> default_watts = 700;
std::atomic<unsigned long long> millijoules = 9'000'000'000;

/// Answers for a whole GPU only.
template <class Output, class Value>
nvmlReturn_t answer(nvmlDevice_t device, Output* output, Value value) {
  if (users == 0) return NVML_ERROR_UNINITIALIZED;
  if (device->is_slice) return NVML_ERROR_NOT_SUPPORTED;
  *output = value;
  return NVML_SUCCESS;
}

}  // namespace

extern "C" {

int stand_in_users() { return users; }
void stand_in_load_driver(bool loaded) { driver_loaded = loaded; }
void stand_in_set_limits(unsigned watts_by_default, bool is_hot) {
  default_watts = watts_by_default;
  devices[1].clock_events = nvmlClocksEventReasonSwPowerCap | (is_hot ? nvmlClocksEventReasonSwThermalSlowdown : 0);
}
void stand_in_support_power(bool supported) { power_supported = supported; }
void stand_in_use_joules(unsigned joules) { millijoules += joules * 1000ULL; }

nvmlReturn_t nvmlInit() {
  if (!driver_loaded) return NVML_ERROR_DRIVER_NOT_LOADED;
  ++users;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown() {
  --users;
  return NVML_SUCCESS;
}

const char* nvmlErrorString(nvmlReturn_t result) {
  if (result == NVML_ERROR_DRIVER_NOT_LOADED) return "Driver Not Loaded";
  return result == NVML_ERROR_NOT_SUPPORTED ? "Not Supported" : "Not Found";
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (nvmlDevice_st& candidate : devices) {
    if (candidate.uuid != uuid) continue;
    *device = &candidate;
    return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetDeviceHandleFromMigDeviceHandle(nvmlDevice_t migDevice, nvmlDevice_t* device) {
  if (!migDevice->is_slice) return NVML_ERROR_INVALID_ARGUMENT;
  *device = &devices[2];
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  return answer(device, utilization, nvmlUtilization_t{.gpu = device->busy_percent, .memory = 7});
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* clock) {
  return answer(device, clock, type == NVML_CLOCK_SM ? 1755U : 1U);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return power_supported ? answer(device, power, device->watts * 1000) : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  return answer(device, limit, 700'000U);
}

nvmlReturn_t nvmlDeviceGetPowerManagementDefaultLimit(nvmlDevice_t device, unsigned* defaultLimit) {
  return answer(device, defaultLimit, default_watts * 1000);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  return answer(device, energy, device == &devices[1] ? millijoules.load() : 5);
}

#ifdef OLD_DRIVER

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  memory->total = device->total_gib * gib;
  memory->used = device->used_gib * gib;
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType, unsigned* temp) {
  return sensorType == NVML_TEMPERATURE_GPU ? answer(device, temp, 66U) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* clocksThrottleReasons) {
  return answer(device, clocksThrottleReasons, device->clock_events);
}

#else

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  memory->total = device->total_gib * gib;
  memory->reserved = gib / 2;
  memory->used = device->used_gib * gib;
  memory->free = memory->total - memory->reserved - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* temperature) {
  if (temperature->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  if (temperature->sensorType != NVML_TEMPERATURE_GPU) return NVML_ERROR_INVALID_ARGUMENT;
  return answer(device, &temperature->temperature, 66);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* clocksEventReasons) {
  return answer(device, clocksEventReasons, device->clock_events);
}

#endif
}
