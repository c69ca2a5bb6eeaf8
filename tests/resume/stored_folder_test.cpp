// An output folder of torchtally 0.2.0, which every later version must read and resume. Never regenerate it.
// The names of its host and its kernel were replaced, and its absolute path by /runs/stored.

#include "resume/toy.hpp"
#include "support/media.hpp"
#include "support/paths.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/trackers/detail/wandb_entries.hpp"
#include "torchtally/trackers/detail/wandb_log.hpp"
#include "torchtally/trackers/sync.hpp"

namespace resume {
namespace {

/// The program that wrote the folder, in two attempts that were interrupted at steps 3 and 4. Its numbers are small
/// multiples of powers of two, so every CPU gives the same.
///
/// Step 1 has a NaN and is skipped. Each later step adds the learning rate to the weight. The evaluation is best at
/// step 2, so the rate is halved at steps 4 and 7, and the run stops at step 8.
struct StoredProgram {
  using Step = std::function<tt::StepResult(int)>;

  StoredProgram(const fs::path& folder, const tt::ResumeFrom& from)
      : trainer(model, optimizer, batches, step,
                {.output_dir = folder,
                 .max_steps = 10,
                 .logging_steps = 5,
                 .eval_steps = 1,
                 .save_steps = 100,
                 .save_total_limit = 3,
                 .metric_for_best_model = "eval_loss",
                 .resume_from_checkpoint = from,
                 .on_nonfinite = tt::NonFinitePolicy::skip,
                 .logging_first_step = true},
                {.warn = [](const std::string& /*warning*/) {}}) {
    trainer.set_evaluation(std::vector{0}, [this](int, tt::Context& ctx) { return evaluate(ctx); });
    trainer.set_metrics(tt::ClassificationMetrics{{.class_names = {"cat", "dog"}}});
    trainer.on_step_end([](tt::Context& ctx) { ctx.logs.add_mean("count", ctx.state.global_step); });
    trainer.add_callback(tt::Mfu{{.peak_flops = 1e9}});
    trainer.add_callback(tt::CpuMemory{});
    trainer.add_callback(tt::Profile{});
    trainer.add_callback(tt::NanTrace{});
    trainer.add_callback(tt::LayerStats{{.steps = 3}});
    trainer.add_callback(tt::ReduceOnPlateau{{.factor = 0.5, .patience = 1, .cooldown = 1}});
    trainer.add_callback(tt::EarlyStopping{{.patience = 6}});
    trainer.add_callback(tt::ProgressBar{{.stream = screen.get(), .keys = {"count"}}});
    trainer.add_tracker(tt::WandbTracker{{.project = "stored", .entity = "team", .group = "group"}});
  }

  [[nodiscard]] Tensor loss_at(int number) const {
    const Tensor rows = torch::ones({4, 1}, torch::kDouble);
    for (int i = 0; i < 100; ++i) static_cast<void>(rows[0].item<double>());  // Gives the profile a pattern and a wait.
    const Tensor loss = -torch::mm(rows, weight.view({1, 1})).mean();
    if (number == 1) return (loss - 1).sqrt();
    return number == 2 ? loss + early.sum() : loss;
  }

  Tensor evaluate(tt::Context& ctx) const {
    ctx.gather("logits", torch::tensor({-1.0, 1.0, 2.0}));
    ctx.gather("labels", torch::tensor({0, 0, 1}));
    ctx.logs.histogram("values", torch::tensor({0.0, weight.item<double>(), 8.0, std::nan("")}));
    ctx.logs.image("picture", torch::tensor({{1, 2, 3}, {4, 5, 300}}));
    return (weight - 1).abs().sum() + 1;
  }

  std::shared_ptr<std::FILE> screen{std::tmpfile(), [](std::FILE* file) { std::fclose(file); }};
  nn::Module model;
  Tensor weight = model.register_parameter("weight", torch::zeros({1}, torch::kDouble));
  Tensor early = model.register_parameter("early", torch::zeros({1}, torch::kDouble));
  Tensor unused = model.register_parameter("unused", torch::zeros({1}, torch::kDouble));
  optim::SGD optimizer{model.parameters(), 1.0};
  std::vector<int> batches{1, 2, 3, 4, 5, 6, 7, 8, 9, 10};
  Step step = [this](int number) { return tt::StepResult{loss_at(number), {.samples = 4}}; };
  tt::Trainer<nn::Module&, optim::SGD&, std::vector<int>&, Step&> trainer;
  const tt::Ema* average = &trainer.add_callback(tt::Ema{{.decay = 0.5}});
};

struct StoredFolder {
  StoredFolder() { fs::copy(support::source_dir() / "tests/data/release-0.2.0", out, fs::copy_options::recursive); }

