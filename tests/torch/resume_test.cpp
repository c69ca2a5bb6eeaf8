// Checkpoints, exact resume and failures, through the Trainer and in a loop by hand.

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <csignal>
#include <thread>

#include "torch/attempt.hpp"
#include "torchtally/callbacks/stop_on_signal.hpp"
#include "torchtally/detail/formats/checkpoint_folder.hpp"

namespace attempts {
namespace {

/// Keeps its state outside state(), and describes it to an archive.
struct SignMomentum : optim::Optimizer {
  explicit SignMomentum(const std::vector<Tensor>& parameters)
      : Optimizer(parameters, std::make_unique<optim::SGDOptions>(0.01)), average(torch::zeros({})) {}

  Tensor step(LossClosure /*closure*/ = nullptr) override {
    const torch::NoGradGuard no_grad;
    for (const Tensor& parameter : param_groups_[0].params()) {
      average = 0.9 * average + parameter.grad().abs().mean();
      parameter.sub_(parameter.grad().sign() * average * param_groups_[0].options().get_lr() / ++steps);
    }
    return {};
  }
  void save(torch::serialize::OutputArchive& archive) const override {
    torch::serialize::OutputArchive inner{archive.compilation_unit()};
    inner.write("average", average, /*is_buffer=*/true);
    archive.write("inner", inner);
    archive.write("steps", c10::IValue{steps});
  }
  void load(torch::serialize::InputArchive& archive) override {
    torch::serialize::InputArchive inner;
    archive.read("inner", inner);
    inner.read("average", average, /*is_buffer=*/true);
    c10::IValue saved;
    archive.read("steps", saved);
    steps = saved.toInt();
  }

