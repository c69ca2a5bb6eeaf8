// The peak of tensors, its prediction and the advice, on steps that are written out by hand.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <random>

#include "torchtally/detail/profile/run_memory.hpp"

namespace tensor_memory_tests {
namespace {

using namespace torchtally::detail::profile;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using torchtally::StepProfile;
using Sizes = std::vector<std::int64_t>;

/// Its tensors are of floats, and go by their block.
struct Step {
  int older(const Sizes& sizes, Holder holder = Holder::earlier) {
    const int block = add(sizes, {.holder = holder, .is_older = true, .is_whole = true});
    row(log.blocks, block).shape = row(shapes, block);
    if (holder == Holder::weights) log.weights.push_back({block, row(shapes, block), log.block(block).bytes, true});
    return block;
  }

  int run(const std::string& name, const std::vector<int>& inputs, const Sizes& sizes, Holder holder = Holder::step) {
    Operation& operation = begin(name, inputs);
    const int block = add(sizes, {.holder = holder, .name = operation.name, .call = operation.call});
    log.changes.push_back({.block = block});
    log.operands.push_back({.block = block, .shape = row(shapes, block)});
    ++operation.end_result;
    ++operation.end_block;
    return block;
  }

  void fail(const std::string& name, const std::vector<int>& inputs, const Sizes& sizes) {
    Operation& operation = begin(name, inputs);
    log.refusal = {add(sizes, {.name = operation.name, .call = operation.call}), size_of(log.changes)};
    ++operation.end_block;
  }

  void store(int gradient) { begin("torch::autograd::AccumulateGrad", {gradient}).is_node = true; }
  void release(int block) { log.changes.push_back({.block = block, .is_release = true}); }

  Operation& begin(const std::string& name, const std::vector<int>& inputs) {
    events.names.push_back(name);
    events.calls.push_back({.name = size_of(events.names) - 1, .stage = stage});
    const int first = size_of(log.operands);
    for (const int block : inputs) log.operands.push_back({.block = block, .shape = row(shapes, block)});
    return log.operations.emplace_back(Operation{.name = events.calls.back().name,
                                                 .call = size_of(events.calls) - 1,
                                                 .micro_batch = size_of(log.samples),
                                                 .first_input = first,
                                                 .first_result = size_of(log.operands),
                                                 .end_result = size_of(log.operands),
                                                 .first_block = size_of(log.blocks),
                                                 .end_block = size_of(log.blocks)});
  }

  int add(const Sizes& sizes, Block block) {
    Shape shape{.sizes = sizes};
    for (const std::int64_t size : sizes) shape.elements *= size;
    block.bytes = 4 * shape.elements;
    block.micro_batch = size_of(log.samples);
    shapes.push_back(size_of(log.shapes));
    log.shapes.push_back(shape);
    log.blocks.push_back(block);
    return size_of(log.blocks) - 1;
  }

