// A Run inside the capture of a CUDA graph, where an event, a query or a wait would spoil the graph or the run.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <fmt/ranges.h>

#include <future>

#include "cuda/on_null_cuda.hpp"
#include "torchtally/torchtally.hpp"

namespace {

struct CapturingLoop {
  CapturingLoop() {
    model->to(torch::kCUDA);
    run.add_callback(torchtally::Mfu{});
    run.add_callback(torchtally::GpuMemory{});
    run.add_callback(torchtally::Profile{model, {.budget = 1}});
    run.add_callback(torchtally::NanTrace{model});
    run.on_substep_end([&](torchtally::Context& ctx) { ctx.logs.add_mean("in_hook", loss); });
  }

  /// With scopes, a hook and logged tensors.
  void compute() {
    {
      const torchtally::TimeScope scope = run.time(torchtally::StepPart::forward);
      loss = model(batch).mean();
    }
    run.logs()["logged"] = loss;
    run.logs().histogram("losses", loss);
    run.substep_end(loss);
    const torchtally::TimeScope scope = run.time(torchtally::StepPart::backward);
    loss.backward();
  }

  void step() {
    run.step_begin();
    compute();
    run.step_end(loss);
  }

  torchtally::TrainOutput end_unharmed() {
    torchtally::TrainOutput output = run.end();
    CHECK(null_cuda::counts().capture_errors == 0);
    CHECK(output.time.total() == Catch::Approx(output.train_runtime));
    CHECK(output.profile.has_value());
    const auto warnings_with = [&](const char* text) {
      return std::ranges::count_if(output.warnings,
                                   [&](const auto& each) { return each.find(text) != std::string::npos; });
    };
    CHECK(warnings_with("cannot be timed") == 0);
    CHECK(warnings_with("logged during a graph's capture") == 1);
    return output;
  }

  c10::cuda::CUDAStreamGuard on_a_side_stream{c10::cuda::getStreamFromPool()};
  torch::nn::Linear model{8, 8};
  torch::Tensor batch = torch::ones({4, 8}, torch::kCUDA);
  torch::Tensor loss;
  torchtally::Run run{{.logging_steps = 1}, torchtally::environment(torch::kCUDA)};
  at::cuda::CUDAGraph graph;
};

}  // namespace

TEST_CASE_METHOD(CapturingLoop,
                 "scopes, hooks and logged tensors inside a capture spoil neither the graph nor the run") {
  run.begin();
  step();
  run.step_begin();
  graph.capture_begin();
  compute();
  graph.capture_end();
  graph.replay();
  run.step_end(loss);
  step();
  const std::vector<torchtally::Record> records = support::records_of(end_unharmed());
  REQUIRE(records.size() == 3);
  for (const char* key : {"logged", "in_hook"}) {
    CHECK(!records[1].logs.contains(key));
    CHECK(records[2].logs.contains(key));
  }
  CHECK(records[1].logs.contains("loss"));
}

TEST_CASE_METHOD(CapturingLoop, "the record of a step that is captured whole comes with the next step") {
  run.begin();
  step();
  graph.capture_begin();
  step();
  graph.capture_end();
  step();
  const std::vector<torchtally::Record> records = support::records_of(end_unharmed());
  REQUIRE(records.size() == 2);
  CHECK(records[1].step == 3);
}

TEST_CASE_METHOD(CapturingLoop, "LayerStats keeps its kernels out of a captured backward pass, and says so") {
  run.add_callback(torchtally::LayerStats{model, {.steps = 1}});
  run.begin();
  step();
  run.step_begin();
  graph.capture_begin();
  compute();
  graph.capture_end();
  run.step_end();
  CHECK_THAT(fmt::format("{}", fmt::join(end_unharmed().warnings, "\n")),
             Catch::Matchers::ContainsSubstring("the backward pass is captured in a graph"));
}

TEST_CASE("Prefetch's thread does not spoil a capture") {
  const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  std::promise<void> captures;
  std::promise<void> has_sent_the_second;
  const std::vector<std::int64_t> sizes{1, 1 << 20, 2};
  const auto make = [&](std::int64_t size) {
    if (size == sizes[1]) captures.get_future().wait();
    if (size == sizes[2]) has_sent_the_second.set_value();
    return torch::ones({size});
  };
  torchtally::Prefetch ahead{sizes, {.batches = 2, .device = torch::kCUDA}, make};
  const auto batch = ahead.begin();
  CHECK((*batch).is_cuda());
  null_cuda::begin_capture(stream.stream());
  captures.set_value();
  has_sent_the_second.get_future().wait_for(std::chrono::seconds{30});
  CHECK(null_cuda::end_capture(stream.stream()));
}
