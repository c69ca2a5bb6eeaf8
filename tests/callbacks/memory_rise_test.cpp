#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include <memory>
#include <vector>

#include "pretend_device.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/detail/rise_watch.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/system/detail/process_memory.hpp"

namespace memory_rise_tests {
namespace {

namespace tt = torchtally;
using support::figure;
using support::gib;

struct Attempt {
  nlohmann::json state;
  tt::Logs summary;
};

/// One step on a device that holds `start` GiB, and `peak` GiB within the step.
Attempt attempt(std::int64_t start, std::int64_t peak, const nlohmann::json& state = {},
                std::shared_ptr<tt::Group> group = nullptr) {
  const auto device = std::make_shared<support::PretendDevice>();
  device->allocate(start * gib);
  device->spike_to(70 * gib);  // Before the run.
  tt::Run run{{}, {.device = device, .group = std::move(group)}};
  tt::GpuMemory& memory = run.add_callback(tt::GpuMemory{});
  if (!state.is_null()) memory.load_state(state);
  run.begin();
  device->spike_to(peak * gib);
  support::Script{}.step(run, 1, 1.0);
  nlohmann::json saved = memory.save_state();
  return {std::move(saved), run.end().metrics};
}

std::vector<double> start_rise_and_peak(const Attempt& done) {
  return {figure(done.summary, "gpu_memory_start_gib"), figure(done.summary, "gpu_memory_rise_gib"),
          figure(done.summary, "gpu_memory_peak_gib")};
}

TEST_CASE("after a resume, the start and the rise are those of the attempt that rose furthest") {
  const Attempt first = attempt(2, 10);
  CHECK(start_rise_and_peak(first) == std::vector<double>{2, 8, 10});
  const Attempt second = attempt(6, 11, first.state);
  CHECK(start_rise_and_peak(second) == std::vector<double>{2, 8, 11});
  CHECK(start_rise_and_peak(attempt(6, 7, second.state)) == std::vector<double>{2, 8, 11});
  CHECK(start_rise_and_peak(attempt(6, 20, second.state)) == std::vector<double>{6, 14, 20});
  const nlohmann::json of_the_first_release{{"peak_bytes", 12 * gib}};
  CHECK(start_rise_and_peak(attempt(6, 10, of_the_first_release)) == std::vector<double>{6, 4, 12});
}

TEST_CASE("each rank's rise is over its own start") {
  const auto ranks = support::on_ranks(2, [](const std::shared_ptr<support::ThreadGroup>& group) {
    return group->rank() == 0 ? attempt(9, 10, {}, group) : attempt(1, 6, {}, group);
  });
  CHECK(start_rise_and_peak(ranks.at(0)) == std::vector<double>{9, 5, 10});
}

TEST_CASE("the rise leaves out the pages of files, even of one that is unmapped before the record") {
  tt::detail::RiseWatch watch{{.current = 30, .reclaimable = 20}};
  watch.see({.current = 512, .reclaimable = 500});
  watch.end_window({.current = 32, .reclaimable = 20}, 515);
  CHECK(watch.highest({}).start == 30);
  CHECK(watch.highest({}).rise == 5);
  watch.end_window({.current = 32, .reclaimable = 20}, 100);
  CHECK(watch.highest({}).rise == 70);
}

TEST_CASE("a small run rises as far after a large one as before it") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer has a malloc of its own");
#endif
  if (!tt::detail::reset_resident_peak()) SKIP("this system does not let a process restart its peak");
  std::vector<std::vector<char>> kept;
  kept.reserve(3);
  const auto rise_in_mib = [&](std::size_t mebibytes) {
    tt::Run run;
    run.add_callback(tt::CpuMemory{});
    run.begin();
    {
      // Blocks this small come from malloc's heap, which cannot shrink below one that is kept.
      const std::vector<std::vector<char>> blocks(mebibytes * 16, std::vector<char>(65'536, 1));
      kept.push_back(blocks.back());
    }
    support::Script{}.step(run, 1, 1.0);
    const tt::Logs summary = run.end().metrics;
    CHECK(figure(summary, "cpu_memory_start_gib") < figure(summary, "cpu_memory_peak_gib"));
    return figure(summary, "cpu_memory_rise_gib") * 1024;
  };
  CHECK(rise_in_mib(32) == Catch::Approx(32).margin(8));
  CHECK(rise_in_mib(128) == Catch::Approx(128).margin(8));
  CHECK(rise_in_mib(32) == Catch::Approx(32).margin(8));
}

}  // namespace
}  // namespace memory_rise_tests
