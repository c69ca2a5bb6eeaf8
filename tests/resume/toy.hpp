#pragma once

// A training whose weight counts its steps: each step adds the learning rate.

#include <functional>
#include <map>

#include "support/files.hpp"
#include "support/logged_steps.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace resume {

namespace tt = torchtally;
namespace nn = torch::nn;
namespace optim = torch::optim;
namespace fs = std::filesystem;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using support::check_refused;
using support::Steps;
using support::TempDir;
using torch::Tensor;
using Strings = std::vector<std::string>;
using Numbers = std::vector<double>;

struct Died : std::exception {};

/// Made afresh for each attempt, as in a new process.
struct Toy {
  using Step = std::function<Tensor(int)>;

  explicit Toy(const tt::TrainingArguments& args, double rate = 1)
      : optimizer(std::vector{weight}, rate),
        trainer(model, optimizer, batches, step, args,
                {.warn = [this](const auto& text) { warnings.push_back(text); }}) {
    trainer.set_evaluation(batches, [this](int) { return -weight.sum(); });
  }

  void die_after(std::int64_t last) {
    trainer.on_step_begin([last](tt::Context& ctx) {
      if (ctx.state.global_step == last) throw Died{};
    });
  }
  void interrupt_at(std::int64_t last) {
    trainer.on_step_end([last](tt::Context& ctx) {
      if (ctx.state.global_step == last) ctx.control.should_stop = ctx.control.should_save = ctx.control.killed = true;
    });
  }
  [[nodiscard]] double value() const { return weight.item<double>(); }

  nn::Module model;
  Tensor weight = model.register_parameter("weight", torch::zeros({1}, torch::kDouble));
  optim::SGD optimizer;
  std::vector<int> batches{0, 1, 2, 3};
  Step step = [this](int) { return -weight.sum(); };
  Strings warnings;
  tt::Trainer<nn::Module&, optim::SGD&, std::vector<int>&, Step&> trainer;
};

inline Numbers series(const tt::TrainOutput& output, const char* key) {
  Numbers values;
  for (const tt::Record& record : support::records_of(output)) values.push_back(support::figure(record.logs, key));
  return values;
}

inline Steps checkpoints_in(const fs::path& folder) {
  Steps steps;
  for (const auto& entry : fs::directory_iterator{folder}) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with("checkpoint-") && name.find('.') == std::string::npos)
      steps.push_back(std::stoi(name.substr(11)));
  }
  std::ranges::sort(steps);
  return steps;
}

/// Every file and folder below, with each file's bytes.
inline std::map<fs::path, std::string> everything_in(const fs::path& folder) {
  std::map<fs::path, std::string> all;
  for (const auto& entry : fs::recursive_directory_iterator{folder}) {
    all[entry.path()] = entry.is_directory() ? "" : support::read_file(entry.path());
  }
  return all;
}

inline void check_one_warning(const Strings& warnings, const std::string& part) {
  CAPTURE(warnings);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(part));
}

/// Calls `prepare` on a new toy for each of two attempts. The first ends at step 2, and `check` gets the second.
template <class State>
void across_a_resume(const std::function<void(Toy&, State&)>& prepare, const std::function<void(Toy&, State&)>& check) {
  const TempDir folder;
  for (const std::int64_t steps : {2, 4}) {
    State state{};
    Toy toy{{.output_dir = folder.path(), .max_steps = steps, .save_steps = 2, .resume_from_checkpoint = true}};
    prepare(toy, state);
    toy.trainer.train();
    CHECK(toy.warnings == Strings{});
    if (steps == 4) check(toy, state);
  }
}

inline void after_step(Toy& toy, std::int64_t step, const std::function<void()>& action) {
  toy.trainer.on_step_end([=](tt::Context& ctx) {
    if (ctx.state.global_step == step) action();
  });
}

}  // namespace resume
