// What counts as a leak, and against which limit.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <new>
#include <span>

#include "support/files.hpp"
#include "support/resource_limit.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/core/diagnosis.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/system/detail/memory_limit.hpp"

namespace memory_limit_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::figure;

constexpr std::size_t mib = std::size_t{1} << 20U;

void skip_under_a_sanitizer() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer takes memory and address space of its own");
#endif
}

class Mapping {
 public:
  Mapping(std::size_t size, int flags, int file = -1) : size_(size) {
    start_ = ::mmap(nullptr, size, file < 0 ? PROT_READ | PROT_WRITE : PROT_READ, flags, file, 0);
    if (start_ == MAP_FAILED) throw std::bad_alloc{};
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { ::munmap(start_, size_); }

  [[nodiscard]] std::span<char> part(std::size_t index, std::size_t size) const {
    return {static_cast<char*>(start_) + (index * size), size};
  }

 private:
  std::size_t size_;
  void* start_ = nullptr;
};

std::string evidence_of(const std::vector<tt::Finding>& findings, std::string_view kind) {
  const auto found = std::ranges::find(findings, kind, &tt::Finding::kind);
  return found != findings.end() ? found->evidence : "none";
}

TEST_CASE("reading on through a mapped file is no leak, and hides none") {
  skip_under_a_sanitizer();
  constexpr std::size_t steps = 30;
  const support::TempDir folder;
  struct ::statfs system{};
  REQUIRE(::statfs(folder.path().c_str(), &system) == 0);
  if (system.f_type == TMPFS_MAGIC) SKIP("the temporary folder is in memory");
  support::write_file(folder / "tokens", "");
  std::filesystem::resize_file(folder / "tokens", steps * 4 * mib);
  const int file = ::open((folder / "tokens").c_str(), O_RDONLY);
  const Mapping tokens{steps * 4 * mib, MAP_SHARED, file};
  ::close(file);
  const int leak = GENERATE(0, MAP_PRIVATE, MAP_SHARED);
  const Mapping leaked{steps * 2 * mib, MAP_ANONYMOUS | (leak != 0 ? leak : MAP_PRIVATE)};

  support::Script script;
  tt::Run run{{.logging_steps = 7}, script.environment()};
  run.add_callback(tt::CpuMemory{});
  run.begin();
  for (std::size_t step = 0; step < steps; ++step) {
    const std::span<char> batch = tokens.part(step, 4 * mib);
    int sum = 0;
    for (std::size_t i = 0; i < batch.size(); i += 4096) sum += batch[i];
    if (leak != 0) std::ranges::fill(leaked.part(step, 2 * mib), 1);
    script.step(run, 1, sum);
  }
  const tt::TrainOutput output = run.end();
  const auto in_mib = [&](const char* key) { return figure(output.metrics, key) * 1024; };
  CHECK(in_mib("cpu_memory_peak_gib") > in_mib("cpu_memory_start_gib") + 100);
  CHECK(in_mib("cpu_memory_limit_used_gib") < in_mib("cpu_memory_peak_gib") - 100);
  CHECK(in_mib("cpu_memory_rise_gib") == Catch::Approx(leak != 0 ? 60 : 0).margin(8));
  CHECK(output.warnings.size() == (leak != 0 ? 1 : 0));
  CHECK((evidence_of(output.findings, "memory_growth") != "none") == (leak != 0));
  if (leak != 0) CHECK(in_mib("cpu_memory_growth_gib") == Catch::Approx(2).margin(0.5));
}

TEST_CASE("the limit that applies is the one with the least room, each in its own terms") {
  const support::TempDir root;
  const auto tightest = [&](std::optional<std::int64_t> earlier_address_peak = {}) {
    const auto limit = tt::detail::tightest_memory_limit({10 * 1024, earlier_address_peak}, root.path().string());
    return limit ? fmt::format("{} of {} {}", limit->used / 1024, limit->bytes / 1024, limit->on) : "none";
  };
  const auto set_limits = [&](const std::string& data, const std::string& addresses) {
    support::write_file(
        root / "proc/self/limits",
        "Max data size  " + data + "  unlimited  bytes\nMax address space  " + addresses + "  unlimited  bytes\n");
  };
  CHECK(tightest() == "none");
  support::write_file(root / "proc/meminfo", "MemTotal: 100 kB\n");
  support::write_file(root / "proc/self/status", "VmPeak:\t 190 kB\nVmSize:\t 150 kB\nVmData:\t 30 kB\n");
  set_limits("unlimited", "1024000");
  CHECK(tightest() == "10 of 100 resident memory");
  set_limits("unlimited", "204800");
  CHECK(tightest() == "150 of 200 address space (ulimit -v)");
  CHECK(tightest(160 * 1024) == "190 of 200 address space (ulimit -v)");
  CHECK(tightest(190 * 1024) == "150 of 200 address space (ulimit -v)");  // The peak was an earlier run's.
  set_limits("51200", "204800");
  CHECK(tightest() == "30 of 50 data (ulimit -d)");
}

TEST_CASE("a run that fails in its first step under ulimit gives that limit") {
  skip_under_a_sanitizer();
  const int resource = GENERATE(as<int>{}, RLIMIT_AS, RLIMIT_DATA);
  const support::TempDir folder;
  support::Script script;
  tt::Run run{{.output_dir = folder.path()}, script.environment()};
  run.add_callback(tt::CpuMemory{});
  run.begin();
  const support::ResourceLimit limit{resource, 256 * mib};
  run.step_begin();
  try {
    const Mapping too_much{512 * mib, MAP_ANONYMOUS | MAP_PRIVATE};
  } catch (const std::bad_alloc&) {
    run.fail();
  }
  CHECK_THAT(tt::detail::memory_limit_clause(),
             ContainsSubstring("the limit is " + tt::detail::format_bytes(static_cast<double>(limit.bytes))) &&
                 ContainsSubstring(resource == RLIMIT_AS ? "ulimit -v" : "ulimit -d"));
  const tt::TrainOutput output = tt::read_train_output(folder / "train_output.json");
  CHECK(output.status == tt::RunStatus::failed);
  CHECK(output.metrics.number("cpu_memory_limit_gib") == tt::detail::to_gib(limit.bytes));
}

TEST_CASE("the finding on the limit goes by what counts against it") {
  const auto evidence_for = [](double peak, double used) {
    tt::TrainOutput output;
    output.global_step = 1;
    output.metrics = {{"cpu_memory_peak_gib", peak}, {"cpu_memory_limit_gib", 16}, {"cpu_memory_limit_used_gib", used}};
    return evidence_of(tt::diagnose(output), "memory_limit");
  };
  CHECK(evidence_for(15.9, 2) == "none");
  CHECK(evidence_for(15.9, 15) == "The peak was 15.0 GiB of 16.0 GiB.");
  CHECK_THAT(evidence_for(2, 15),
             ContainsSubstring("15.0 GiB of 16.0 GiB") && ContainsSubstring("2.00 GiB was resident"));
}

}  // namespace
}  // namespace memory_limit_tests
