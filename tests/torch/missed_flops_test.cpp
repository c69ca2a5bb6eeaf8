// Work that the counter does not see by itself: on other threads, and in code that goes around the dispatcher.

#include <ATen/CPUFunctions.h>
#include <c10/core/thread_pool.h>
#include <dlfcn.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/script.h>

#include <chrono>
#include <functional>
#include <future>
#include <ranges>
#include <thread>

#include "support/paths.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/data/length_batches.hpp"
#include "torchtally/detail/support/os/thread_activity.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/prefetch.hpp"
#include "torchtally/torch/trainer.hpp"

namespace missed_flops_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Work = std::function<void()>;

constexpr int steps = 20;
constexpr double forward_flops = 2 * 4 * 8 * 6;
constexpr double mini_batch_flops = 2 * forward_flops;

Tensor weight() { return torch::ones({8, 6}, torch::requires_grad()); }
Tensor forward() { return torch::ones({4, 8}).mm(weight()); }
void mini_batch() { forward().sum().backward(); }
void without_gradients() { torch::ones({2, 4, 8}).bmm(torch::ones({2, 8, 6})); }

tt::TrainOutput watch(const Work& step, const Work& before_each = [] {}) {
  tt::Run run{{.logging_steps = 1}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.begin();
  for (int done = 0; done < steps; ++done) {
    before_each();
    run.step_begin();
    step();
    run.step_end({.samples = 4});
  }
  return run.end();
}

void check_counted(const tt::TrainOutput& output, double flops_per_step) {
  CHECK(output.metrics.number("total_flops") == steps * flops_per_step);
  CHECK(output.metrics.contains("mfu"));
  CHECK(output.warnings == std::vector<std::string>{});
}

void check_withheld(const tt::TrainOutput& output, const char* why) {
  for (const char* key : {"mfu", "flops_per_second", "total_flops"}) {
    CHECK(
        std::ranges::none_of(output.log_history, [&](const tt::Record& record) { return record.logs.contains(key); }));
  }
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], ContainsSubstring(why) && ContainsSubstring("Counts::flops"));
}

/// A pool of one thread, which starts a task only once the thread that made the pool is waiting.
class Worker {
 public:
  void run(const Work& work) {
    pool_.run([&] {
      while (!tt::detail::platform::is_asleep(owner_)) std::this_thread::yield();
      work();
    });
    pool_.waitWorkComplete();
  }

 private:
  std::int64_t owner_ = tt::detail::platform::thread_number();
  c10::ThreadPool pool_{1};
};

/// Gives a script the `fork` that Python's torch.jit has.
struct WithFork : torch::jit::NativeResolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(const std::string& name, torch::jit::GraphFunction& function,
                                                         const torch::jit::SourceRange& place) override {
    if (name == "fork") return torch::jit::SpecialFormValue::create(c10::prim::fork);
    return NativeResolver::resolveValue(name, function, place);
  }
};

void launch_and_wait(const Work& work) {
  const auto done = std::make_shared<std::promise<void>>();
  at::launch([&work, done] {
    work();
    done->set_value();
  });
  done->get_future().wait();
}

TEST_CASE("products on the user's own threads cost the run its count") {
  Worker pool;
  const bool some_here = GENERATE(false, true);
  const auto check = [&](const Work& elsewhere) {
    const auto step = [&] {
      if (some_here) mini_batch();
      elsewhere();
    };
    check_withheld(watch(step), "other threads");
  };
  SECTION("a new thread") {
    check([] { std::thread{mini_batch}.join(); });
  }
  SECTION("a pool that is older than the run") {
    check([&] { pool.run(mini_batch); });
  }
  SECTION("the forward pass alone") {
    check([] { std::async(std::launch::async, forward).get().sum().backward(); });
  }
  SECTION("a teacher, without gradients") {
    check([&] { pool.run(without_gradients); });
  }
}

