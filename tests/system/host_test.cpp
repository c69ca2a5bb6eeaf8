#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>

#include "support/files.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/system/detail/host_reader.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace host_tests {

using Catch::Approx;
namespace detail = torchtally::detail;

namespace {

using Values = std::map<std::string, double>;

Values values_of(const detail::Sample& sample) { return {sample.values.begin(), sample.values.end()}; }

std::string gib(std::int64_t count) { return std::to_string(count << 30); }

/// The files of a host with 512 GiB, 128 of them in use, and of a process that holds 4.
class Host {
 public:
  Host() {
    write("proc/meminfo", "MemTotal:  536870912 kB\nMemFree:  1024 kB\nMemAvailable:  402653184 kB\n");
    write("proc/self/status", "Name:\ttrain\nVmRSS:\t 4194304 kB\nThreads:\t9\n");
    write("proc/self/io", "rchar: 5\nread_bytes: 0\nwrite_bytes: 0\ncancelled_write_bytes: 0\n");
    write("proc/stat", "cpu  1 0 0 1 0 0 0 0 0 0\ncpu" + first_core() + " 100 0 0 100 0 0 0 0 0 0\n");
  }

  static std::string first_core() { return std::to_string(detail::platform::allowed_cores().at(0)); }

  void write(const std::string& path, const std::string& text) const { support::write_file(root_ / path, text); }
  void remove(const std::string& path) const { std::filesystem::remove(root_ / path); }