  MemoryLog log;
  StepEvents events;
  Stage stage = Stage::forward;
  std::vector<int> shapes;
};

/// One layer under autocast, with a mask. With 8 samples, its weight has the shape of its input.
Step layer_step(std::int64_t samples, bool is_the_first = false) {
  Step step;
  const Sizes wide{128, 64};
  const int weight = step.older(wide, Holder::weights);
  if (!is_the_first) step.older(wide, Holder::optimizer_state);
  const int batch = step.older({samples, 16, 64});
  const int flat = step.run("aten::clone", {batch}, {samples * 16, 64});
  const int mask = step.run("aten::ones", {}, {16, 16});
  const int cast = step.run("aten::_to_copy", {weight}, wide);
  const int result = step.run("aten::mm", {flat, cast, mask}, {samples * 16, 128});
  step.stage = Stage::backward;
  const int narrow = step.run("aten::mm", {result, flat}, wide);
  for (const int block : {flat, mask, cast, result}) step.release(block);
  const int gradient = step.run("aten::_to_copy", {narrow}, wide, Holder::gradients);
  step.release(narrow);
  step.store(gradient);
  step.stage = Stage::optimizer;
  if (is_the_first) step.run("aten::zeros_like", {weight}, wide);
  step.release(step.run("aten::sqrt", {gradient}, {4, 128, 64}));
  step.log.samples.emplace_back(samples);
  return step;
}

double peak_bytes(const Step& step) {
  return static_cast<double>(highest_level(step.log, size_of(step.log.changes)).bytes);
}

StepProfile profile_of(const std::vector<Step>& steps) {
  RunMemory memory;
  std::int64_t number = 0;
  for (const Step& step : steps) memory.add(++number, step.log, step.events, {});
  StepProfile profile;
  memory.write(profile);
  return profile;
}

/// Four equal layers, of which the third has no memory for its result. Each sample takes 4 KiB in each.
Step failed_step(std::int64_t samples) {
  Step step;
  std::vector<int> weights(4);
  for (int& weight : weights) weight = step.older({32, 32}, Holder::weights);
  int x = step.older({samples, 32, 32});
  for (const int weight : {weights[0], weights[1]}) x = step.run("aten::mm", {x, weight}, {samples * 32, 32});
  step.fail("aten::mm", {x, weights[2]}, {samples * 32, 32});
  return step;
}

std::string explain(const Step& step, const Shortage& shortage) {
  return RunMemory{}.explain(shortage, step.log, step.events, {});
}

}  // namespace

TEST_CASE("one step predicts the peak at any size, also where it moves from the optimizer to the backward pass") {
  const StepProfile profile = profile_of({layer_step(GENERATE(1, 3, 8, 16), GENERATE(false, true))});
  for (const std::int64_t samples : {1, 2, 5, 8, 64, 1000}) {
    CHECK(profile.tensor_peak_gib(samples).value() * 0x1p30 == Approx(peak_bytes(layer_step(samples))));
  }
  REQUIRE(profile.peaks.size() == 2);
  CHECK(profile.peaks[0].name == "aten::sqrt");
  CHECK(profile.peaks[1].name == "aten::mm");
}

TEST_CASE("the rows are those of the highest step, and add up to its peak") {
  const StepProfile profile = profile_of({layer_step(64, true), layer_step(64), layer_step(5)});
  std::map<std::string, double> kib;
  for (const auto& each : profile.memory_at_peak) kib[each.name] = each.gib * 0x1p20;
  CHECK(kib == std::map<std::string, double>{{"aten::mm", 512 + 32},
                                             {"aten::clone", 256},
                                             {"other tensors from before the step", 256},
                                             {"aten::_to_copy", 32},
                                             {"weights", 32},
                                             {"optimizer state", 32},
                                             {"aten::ones", 1}});
  CHECK(profile.memory_at_peak.front().operator_name == "aten::mm");
}

TEST_CASE("without a count of samples there are rows, and no prediction") {
  Step step = layer_step(4);
  step.log.samples = {std::nullopt};
  const StepProfile profile = profile_of({step});
  CHECK_FALSE(profile.memory_at_peak.empty());
  CHECK_FALSE(profile.tensor_peak_gib(4).has_value());
}

TEST_CASE("the smallest rows share the last") {
  Step step;
  for (int index = 1; index <= 150; ++index) step.run(fmt::format("op{}", index), {}, {index});
  const std::vector<StepProfile::Memory> rows = profile_of({step}).memory_at_peak;
  REQUIRE(rows.size() == 100);
  CHECK(rows.front().name == "op150");
  CHECK(rows.back().name == "51 smaller rows");
  CHECK(rows.back().gib * 0x1p30 == 4.0 * 51 * 52 / 2);
}

TEST_CASE("the envelope of many lines is short, and as high as they are") {
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  std::vector<Line> lines;
  for (int index = 0; index < 20'000; ++index) {
    const double angle = static_cast<double>(random() % 15'000) / 10'000;
    lines.push_back({.fixed = 1e9 * std::cos(angle), .per_sample = 1e7 * std::sin(angle)});
  }
  const std::vector<Line> envelope = upper_envelope(lines);
  CHECK(envelope.size() < 150);
  for (const double samples : {1.0, 7.0, 100.0, 333.0, 1e6}) {
    const auto height = [&](const Line& line) { return line.at(samples); };
    CHECK(height(std::ranges::max(envelope, {}, height)) ==
          Approx(height(std::ranges::max(lines, {}, height))).epsilon(0.002));
  }
}

TEST_CASE("the size that was asked for is read from either allocator's error") {
  CHECK(bytes_asked_in("can't allocate memory: you tried to allocate 4096 bytes. Error code 12") == 4096);
  CHECK(bytes_asked_in("CUDA out of memory. Tried to allocate 1.50 GiB. GPU 0 has") == 3 << 29);
  CHECK_FALSE(bytes_asked_in("Tried to allocate more than 1EB memory.").has_value());
  CHECK_FALSE(bytes_asked_in("std::bad_alloc").has_value());
}

TEST_CASE("a failed step tells what held the memory, and leaves room for the layers and the pass to come") {
  CHECK(explain(failed_step(96), {.samples = 96}) ==
        "When aten::mm asked for 384 KiB, tensors held 1.14 MiB: 768 KiB aten::mm, 384 KiB other tensors from before "
        "the step, 16.0 KiB weights. A micro-batch of 24 should fit in place of 96; 4 times the "
        "gradient_accumulation_steps keeps the effective batch.");
  CHECK_THAT(explain(failed_step(96), {}), ContainsSubstring("of 24 should fit in place of 96, going by the batch's"));
  // The limit leaves as much as tensors had, but also counts the holes in the heap.
  CHECK_THAT(explain(failed_step(96), {.samples = 96, .limit = 1e9, .room = 0}), ContainsSubstring("of 16 should fit"));
}

TEST_CASE("no size is promised where none can be justified") {
  const Shortage with_adam{.optimizer = {.is_known = true}};
  CHECK_THAT(explain(failed_step(2), with_adam), ContainsSubstring("Even a micro-batch of 1 will not fit"));
  CHECK_THAT(explain(failed_step(6), with_adam), ContainsSubstring("Even that may not fit"));
  Step loop = failed_step(96);
  for (Call& call : loop.events.calls) call.weight = 0;
  CHECK_THAT(explain(loop, with_adam), ContainsSubstring("no batch size is sure to fit"));
}

TEST_CASE("a step that was not recorded goes by the highest that was") {
  RunMemory memory;
  CHECK(memory.explain({}).empty());
  const Step step = layer_step(64);
  memory.add(2, step.log, step.events, {});
  CHECK_THAT(memory.explain({.samples = 256}), ContainsSubstring("At the peak of step 2") &&
                                                   ContainsSubstring("544 KiB aten::mm") &&
                                                   ContainsSubstring("of 64 should fit in place of 256"));
  CHECK_THAT(memory.explain({.asked = 2 << 20}), ContainsSubstring("try a micro-batch of 8;"));
}

}  // namespace tensor_memory_tests