TEST_CASE("products in LibTorch's parallel loop cost the run its count, and its own parallel kernels do not") {
  const int threads = at::get_num_threads();
  at::set_num_threads(2);
  // at::parallel_for, as LibTorch compiled it. Here it would have no OpenMP.
  const Tensor elements = torch::empty({1 << 17});
  const tt::TrainOutput in_a_loop = watch([&] {
    at::TensorIterator::borrowing_nullary_op(elements).for_each(
        [](char** /*data*/, const std::int64_t* /*strides*/, std::int64_t, std::int64_t) { without_gradients(); });
  });
  torch::nn::Conv3d convolution{torch::nn::Conv3dOptions{2, 2, 1}};
  const tt::TrainOutput by_kernels = watch([&] { convolution(torch::ones({64, 2, 2, 2, 2})).sum().backward(); });
  at::set_num_threads(threads);
  check_withheld(in_a_loop, "other threads");
  check_counted(by_kernels, 2 * (2 * 4 * 64 * 8));
}

TEST_CASE("a thread that takes on the step's state is counted") {
  Worker pool;
  const auto guarded = [&] {
    pool.run([state = at::ThreadLocalState{}] {
      const at::ThreadLocalStateGuard guard{state};
      mini_batch();
    });
  };
  check_counted(watch(guarded), mini_batch_flops);
  check_counted(watch([] { launch_and_wait(mini_batch); }), mini_batch_flops);

  torch::jit::Module script{"Forks"};
  script.define("def product(self, x, w):\n  return x.mm(w)\n");
  script.define("def forward(self, x, w):\n  return torch.wait(fork(self.product, x, w))\n",
                std::make_shared<WithFork>());
  const auto forked = [&] { script.forward({torch::ones({4, 8}), torch::ones({8, 6})}); };
  check_counted(watch(forked), forward_flops);
}

TEST_CASE("a thread that makes data is neither counted nor held against the run") {
  Worker loader;
  SECTION("a loader's, even with a layer that could be trained") {
    const auto load = [&] { loader.run([] { forward(); }); };
    const auto step = [&] {
      mini_batch();
      load();
    };
    check_counted(watch(step, load), mini_batch_flops);
  }
  SECTION("a Prefetch's, even if it works only while the step waits") {
    tt::Prefetch batches{std::views::iota(0, 1000), {.batches = 1}, [](int number) {
                           std::this_thread::sleep_for(std::chrono::milliseconds{2});
                           mini_batch();
                           return number;
                         }};
    auto batch = batches.begin();
    const auto step = [&] {
      static_cast<void>(*++batch);
      mini_batch();
    };
    check_counted(watch(step), mini_batch_flops);
  }
}

TEST_CASE("a run on another thread keeps its work to itself") {
  Worker other;
  const bool counts_too = GENERATE(false, true);
  tt::Run second{{}, tt::environment(torch::kCPU)};
  if (counts_too) second.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  other.run([&] { second.begin(); });
  const tt::TrainOutput first = watch([&] {
    other.run([&] { second.step_begin(); });
    launch_and_wait(mini_batch);
    other.run([&] {
      mini_batch();
      if (counts_too) launch_and_wait(mini_batch);
      second.step_end();
    });
  });
  other.run([&] { second.end(); });
  check_counted(first, mini_batch_flops);
  if (counts_too) check_counted(second.output(), 2 * mini_batch_flops);
}

/// A product as compiled code calls it, without the dispatcher.
Tensor raw_product(const Tensor& left, const Tensor& right) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return at::cpu::mm(left, right);
}

Tensor product(bool raw, const Tensor& left, const Tensor& right) {
  return raw ? raw_product(left, right) : left.mm(right);
}

struct Linear : torch::autograd::Function<Linear> {
  static Tensor forward(AutogradContext* ctx, const Tensor& input, const Tensor& matrix, bool raw_forward,
                        bool raw_backward) {
    ctx->save_for_backward({input});
    ctx->saved_data["raw"] = raw_backward;
    return product(raw_forward, input, matrix);
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& gradients) {
    return {{}, product(ctx->saved_data["raw"].toBool(), ctx->get_saved_variables()[0].t(), gradients[0]), {}, {}};
  }
};

struct Lookup : torch::autograd::Function<Lookup> {
  static Tensor forward(AutogradContext* ctx, const Tensor& table, const Tensor& ids) {
    ctx->save_for_backward({table, ids});
    return table.index_select(0, ids);
  }
  static variable_list backward(AutogradContext* ctx, const variable_list& gradients) {
    const variable_list saved = ctx->get_saved_variables();
    return {torch::zeros_like(saved[0]).index_add_(0, saved[1], gradients[0]), {}};
  }
};