  /// The folder's eval records, with their histograms and images.
  [[nodiscard]] std::vector<tt::Record> evaluations() const {
    struct Keeper : tt::Tracker {
      [[nodiscard]] tt::Delivery delivery() const override { return {.local = true}; }
      void write(const tt::Record& record) override {
        if (record.kind == tt::RecordKind::eval) records.push_back(record);
      }
      std::vector<tt::Record> records;
    } keeper;
    tt::sync_run(out, keeper, {.warn = [](const std::string& warning) { FAIL_CHECK(warning); }});
    return keeper.records;
  }

  /// The sums of the evaluations' histograms, which are the weight plus 8.
  [[nodiscard]] Numbers histogram_sums() const {
    Numbers sums;
    std::ranges::transform(evaluations(), std::back_inserter(sums), [](const tt::Record& record) {
      return support::media_at<tt::detail::Histogram>(record.logs, "eval_values").sum;
    });
    return sums;
  }

  [[nodiscard]] Steps evaluations_in_wandb() const {
    Steps steps;
    for (const auto& file : fs::recursive_directory_iterator{out / "wandb"}) {
      if (file.path().extension() != ".wandb") continue;
      CHECK(tt::detail::wandb::for_each_entry(file.path(), [&](std::string_view entry) {
        const auto origin = tt::detail::wandb::origin_of(entry);
        if (origin && origin->kind == tt::RecordKind::eval) steps.push_back(origin->step);
      }));
    }
    return steps;
  }

  TempDir folder;
  fs::path out = folder / "out";
};

TEST_CASE("the folder of 0.2.0 resumes with the states of its callbacks, from either checkpoint") {
  const StoredFolder stored;
  const bool is_from_newest = GENERATE(true, false);
  StoredProgram resumed{stored.out,
                        is_from_newest ? tt::ResumeFrom{true} : tt::ResumeFrom{stored.out / "checkpoint-3"}};
  StoredProgram unbroken{stored.folder / "unbroken", false};
  int steps_done_now = 0;
  resumed.trainer.on_step_end([&](tt::Context& /*ctx*/) { ++steps_done_now; });
  const tt::TrainOutput output = resumed.trainer.train();
  const tt::TrainOutput expected = unbroken.trainer.train();

  CHECK(steps_done_now == (is_from_newest ? 4 : 5));
  CHECK(output.global_step == 8);
  CHECK(resumed.weight.item<double>() == 4.75);
  CHECK(resumed.average->save_tensors().at("weight").item<double>() == 4.359375);
  CHECK(output.best_checkpoint == stored.out / "checkpoint-2");
  for (const char* key : {"count", "total_flops", "nonfinite_origin_step"}) {
    CAPTURE(key);
    CHECK(support::figure(output.metrics, key) == support::figure(expected.metrics, key));
  }
  CHECK(stored.histogram_sums() == Numbers{8, 9, 10, 11, 11.5, 12, 12.5, 12.75});
  if (is_from_newest) CHECK(stored.evaluations_in_wandb() == Steps{1, 2, 3, 4, 5, 6, 7, 8});
}

TEST_CASE("the records of 0.2.0 come back with their histograms and images") {
  const StoredFolder stored;
  CHECK(stored.histogram_sums() == Numbers{8, 9, 10, 11});
  const auto image = support::media_at<tt::detail::Image>(stored.evaluations().at(3).logs, "eval_picture");
  CHECK(image.width == 3);
  CHECK(image.pixels == "\1\2\3\4\5\377");
}

TEST_CASE("the train_output.json of 0.2.0 is read whole") {
  const StoredFolder stored;
  const fs::path file = stored.out / "train_output.json";
  const json read = json(tt::read_train_output(file)).flatten();
  json written = json::parse(support::read_file(file)).flatten();
  // The paths follow the folder to where it lies now.
  written.erase("/output_dir");
  written["/best_checkpoint"] = (stored.out / "checkpoint-2").string();
  written["/last_checkpoint"] = (stored.out / "checkpoint-4").string();
  REQUIRE(written.contains("/profile/operators/0/seconds"));
  for (const auto& [place, value] : written.items()) {
    CAPTURE(place);
    CHECK(read.value(place, json{}) == value);
  }
}

}  // namespace
}  // namespace resume