  void mount_v2(const std::string& group) const {
    write("proc/self/cgroup", "0::" + group + "\n");
    write("proc/self/mountinfo",
          "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
          "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  }

  /// As Docker does: the container's own group is the top of each mount.
  void mount_v1(bool hybrid) const {
    write("proc/self/cgroup",
          std::string{hybrid ? "0::/other\n" : ""} + "5:cpuset:/\n4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b\n");
    write("proc/self/mountinfo",
          "29 20 0:25 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
          "30 20 0:26 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "31 20 0:27 /docker/a\\040b /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"
          "32 20 0:28 /docker/a\\040b /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
    write("sys/fs/cgroup/unified/other/memory.max", gib(1));
  }

  [[nodiscard]] detail::HostReader reader() const { return detail::HostReader{0.005, root_.path()}; }

 private:
  support::TempDir root_;
};

detail::Sample sample_at(double time, detail::HostReader& reader) {
  detail::Sample sample{.time = time};
  reader.read(sample);
  return sample;
}

detail::Sample sample_of(const Host& host) {
  auto reader = host.reader();
  return sample_at(0, reader);
}

}  // namespace

TEST_CASE("a field is found by its whole key") {
  constexpr auto text = "Name:\tVmRSS: 1\ntotal_inactive_file 7\ninactive_file_x 8\ninactive_file 9\nVmRSS:\t  12 kB";
  CHECK(detail::kernel_text::field(text, "inactive_file") == 9);
  CHECK(detail::kernel_text::kilobyte_field(text, "VmRSS") == 12 * 1024);
  CHECK_FALSE(detail::kernel_text::field(text, "Name"));
  CHECK_FALSE(detail::kernel_text::field(text, "VmHWM"));
  CHECK_FALSE(detail::kernel_text::field("VmRSS:", "VmRSS"));
  CHECK_FALSE(detail::kernel_text::kilobyte_field("VmRSS: 9223372036854775807 kB", "VmRSS"));
}

TEST_CASE("the resident peak outlasts the memory, until it is reset") {
  constexpr std::int64_t size = std::int64_t{64} << 20;
  constexpr std::int64_t most = size * 9 / 10;  // The kernel's counts are approximate.
  const auto before = detail::read_resident_memory().value();

  void* block = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(block != MAP_FAILED);
  std::memset(block, 1, size);
  const auto during = detail::read_resident_memory().value();
  ::munmap(block, size);
  const auto after = detail::read_resident_memory().value();

  CHECK(during.current_bytes > before.current_bytes + most);
  CHECK(after.current_bytes < during.current_bytes - most);
  CHECK(after.peak_bytes > before.current_bytes + most);

  if (!detail::reset_resident_peak()) SKIP("this system refuses to reset the peak");
  CHECK(detail::read_resident_memory().value().peak_bytes < after.peak_bytes - most);
}

TEST_CASE("memory is a share of the container's limit, without the page cache, active or not") {
  const Host host;
  SECTION("v2") {
    host.mount_v2("/");
    host.write("sys/fs/cgroup/memory.max", gib(16) + "\n");
    host.write("sys/fs/cgroup/memory.current", gib(15) + "\n");
    host.write("sys/fs/cgroup/memory.stat", "file " + gib(9) + "\nshmem " + gib(7) + "\nactive_file " + gib(1) +
                                                "\ninactive_file " + gib(1) + "\nslab_reclaimable " + gib(1));
  }
  SECTION("v2, with the limit on a job above the process's own group") {
    host.mount_v2("/slurm/job:7/task");
    host.write("sys/fs/cgroup/slurm/memory.max", gib(500));
    host.write("sys/fs/cgroup/slurm/job:7/memory.max", gib(16));
    host.write("sys/fs/cgroup/slurm/job:7/memory.current", gib(12));
    host.write("sys/fs/cgroup/slurm/job:7/task/memory.max", "max\n");
    host.write("sys/fs/cgroup/slurm/job:7/task/memory.current", gib(4));
  }
  SECTION("v1 and hybrid") {
    host.mount_v1(GENERATE(false, true));
    host.write("sys/fs/cgroup/memory/memory.limit_in_bytes", gib(16));
    host.write("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(15));
    host.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 0\nactive_file 0\ntotal_cache " + gib(9) +
                                                       "\ntotal_shmem " + gib(6) + "\ntotal_inactive_file " + gib(1) +
                                                       "\ntotal_active_file " + gib(2));
  }
  SECTION("v1, with the limit above what is mounted") {
    host.mount_v1(false);
    host.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    host.write("sys/fs/cgroup/memory/memory.usage_in_bytes", gib(12));
    host.write("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit " + gib(16));
  }
  const auto sample = sample_of(host);
  CHECK(sample.gaps.empty());
  CHECK(values_of(sample) == Values{{"memory_used_gib", 12},
                                    {"memory_percent", 75},
                                    {"process_memory_gib", 4},
                                    {"process_memory_percent", 25},
                                    {"process_threads", 9}});
}

TEST_CASE("without a tighter limit, memory is a share of the host's") {
  const Host host;
  SECTION("no cgroups") {}
  SECTION("v2") {
    host.mount_v2("/user");
    host.write("sys/fs/cgroup/user/memory.max", GENERATE(std::string{"max\n"}, gib(1024)));
    host.write("sys/fs/cgroup/user/memory.current", gib(12));
  }
  SECTION("v1") {
    host.mount_v1(false);
    host.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  }
  SECTION("the mounted group is not this process's") {
    host.mount_v2("/../elsewhere");
    host.write("sys/fs/cgroup/memory.max", gib(16));
  }
  SECTION("files in no known form") {
    host.write("proc/self/cgroup", "nonsense\n:\n0::/");
    host.write("proc/self/mountinfo", "- cgroup2\n1 2 3 4 5 -\n\n1 2 3 /\\ /x\\0 - cgroup2 a b");
  }
  const auto values = values_of(sample_of(host));
  CHECK(values.at("memory_used_gib") == 128);
  CHECK(values.at("memory_percent") == 25);
  CHECK(values.at("process_memory_percent") == 100.0 * 4 / 512);
}

TEST_CASE("CPU use is a share of the container's quota") {
  const Host host;
  const bool v2 = GENERATE(false, true);
  const auto write_use = [&](std::int64_t milliseconds, int periods, int throttled) {
    const auto stat = fmt::format("nr_periods {}\nnr_throttled {}\n", periods, throttled);
    if (v2) {
      host.write("sys/fs/cgroup/pod/cpu.stat", fmt::format("usage_usec {}000\n{}", milliseconds, stat));
    } else {
      host.write("sys/fs/cgroup/cpu,cpuacct/cpu.stat", stat);
      host.write("sys/fs/cgroup/cpu,cpuacct/cpuacct.usage", fmt::format("{}000000\n", milliseconds));
    }
  };
  if (v2) {
    host.mount_v2("/pod/container");
    host.write("sys/fs/cgroup/pod/cpu.max", "25000 50000\n");
    host.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  } else {
    host.mount_v1(true);
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "25000\n");
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "50000\n");
  }
  auto reader = host.reader();
  write_use(7000, 100, 50);
  CHECK_FALSE(values_of(sample_at(10, reader)).contains("cpu_percent"));
  write_use(7800, 140, 60);
  const auto values = values_of(sample_at(12, reader));
  CHECK(values.at("cpu_percent") == Approx(80));  // 0.8 s in 2 s, of half a core.
  CHECK(values.at("cpu_throttled_percent") == 25);
}

TEST_CASE("without a quota, CPU use is a share of the allowed cores, and I/O is a rate") {
  const Host host;
  auto reader = host.reader();
  sample_at(0, reader);
  host.write("proc/stat", "cpu  9000 0 0 1 0 0 0 0 0 0\ncpu" + Host::first_core() +
                              " 220 10 20 140 10 0 0 0 120 0\ncpu99999 9000 0 0 0 0 0 0 0 0 0\nintr 5\n");
  host.write("proc/self/io", fmt::format("read_bytes: {}\nwrite_bytes: {}\n", 10 << 20, 1 << 20));
  const auto values = values_of(sample_at(2, reader));
  CHECK(values.at("cpu_percent") == 75);
  CHECK(values.at("process_read_mib_per_second") == 5);
  CHECK(values.at("process_write_mib_per_second") == 0.5);
  CHECK_FALSE(values.contains("cpu_throttled_percent"));
}

TEST_CASE("a rate waits for a span that is long enough, and starts over with its count") {
  detail::Rate rate;
  CHECK_FALSE(rate.update(10, 0, 0.5));
  CHECK_FALSE(rate.update(14, 0.1, 0.5));
  CHECK(rate.update(16, 2, 0.5) == 3);
  CHECK_FALSE(rate.update(1, 3, 0.5));
  CHECK(rate.update(2, 4, 0.5) == 1);
}

TEST_CASE("a missing or empty file costs only its own metrics") {
  const Host host;
  const std::string file = GENERATE("proc/meminfo", "proc/self/status", "proc/self/io", "proc/stat");
  if (GENERATE(false, true)) {
    host.remove(file);
  } else {
    host.write(file, "");
  }
  const auto sample = sample_of(host);
  REQUIRE(sample.gaps.size() == 1);
  CHECK(sample.gaps[0].reason.find(file) != std::string::npos);
  CHECK(values_of(sample).contains("memory_percent") == (file != "proc/meminfo"));
  CHECK(values_of(sample).contains("process_memory_gib") == (file != "proc/self/status"));
}

TEST_CASE("a limit whose use cannot be read is not replaced by the host's figures") {
  const Host host;
  host.mount_v2("/");
  host.write("sys/fs/cgroup/memory.max", gib(16));
  host.write("sys/fs/cgroup/cpu.max", "50000 100000");
  const auto sample = sample_of(host);
  CHECK(sample.gaps.size() == 3);
  CHECK(values_of(sample) == Values{{"process_memory_gib", 4}, {"process_memory_percent", 25}, {"process_threads", 9}});
}

TEST_CASE("this machine's own cgroup is found, and holds this process") {
  const detail::Cgroup group{"", "memory"};
  if (group.levels() == 0) SKIP("this machine mounts no memory cgroup");
  const std::string members = group.read(0, "cgroup.procs");
  CHECK(std::ranges::count(detail::kernel_text::split(members, '\n'), std::to_string(::getpid())) == 1);

  detail::HostReader reader{0.005};
  const auto values = values_of(sample_at(0, reader));
  CHECK(values.at("memory_percent") > 0);
  CHECK(values.at("memory_percent") <= 100);
  const auto limit = detail::memory_limit(group);
  if (limit)
    CHECK(values.at("memory_used_gib") / values.at("memory_percent") * 100 <= limit->amount / (1 << 30) * 1.001);
}

TEST_CASE("the disk is that of a folder, even one that is not made yet") {
  const support::TempDir folder;
  detail::Sample sample;
  detail::read_disk(sample, folder / "not/yet");
  const auto space = std::filesystem::space(folder.path());
  CHECK(values_of(sample).at("disk_free_gib") ==
        Approx(static_cast<double>(space.available) / (1 << 30)).epsilon(0.05));

  detail::Sample sizeless;
  detail::read_disk(sizeless, "/proc");
  CHECK(sizeless.values.empty());
  CHECK(sizeless.gaps.size() == 1);
}

}  // namespace host_tests