struct Rounding : torch::autograd::Function<Rounding> {
  static Tensor forward(AutogradContext* /*ctx*/, const Tensor& matrix, const Tensor& scale) {
    return (matrix / scale).round() * scale;
  }
  static variable_list backward(AutogradContext* /*ctx*/, const variable_list& gradients) { return {gradients[0], {}}; }
};

TEST_CASE("a Function that multiplies by a weight in a kernel of its own costs the run its count") {
  const bool raw_forward = GENERATE(false, true);
  const bool raw_backward = GENERATE(false, true);
  const tt::TrainOutput output = watch([&] {
    Linear::apply(torch::ones({4, 6}), weight().t(), raw_forward, raw_backward).mm(weight()).sum().backward();
  });
  if (raw_forward || raw_backward) {
    check_withheld(output, "autograd::Function");
  } else {
    check_counted(output, 5 * forward_flops);
  }
}

TEST_CASE("a Function that looks a weight up, or rounds it, is light") {
  const auto step = [] {
    const Tensor rows = Lookup::apply(torch::ones({10, 8}, torch::requires_grad()), torch::arange(4));
    rows.mm(Rounding::apply(weight(), torch::ones({1}))).sum().backward();
  };
  check_counted(watch(step), 3 * forward_flops);
  const auto with_a_square_weight = [] {
    const Tensor square = torch::ones({8, 8}, torch::requires_grad());
    torch::ones({4, 8}).mm(Rounding::apply(square, torch::ones({1}))).sum().backward();
  };
  check_counted(watch(with_a_square_weight), 2 * (2 * 4 * 8 * 8));
  CHECK_FALSE(at::hasThreadLocalCallbacks());
}

TEST_CASE("an AOTInductor package costs the run its count, if a step runs it") {
  void* package = ::dlopen((support::build_dir() / "tests/stand_ins/package_stand_in.so").c_str(), RTLD_NOW);
  REQUIRE(package != nullptr);
  const auto run = reinterpret_cast<int (*)(void (*)())>(::dlsym(package, "AOTInductorModelContainerRun"));
  const auto compiled = [&] { run([] { raw_product(torch::ones({4, 8}), torch::ones({8, 6})); }); };
  const auto step = [&] {
    compiled();
    mini_batch();
  };
  check_withheld(watch(step), "AOTInductor");
  check_counted(watch(mini_batch, compiled), mini_batch_flops);
  ::dlclose(package);
}

TEST_CASE("a frozen script is counted, unless it was optimized to call oneDNN itself") {
  if (!at::hasMKLDNN()) SKIP("this LibTorch has no oneDNN");
  torch::jit::Module script{"Features"};
  script.register_attribute("training", c10::BoolType::get(), false);
  script.register_parameter("weight", torch::ones({4, 3, 3, 3}), /*is_buffer=*/false);
  script.define("def forward(self, x):\n  return torch.relu(torch.conv2d(x, self.weight) * 2 + 1)\n");
  torch::jit::Module frozen = torch::jit::freeze(script);
  const auto step = [&] {
    frozen.forward({torch::ones({1, 3, 6, 6})});
    mini_batch();
  };
  check_counted(watch(step), (2 * 108 * 16) + mini_batch_flops);
  frozen = torch::jit::optimize_for_inference(script);
  check_withheld(watch(step), "MKLDNN");
}

TEST_CASE("the Trainer's summary tells of a Prefetch and of LengthBatches inside other ranges") {
  tt::LengthBatches by_length{std::vector<std::int64_t>(8, 4), {.max_samples = 2}};
  tt::Prefetch ahead{by_length, {.batches = 3}};
  auto sizes = ahead | std::views::transform([](const auto& rows) { return std::ssize(rows); });
  torch::nn::Linear model{2, 1};
  torch::optim::SGD optimizer{model->parameters(), 0.1};
  const auto step = [&](std::int64_t rows) { return tt::StepResult{model(torch::ones({rows, 2})).sum()}; };
  const tt::TrainOutput output = tt::Trainer{model, optimizer, sizes, step, {.num_train_epochs = 1}}.train();
  CHECK(output.metrics.number("prefetch_batches") == 3);
  CHECK(output.metrics.number("length_batches") == 1);
}

}  // namespace
}  // namespace missed_flops_tests
