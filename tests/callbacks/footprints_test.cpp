#include <catch2/catch_test_macros.hpp>

#include <memory>

#include "pretend_device.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"

namespace footprints_tests {
namespace {

namespace tt = torchtally;
using support::gib;

tt::ModelFootprint on_accelerator(const tt::ModelBytes& bytes) {
  return {.on_accelerator = [bytes] { return bytes; }};
}

TEST_CASE("footprints add up, however they are attached, and one object counts once") {
  const auto device = std::make_shared<support::PretendDevice>();
  device->allocate(32 * gib);
  tt::RunSetup setup;
  setup.attach(on_accelerator({.parameters = gib, .gradients = gib, .optimizer_state = 2 * gib}));
  const tt::ModelFootprint borrowed = on_accelerator({.parameters = 2 * gib, .optimizer_state = 4 * gib});
  tt::Run run{{}, {.device = device}};
  run.add_callback(tt::GpuMemory{});
  for (int twice = 0; twice < 2; ++twice) {
    run.add_all(setup);
    run.attach(borrowed);
  }
  run.attach(tt::ModelFootprint{});
  run.begin();
  run.attach(on_accelerator({.parameters = 4 * gib, .buffers = gib}));

  CHECK(run.context().get<tt::ModelFootprint>().on_accelerator().parameters == 7 * gib);
  CHECK_FALSE(run.context().get<const tt::ModelFootprint>().total);
  const tt::Logs summary = run.end().metrics;
  CHECK(summary.number("gpu_memory_parameters_gib") == 8);
  CHECK(summary.number("gpu_memory_gradients_gib") == 1);
  CHECK(summary.number("gpu_memory_optimizer_gib") == 6);
  CHECK(summary.number("gpu_memory_rest_gib") == 17);
}

TEST_CASE("the footprints for a second run replace those of the first, whose objects may be gone") {
  tt::RunSetup setup;
  for (const std::int64_t bytes : {gib, 4 * gib}) {
    setup.attach(on_accelerator({.parameters = bytes}));
    setup.attach(on_accelerator({.parameters = bytes}));
    tt::Run run;
    run.add_all(setup);
    CHECK(run.context().get<tt::ModelFootprint>().on_accelerator().parameters == 2 * bytes);
  }
}

TEST_CASE("a single footprint is found as itself, like any other object") {
  tt::Run run;
  CHECK(run.context().find<tt::ModelFootprint>() == nullptr);
  const tt::ModelFootprint footprint;
  run.attach(footprint);
  CHECK(run.context().find<const tt::ModelFootprint>() == &footprint);
  CHECK(run.context().find<tt::ModelFootprint>() == nullptr);
}

}  // namespace
}  // namespace footprints_tests