  Tensor average;
  std::int64_t steps = 0;
};

struct Derived : optim::AdamW {
  using AdamW::AdamW;
};

/// Another thread that frees a tensor from this allocator waits until the allocator is gone. A background write frees
/// its copy of the weights, before the checkpoint is complete.
class HeldWrites final : public c10::Allocator {
 public:
  HeldWrites() { c10::SetCPUAllocator(this); }
  HeldWrites(const HeldWrites&) = delete;
  HeldWrites& operator=(const HeldWrites&) = delete;
  ~HeldWrites() override {
    c10::SetCPUAllocator(plain_);
    released_->store(true);
    released_->notify_all();
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = new Block{plain_->allocate(bytes), std::this_thread::get_id(), released_};
    return {block->memory.get(), block, &free_block, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

 private:
  struct Block {
    c10::DataPtr memory;
    std::thread::id maker;
    std::shared_ptr<std::atomic<bool>> released;
  };

  static void free_block(void* context) {
    const std::unique_ptr<Block> block{static_cast<Block*>(context)};
    if (block->maker != std::this_thread::get_id()) block->released->wait(false);
  }

  c10::Allocator* plain_ = c10::GetCPUAllocator();
  std::shared_ptr<std::atomic<bool>> released_ = std::make_shared<std::atomic<bool>>(false);
};

std::vector<std::string> checkpoints_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator{folder}) {
    if (entry.is_directory()) names.push_back(entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace

TEST_CASE("a resume at any step is exact, with a schedule, accumulation, evaluation and an open window") {
  const bool by_epochs = GENERATE(false, true);
  const auto strategy = by_epochs ? tt::IntervalStrategy::epoch : tt::IntervalStrategy::steps;
  check_resumes({{.num_train_epochs = 4,
                  .gradient_accumulation_steps = 3,
                  .max_grad_norm = 1,
                  .lr_scheduler_type = tt::SchedulerType::cosine,
                  .warmup_steps = 2,
                  .logging_strategy = strategy,
                  .logging_steps = 3,
                  .eval_strategy = strategy,
                  .save_strategy = GENERATE_COPY(tt::IntervalStrategy::steps, strategy),
                  .save_steps = 1,
                  .save_in_background = by_epochs}},
                {2, 3, 4, 5, 6, 7}, on_pairs);
}

TEST_CASE("every optimizer that the Trainer takes resumes exactly") {
  const MakeOptimizer optimizer = GENERATE(
      make<optim::Adam>(optim::AdamOptions{0.01}.amsgrad(true)), make<optim::SGD>(optim::SGDOptions{0.01}),
      make<optim::SGD>(optim::SGDOptions{0.01}.momentum(0.9)),
      make<optim::Adagrad>(optim::AdagradOptions{0.1}.lr_decay(0.1)),
      make<optim::RMSprop>(optim::RMSpropOptions{0.01}.momentum(0.5).centered(true)),
      make<Derived>(optim::AdamWOptions{0.01}),
      MakeOptimizer{[](const std::vector<Tensor>& parameters) { return std::make_unique<SignMomentum>(parameters); }});
  check_resumes({{.num_train_epochs = 2, .warmup_steps = 5, .logging_steps = 1, .save_steps = 3}, optimizer}, {4},
                on_pairs);
}

TEST_CASE("a shuffled loader resumes with the same samples in the same order") {
  const Attempt plan{{.num_train_epochs = 3, .logging_steps = 1, .save_steps = 2}};
  const auto options = torch::data::DataLoaderOptions{2}.workers(GENERATE(0U, 2U));
  SECTION("by the global generator") {
    check_resumes(plan, {2, 4, 6, 9}, [&](Attempt& attempt) {
      attempt.train(torch::data::make_data_loader<torch::data::samplers::RandomSampler>(EightSamples{}, options));
    });
  }
  SECTION("by a SeededSampler, which loads no batch twice") {
    check_resumes(plan, {2, 4, 6, 9}, [&](Attempt& attempt) {
      const EightSamples samples;
      tt::SeededSampler sampler{8, 5};
      sampler.seek(7);
      attempt.train(torch::data::make_data_loader(samples, sampler, options));
      CHECK(*samples.loaded == std::ssize(attempt.seen) / 2);
      if (attempt.seen.size() < 24) return;
      for (std::size_t index = 0; index < 8; ++index) CHECK(std::ranges::count(attempt.seen, index) == 3);
      CHECK_FALSE(std::equal(attempt.seen.begin(), attempt.seen.begin() + 8, attempt.seen.begin() + 8));
    });
  }
}

TEST_CASE("a SeededSampler goes on from LibTorch's archive") {
  tt::SeededSampler saving{8, 5};
  saving.reset();
  saving.reset();
  saving.next(3);
  std::stringstream archive;
  torch::save(saving, archive);
  tt::SeededSampler loaded{8, 5};
  torch::load(loaded, archive);
  CHECK(loaded.next(5) == saving.next(5));
}

TEST_CASE("a stream that saves its place resumes there") {
  check_resumes({{.num_train_epochs = 2, .steps_per_epoch = 3, .logging_steps = 1, .save_steps = 1}}, {2, 3, 4},
                [](Attempt& attempt) { attempt.train(Counter{}); });
}

TEST_CASE("a run that is killed saves, and leaves its epoch for the resumed run to end") {
  const support::TempDir folder;
  const auto plan = [&](const char* name) {
    return Attempt{{.output_dir = folder / name,
                    .num_train_epochs = 2,
                    .logging_steps = 3,
                    .eval_strategy = tt::IntervalStrategy::epoch,
                    .resume_from_checkpoint = true}};
  };
  Attempt unbroken = plan("unbroken");
  unbroken.train();
  for (const int step : {2, 4}) {
    Attempt killed = plan("killed");
    killed.setup.on_step_end([step](tt::Context& ctx) {
      ctx.control.should_stop = ctx.control.should_save = ctx.control.killed = ctx.state.global_step == step;
    });
    CHECK(killed.train().global_step == step);
  }
  Attempt resumed = plan("killed");
  resumed.train();
  CHECK(torch::equal(resumed.weights(), unbroken.weights()));
  CHECK(curve(folder / "killed") == curve(folder / "unbroken"));
}

TEST_CASE("old checkpoints go, the best stays and is loaded, and on_save sees a whole one") {
  const support::TempDir folder;
  Attempt attempt{{.output_dir = folder.path(),
                   .max_steps = 8,
                   .eval_steps = 1,
                   .save_steps = 2,
                   .save_total_limit = 2,
                   .metric_for_best_model = "score",
                   .load_best_model_at_end = true}};
  Tensor best;
  attempt.setup.on_evaluate([&](tt::Context& ctx) {
    ctx.logs["eval_score"] = -std::abs(ctx.state.global_step - 3);
    if (ctx.state.global_step == 3) best = attempt.weights();
  });
  attempt.setup.on_save([](tt::Context& ctx) { CHECK_NOTHROW(tt::detail::checkpoints::verify(ctx.checkpoint())); });
  const tt::TrainOutput output = attempt.train();
  CHECK(checkpoints_in(folder.path()) == std::vector<std::string>{"checkpoint-3", "checkpoint-8"});
  CHECK(output.metrics.number("best_step") == 3);
  CHECK(torch::equal(attempt.weights(), best));
}

TEST_CASE("a resume names what stands in its way") {
  const support::TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path(), .save_steps = 2, .resume_from_checkpoint = true};
  Attempt{args}.train();
  Attempt next{args};
  SECTION("another model") {
    next.width = 7;
    check_refused([&] { next.train(); }, {"checkpoint-4", "0.bias", "6", "7"});
  }
  SECTION("another optimizer") {
    next.make_optimizer = make<optim::SGD>(optim::SGDOptions{0.1});
    check_refused([&] { next.train(); }, {"checkpoint-4", "AdamW", "SGD"});
  }
  SECTION("other parameters to train") {
    next.make_optimizer = [](const std::vector<Tensor>& all) {
      return std::make_unique<optim::AdamW>(std::vector{all[0]});
    };
    check_refused([&] { next.train(); }, {"no longer has", "model.0.bias"});
  }
  SECTION("other accumulation") {
    next.args.gradient_accumulation_steps = 2;
    check_refused([&] { next.train(); }, {"gradient_accumulation_steps was 1 and is now 2"});
  }
  SECTION("other data") {
    check_refused([&] { next.train(std::vector<Indices>{{0, 1}}); }, {"had 4 batches and now has 1"});
  }
  SECTION("a setting that only makes it inexact is a warning") {
    next.args.max_grad_norm = 2;
    next.args.num_train_epochs = 2;
    CHECK(next.train().global_step == 8);
    REQUIRE(next.script.warnings.size() == 1);
    CHECK_THAT(next.script.warnings[0], ContainsSubstring("max_grad_norm was 0.0 and is now 2.0"));
  }
  SECTION("a corrupt checkpoint is passed over, unless all are") {
    fs::resize_file(folder / "checkpoint-4/model.safetensors", 100);
    const bool all = GENERATE(false, true);
    if (all) {
      fs::remove(folder / "checkpoint-2/state.json");
      check_refused([&] { next.train(); }, {"checkpoint-"});
    } else {
      next.train();
      CHECK(next.seen.size() == 4);
      CHECK_THAT(next.script.warnings.at(0), ContainsSubstring("checkpoint-4"));
    }
  }
  SECTION("no folder to save to") {
    check_refused([] { Attempt{{.save_steps = 1}}.train(); }, {"output_dir"});
  }
}

TEST_CASE("a background write that fails is reported") {
  const support::TempDir folder;
  Attempt attempt{{.output_dir = folder / "run", .save_steps = 2}};
  attempt.setup.on_step_end([&](tt::Context& ctx) {
    if (ctx.state.global_step != 2) return;
    fs::rename(folder / "run", folder / "moved");
    support::write_file(folder / "run", "in the way");
  });
  CHECK_THROWS_AS(attempt.train(), tt::IoError);
}

TEST_CASE("the lock and the signal handlers last until a background write ends, even if the run fails first") {
  const support::TempDir folder;
  const tt::TrainingArguments args{.output_dir = folder.path()};
  const auto is_locked = [&] {
    try {
      tt::Run{args}.lock_output_dir();
      return false;
    } catch (const tt::InputError& error) {
      CHECK_THAT(error.what(), ContainsSubstring("in use by another run"));
      return true;
    }
  };
  const torch::nn::Linear model{2, 2};
  tt::Run run{args};
  tt::Checkpoints checkpoints{run};
  checkpoints.add_model("model", model);
  const tt::StopOnSignal& signals = run.add_callback(tt::StopOnSignal{});
  run.begin();
  {
    HeldWrites held;
    checkpoints.save();
    run.fail(std::make_exception_ptr(Died{}));
    CHECK(is_locked());
    static_cast<void>(std::raise(SIGTERM));
  }
  // Each look waits a moment for the lock. Nothing here waits for the write itself.
  int looks = 0;
  while (looks < 300 && is_locked()) ++looks;
  CHECK(looks < 300);
  CHECK_NOTHROW(tt::detail::checkpoints::verify(folder / "checkpoint-0"));
  checkpoints.finish();
  CHECK(signals.received() == SIGTERM);
}

TEST_CASE("in a loop by hand, an optimizer loads by name, with its rate, however often") {
  const support::TempDir folder;
  const auto train = [&](const char* name, double rate, std::int64_t until, bool reversed) {
    torch::manual_seed(0);
    torch::nn::Linear model{9, 10};
    const Tensor outside = torch::ones({}, torch::requires_grad());
    optim::Adam optimizer{reversed ? std::vector{model->bias, model->weight} : model->parameters(), rate};
    optim::SGD second{std::vector{outside}, 0.1};
    tt::Run run{{.output_dir = folder / name, .save_steps = 2, .resume_from_checkpoint = true}};
    tt::Checkpoints checkpoints{run, model, optimizer};
    checkpoints.add_optimizer("second", second);
    if (checkpoints.resume()) {
      CHECK(optimizer.param_groups()[0].options().get_lr() == 1e-4);
      CHECK(tt::footprint(model, optimizer).total().optimizer_state == 800);
    }
    run.begin();
    while (run.state().global_step < until) {
      run.step_begin();
      optimizer.zero_grad();
      second.zero_grad();
      (outside * model(torch::randn({9})).square().mean()).backward();
      optimizer.step();
      second.step();
      run.step_end();
      if (run.should_save()) checkpoints.save();
    }
    checkpoints.finish();
    run.end();
    return outside * model->weight;
  };
  const Tensor unbroken = train("unbroken", 1e-4, 3, false);
  train("broken", 1e-4, 2, false);
  for (const bool reversed : {false, true, false}) CHECK(torch::equal(train("broken", 1e-2, 3, reversed), unbroken));
}

TEST_CASE("running out of memory is an error of its own, with the step and the figures") {
  Attempt attempt{};
  attempt.change_loss = [](const Tensor& loss, tt::Context& ctx) {
    return ctx.state.global_step == 2 ? torch::empty({std::int64_t{1} << 56}) : loss;
  };
  try {
    attempt.train();
    FAIL("nothing was thrown");
  } catch (const tt::OutOfMemoryError& error) {
    CHECK(error.step == 3);
    CHECK(error.cpu_memory_gib > 0);
    CHECK_THAT(error.what(),
               ContainsSubstring("step 3") && ContainsSubstring("resident") && ContainsSubstring("the limit is"));
    CHECK_THROWS_AS(std::rethrow_if_nested(error), c10::Error);
  }
}

}  // namespace attempts
