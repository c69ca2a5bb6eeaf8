#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <new>
#include <tuple>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"

namespace {
thread_local std::int64_t heap_allocations = 0;
}  // namespace

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
// A sanitizer has an operator new of its own, and needs it to check the whole program.
extern "C" void __sanitizer_malloc_hook(const volatile void* /*memory*/, std::size_t /*bytes*/) { ++heap_allocations; }
#else
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++heap_allocations;
  return std::malloc(bytes > 0 ? bytes : 1);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc{};
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#endif

namespace step_cost_tests {

namespace tt = torchtally;

TEST_CASE("a step that does not log allocates nothing") {
  const support::TempDir folder;
  tt::Run run{{.output_dir = folder.path(), .logging_steps = 100}};
  run.add_callback(tt::Mfu{{.flops_per_token = 6, .peak_flops = 1e12}});
  run.add_callback(tt::CpuMemory{});
  run.add_callback(tt::GpuMemory{});
  run.on_step_end([](tt::Context& ctx) {
    ctx.logs["a key that is too long to fit inside a string"] = 1.5;
    ctx.logs["short"] = 2;
    ctx.logs.add_mean("a mean, whose key is long too", 2.0);
  });
  run.begin();
  std::int64_t in_quiet_steps = 0;
  std::int64_t in_logging_steps = 0;
  for (int step = 1; step <= 3000; ++step) {
    const std::int64_t before = heap_allocations;
    run.step_begin();
    {
      const auto scope = run.time("a rollout, with a long name");
      run.substep_end(1.0, {.samples = 1, .tokens = 8});
    }
    run.pre_optimizer_step();
    run.optimizer_step();
    run.step_end(2.0, {.samples = 1, .tokens = 8});
    if (step > 1) (step % 100 == 0 ? in_logging_steps : in_quiet_steps) += heap_allocations - before;
  }
  CHECK(in_quiet_steps == 0);
  CHECK(in_logging_steps > 0);
  CHECK(run.end().metrics.contains("mfu"));
}

TEST_CASE("a copy of Logs, as the history keeps, does not allocate for each key") {
  const auto allocations_to_copy = [](int keys) {
    tt::Logs logs;
    for (int key = 0; key < keys; ++key) logs[std::to_string(key)] = key;
    const std::int64_t before = heap_allocations;
    const tt::Logs copy = logs;  // NOLINT(performance-unnecessary-copy-initialization)
    const std::int64_t allocations = heap_allocations - before;
    CHECK(copy.number(std::to_string(keys - 1)) == keys - 1);
    return allocations;
  };
  CHECK(allocations_to_copy(1000) == allocations_to_copy(100));
}

TEST_CASE("time in hooks is booked by callback, across a resume, and an observer sees every stretch") {
  struct Slow : tt::Callback {
    explicit Slow(support::Script& moved) : script(&moved) {}
    support::Script* script;
    [[nodiscard]] std::string name() const override { return "Slow"; }
    void on_step_begin(tt::Context& /*ctx*/) override { script->now += 2; }
  };
  using Seen = std::tuple<std::optional<tt::Phase>, std::string, std::int64_t, double, double>;
  struct Observer : tt::SpanObserver {
    std::vector<Seen> seen;
    void on_span(const tt::Span& span) noexcept override {
      if (span.seconds > 0) seen.emplace_back(span.phase, span.name, span.step, span.start, span.seconds);
    }
  };
  support::Script script;
  nlohmann::json state;
  const auto observer = std::make_shared<Observer>();
  tt::TrainOutput output;
  for (const bool resumes : {false, true}) {
    tt::Run run{{}, script.environment()};
    run.add_callback(Slow{script});
    run.on_step_end([&](tt::Context& /*ctx*/) { script.now += 1; });
    if (resumes) {
      run.on_train_begin([&](tt::Context& ctx) { ctx.observe_spans(observer); });
      run.load_state(state);
    }
    run.begin();
    script.now += 4;
    script.step(run, 8, 1.0);
    state = run.save_state();
    output = run.end();
  }
  CHECK(output.callback_times == tt::SecondsByName{{"Slow", 4}, {"on_step_end lambda", 2}});
  CHECK(output.time.callbacks == 6);
  CHECK(output.metrics.number("first_data_time") == 4);
  CHECK(observer->seen == std::vector<Seen>{{tt::Phase::data, "", 2, 15, 4},
                                            {tt::Phase::callbacks, "Slow", 2, 19, 2},
                                            {tt::Phase::step, "", 2, 21, 8},
                                            {tt::Phase::callbacks, "on_step_end lambda", 2, 29, 1}});
}

}  // namespace step_cost_tests
