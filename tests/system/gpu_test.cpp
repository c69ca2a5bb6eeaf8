#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <set>
#include <string_view>

#include "system/stand_in.hpp"
#include "torchtally/detail/face/listed_peaks.hpp"
#include "torchtally/system/detail/gpu_identity.hpp"
#include "torchtally/system/peaks.hpp"

namespace gpu_tests {

using Catch::Approx;
using torchtally::listed_peak_flops;
using torchtally::Precision;
namespace detail = torchtally::detail;

static_assert(listed_peak_flops("NVIDIA A100-SXM4-80GB", Precision::bf16) == 312e12);

TEST_CASE("each variant and precision of a GPU has its own peak") {
  const auto mfu = [](std::string_view device, Precision precision) {
    return 400e12 / listed_peak_flops(device, precision).value();
  };
  CHECK(mfu("NVIDIA H100 80GB HBM3", Precision::bf16) == Approx(0.404).margin(0.0005));
  CHECK(mfu("NVIDIA H100 NVL", Precision::bf16) == Approx(0.479).margin(0.0005));
  CHECK(mfu("NVIDIA H100 PCIe", Precision::bf16) == Approx(0.529).margin(0.0005));
  CHECK(mfu("NVIDIA H100 80GB HBM3", Precision::tf32) == Approx(0.809).margin(0.0005));
  CHECK(listed_peak_flops("NVIDIA L4", Precision::fp16) == 121e12);
  CHECK(listed_peak_flops("NVIDIA L40S", Precision::fp8) == 733e12);
  CHECK(listed_peak_flops("NVIDIA H200", Precision::fp32) == 67e12);
  CHECK(listed_peak_flops("AMD Instinct MI300X OAM", Precision::bf16) == 1307e12);
}

TEST_CASE("an unlisted device or precision never gets another's peak") {
  for (const std::string_view device :
       {"", "cpu", "NVIDIA H100", "NVIDIA H20-3e", "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        "NVIDIA GeForce RTX 4090 Laptop GPU", "AMD Instinct MI300X VF", "NVIDIA H200 OAM"}) {
    CAPTURE(device);
    CHECK_FALSE(listed_peak_flops(device, Precision::bf16));
  }
  CHECK_FALSE(listed_peak_flops("Tesla T4", Precision::bf16));
  CHECK_FALSE(listed_peak_flops("NVIDIA H200", Precision::fp64));
  CHECK_FALSE(listed_peak_flops("NVIDIA H200", Precision::int8));
}

TEST_CASE("no device is listed twice") {
  std::set<std::string_view> devices;
  for (const auto& peaks : detail::listed_peaks) CHECK(devices.insert(peaks.device).second);
}

TEST_CASE("CUDA's driver gives a device's name, and its UUID as NVML spells it") {
  support::load_stand_in("cuda_stand_in");
  CHECK(detail::cuda_identity(0).value().name == "NVIDIA H100 80GB HBM3");
  CHECK(detail::cuda_identity(0).value().uuid == "GPU-00102030-4050-6070-8090-a0b0c0d0e0f0");
  CHECK(detail::cuda_identity(1).value().uuid == "MIG-01112131-4151-6171-8191-a1b1c1d1e1f1");
  CHECK(detail::cuda_identity(2).value().name == "Tesla T4");
  CHECK(detail::cuda_identity(2).value().uuid.empty());
  CHECK_FALSE(detail::cuda_identity(3));
  CHECK_FALSE(detail::cuda_identity(-1));
  CHECK(detail::cuda_generation(0) == 9);
  CHECK(detail::cuda_generation(2) == 7);
  CHECK_FALSE(detail::cuda_generation(3));
}

TEST_CASE("HIP gives a device's name") {
  support::load_stand_in("hip_stand_in");
  CHECK(detail::hip_identity(0).value().name == "AMD Instinct MI300X OAM");
  CHECK(detail::hip_identity(0).value().uuid.empty());
  CHECK_FALSE(detail::hip_identity(3));
}

TEST_CASE("a missing library or function is absent, not an error") {
  CHECK_FALSE(detail::platform::SharedLibrary::open({"libtorchtally-absent.so.1"}));
  CHECK_FALSE(detail::gpu_driver::find_device(support::load_stand_in("cuda_stand_in"), "absent", 0));
}

}  // namespace gpu_tests
