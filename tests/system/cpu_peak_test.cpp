#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "torchtally/system/detail/cpu_peak.hpp"

namespace cpu_peak_tests {
namespace {

namespace detail = torchtally::detail;
using Catch::Approx;
using detail::CpuUnits;
using torchtally::FlopsByPrecision;
using torchtally::Precision;

constexpr CpuUnits zen3{.avx = true, .fma = true};
constexpr CpuUnits zen5{.avx = true, .fma = true, .avx512 = true, .avx512_vnni = true, .avx512_bf16 = true};
constexpr CpuUnits with_amx{true, true, true, true, true, true, true, true, true, true};

double& in(FlopsByPrecision& rates, Precision precision) { return rates.at(static_cast<std::size_t>(precision)); }

/// Of a core that was measured at 100 in fp32 and at 400 in int8.
double peak(Precision precision, const CpuUnits& units, double measured_bf16 = 200) {
  FlopsByPrecision measured{};
  in(measured, Precision::fp32) = 100;
  in(measured, Precision::bf16) = measured_bf16;
  in(measured, Precision::int8) = 400;
  return detail::core_peak(precision, units, measured);
}

/// Four cores of two hardware threads, numbered as Linux does.
struct Topology {
  support::TempDir root;

  Topology() {
    write("sys/devices/system/cpu/online", "0-7\n");
    for (int cpu = 0; cpu < 8; ++cpu) {
      write(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
            fmt::format("{},{}\n", cpu % 4, (cpu % 4) + 4));
    }
  }
  void write(const std::string& path, const std::string& text) const { support::write_file(root / path, text); }
  [[nodiscard]] double cores(const std::vector<int>& cpus, int threads, int ranks = 1) const {
    return detail::cores_at_work(root.path().string(), cpus, threads, ranks);
  }
};

}  // namespace

TEST_CASE("a core's rate is that of its best burst, however many others were disturbed") {
  double now = 0;
  int calls = 0;
  const std::vector<detail::Burst> bursts{{Precision::fp32, 2e6, [&] { now += ++calls == 7 ? 20e-6 : 500e-6; }},
                                          {Precision::bf16, 4e6, [&] { now += 20e-6; }}};
  FlopsByPrecision rates = detail::best_rates(bursts, [&] { return now; }).value();
  CHECK(in(rates, Precision::fp32) == Approx(100e9));
  CHECK(in(rates, Precision::bf16) == Approx(200e9));
  CHECK(in(rates, Precision::int8) == 0);
  CHECK(now < 0.021);
}

TEST_CASE("bursts go on if others had the core for all of the time") {
  double now = 0;
  const std::vector<detail::Burst> bursts{{Precision::fp32, 2e6, [&] { now += now == 0 ? 0.03 : 20e-6; }}};
  FlopsByPrecision rates = detail::best_rates(bursts, [&] { return now; }).value();
  CHECK(in(rates, Precision::fp32) == Approx(100e9));
}

TEST_CASE("a clock that cannot time a burst gives no rate") {
  double now = 0;
  const std::vector<detail::Burst> bursts{{Precision::fp32, 2e6, [&] { now += 20e-6; }}};
  CHECK_FALSE(detail::best_rates(bursts, [&] { return std::floor(now * 250) / 250; }));
}

TEST_CASE("the units are those that the kernel lists, and each burst that they allow runs") {
  const std::optional<CpuUnits> units = detail::read_cpu_units();
  if (!units) SKIP("this is no x86-64 CPU");
  const std::string info = support::read_file("/proc/cpuinfo");
  const std::string flags = fmt::format(" {} ", detail::kernel_text::text_field(info, "flags"));
  const auto lists = [&](const std::string& flag) { return flags.find(' ' + flag + ' ') != std::string::npos; };
  CHECK(units->fma == lists("fma"));
  CHECK(units->avx512 == lists("avx512f"));
  CHECK(units->avx512_bf16 == lists("avx512_bf16"));
  CHECK(units->avx512_vnni == lists("avx512_vnni"));
  CHECK(units->amx_bf16 == lists("amx_bf16"));

  for (const CpuUnits& some : {*units, {.avx = units->avx, .fma = units->fma}, {.avx = units->avx}, CpuUnits{}}) {
    const std::vector<detail::Burst> bursts = detail::bursts_for(some);
    CHECK(bursts.at(0).precision == Precision::fp32);
    for (const detail::Burst& burst : bursts) burst.run();
  }
}

TEST_CASE("a precision has the peak of its unit, and without one that of fp32") {
  CHECK(peak(Precision::fp64, zen3) == 50);
  for (const Precision precision :
       {Precision::fp32, Precision::tf32, Precision::bf16, Precision::fp16, Precision::fp8}) {
    CHECK(peak(precision, zen3, 0) == 100);
  }
  CHECK(peak(Precision::int8, zen3) == 200);

  CHECK(peak(Precision::bf16, zen5) == 200);
  CHECK(peak(Precision::bf16, zen5, 50) == 100);
  CHECK(peak(Precision::fp16, zen5) == 100);
  CHECK(peak(Precision::int8, zen5) == 400);

  CHECK(peak(Precision::bf16, with_amx) == 1600);
  CHECK(peak(Precision::fp16, with_amx) == 1600);
  CHECK(peak(Precision::int8, with_amx) == 3200);
}

TEST_CASE("ONEDNN_MAX_CPU_ISA switches units for half precisions off") {
  const auto [limit, bf16, fp16] = GENERATE(table<const char*, double, double>({
      {"", 1600, 1600},
      {"ALL", 1600, 1600},
      {"nonsense", 1600, 1600},
      {"AVX512_CORE_AMX", 1600, 200},
      {"AVX512_CORE_FP16", 200, 200},
      {"AVX512_CORE_BF16", 200, 100},
      {"avx512_core", 100, 100},
      {"AVX2", 100, 100},
  }));
  CAPTURE(limit);
  const CpuUnits units = detail::within_onednn_limit(with_amx, limit);
  CHECK(peak(Precision::bf16, units) == bf16);
  CHECK(peak(Precision::fp16, units) == fp16);
  CHECK(peak(Precision::fp32, units) == 100);
}

TEST_CASE_METHOD(Topology, "the peak counts the cores that threads, affinity, ranks and quota leave") {
  const std::vector all{0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(cores(all, 1) == 1);
  CHECK(cores(all, 8) == 4);
  CHECK(cores({0, 1}, 8) == 2);
  CHECK(cores({0, 4}, 8) == 1);
  CHECK(cores({8, 9}, 8) == 2);  // Their siblings are not told.
  CHECK(cores({}, 8) == 8);

  CHECK(cores(all, 8, 2) == 2);
  CHECK(cores(all, 1, 8) == 0.5);
  CHECK(cores({0, 1, 4, 5}, 8, 2) == 2);  // Bound by its launcher.

  write("proc/self/cgroup", "0::/\n");
  write("proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/cpu.max", "150000 100000\n");
  CHECK(cores(all, 8) == 1.5);
  CHECK(cores(all, 1) == 1);
  CHECK(cores(all, 1, 2) == 0.75);
}

TEST_CASE_METHOD(Topology, "a list of CPUs has numbers and ranges, and nonsense is left out") {
  write("list", "0-2,8,x,-1,3-99999999999,10-11\n");
  CHECK(detail::cpus_listed_in((root / "list").string()) == std::vector{0, 1, 2, 8, 10, 11});
}

}  // namespace cpu_peak_tests
