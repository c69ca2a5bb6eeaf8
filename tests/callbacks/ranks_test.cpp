// A Run on several ranks: the whole job's figures, and one decision.

#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/refusal.hpp"
#include "support/scripted_run.hpp"
#include "support/thread_group.hpp"
#include "torchtally/callbacks/gpu_memory.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/groups/detail/backends.hpp"

namespace rank_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using support::records_of;

struct Rank {
  Rank(const std::shared_ptr<support::ThreadGroup>& own_group, const tt::TrainingArguments& args)
      : group(own_group), number(own_group->rank()), run(args, environment()) {}

  struct Gpu : tt::Device {
    std::int64_t bytes = 0;
    std::optional<tt::DeviceMemory> memory() override { return {{bytes, bytes, bytes}}; }
  };

  tt::Environment environment() {
    tt::Environment result = script.environment(gpu);
    result.group = group;
    return result;
  }
  void step(double seconds, double loss, const tt::Counts& counts = {}) { script.step(run, seconds, loss, counts); }

  std::shared_ptr<support::ThreadGroup> group;
  int number;
  std::shared_ptr<Gpu> gpu = std::make_shared<Gpu>();
  support::Script script{};
  tt::Run run;
};

template <class Work>
auto on_ranks(int size, const tt::TrainingArguments& args, const Work& work) {
  return support::on_ranks(size, [&](const auto& group) {
    Rank rank{group, args};
    return work(rank);
  });
}

TEST_CASE("tokens, FLOPs and the loss are those of all ranks, and memory the worst one's") {
  const auto outputs = on_ranks(2, {.logging_steps = GENERATE(1, 2, 100)}, [](Rank& rank) {
    rank.run.add_callback(tt::Mfu{{.flops_per_token = 1, .peak_flops = 100}});
    rank.run.add_callback(tt::GpuMemory{});
    rank.gpu->bytes = std::int64_t{1 + rank.number} << 30;
    rank.run.begin();
    for (int step = 0; step < 4; ++step) {
      rank.run.logs().add_mean("accuracy", rank.number, 1 + 2 * rank.number);
      if (rank.number == 1) rank.run.logs().add_sum("only_here", 1);
      rank.step(
          2, rank.number == 0 ? 4 : 1,
          {.tokens = rank.number == 0 ? 100 : 60, .tokens_with_padding = 100, .loss_tokens = rank.number == 0 ? 1 : 9});
    }
    return rank.run.end();
  });
  const tt::Logs last = records_of(outputs[0]).back().logs;
  CHECK(figure(last, "tokens_per_second") == 80);
  CHECK(figure(last, "tokens_per_second_per_device") == 40);
  CHECK(figure(last, "num_input_tokens_seen") == 640);
  CHECK(figure(last, "padding_fraction") == 0.2);
  CHECK(figure(last, "loss") == Approx(1.3));
  CHECK(figure(last, "accuracy") == 0.75);
  CHECK(last.contains("only_here"));
  CHECK(figure(last, "mfu") == 0.5);
  CHECK(figure(last, "gpu_memory_peak_gib") == 2);
  CHECK(figure(outputs[0].metrics, "total_flops") == 800);
  CHECK(figure(outputs[0].metrics, "device_count") == 2);
  CHECK(figure(outputs[0].metrics, "gpu_memory_peak_gib") == 2);
  CHECK(nlohmann::json(outputs[0]) == nlohmann::json(outputs[1]));
}

TEST_CASE("a step is not finite if it is on any rank, and empty only if it is on all") {
  const auto outputs = on_ranks(3, {.logging_steps = GENERATE(1, 100)}, [](Rank& rank) {
    rank.run.begin();
    rank.step(1, rank.number == 0 ? 1 : NAN, {.samples = 1});
    rank.step(1, rank.number == 1 ? INFINITY : 1, {.samples = 1});
    rank.step(1, rank.number == 2 ? 1 : NAN, {.samples = rank.number == 2 ? 1 : 0});
    rank.step(1, NAN, {.samples = 0});
    return rank.run.end();
  });
  CHECK(figure(outputs[0].metrics, "nonfinite_steps") == 2);
  CHECK(figure(outputs[0].metrics, "empty_steps") == 1);
  CHECK(std::isnan(outputs[0].training_loss.value()));
}

TEST_CASE("MFU is absent on every rank if one cannot count") {
  const auto outputs = on_ranks(2, {}, [](Rank& rank) {
    if (rank.number == 0) rank.run.add_callback(tt::Mfu{{.flops_per_sample = 1, .peak_flops = 100}});
    rank.run.begin();
    for (int step = 0; step < 3; ++step) rank.step(1, 1, {.samples = 1});
    return rank.run.end();
  });
  CHECK_FALSE(outputs[0].metrics.contains("total_flops"));
  CHECK_THAT(outputs[0].warnings.at(0), ContainsSubstring("another rank"));
}

TEST_CASE("what one rank asks for, all do at that step") {
  const int hook = GENERATE(0, 1, 2);
  const auto results = on_ranks(2, {.max_steps = 10, .logging_steps = 1, .eval_steps = 1}, [&](Rank& rank) {
    const auto ask = [&](tt::Context& ctx) {
      const double accuracy = ctx.state.global_step < 5 ? 0.5 : rank.number == 1 ? 0.91 : 0.88;
      if (accuracy > 0.9) ctx.control = {.should_stop = true, .should_save = true, .stop_reason = "good enough"};
    };
    hook == 0 ? rank.run.on_step_end(ask) : hook == 1 ? rank.run.on_log(ask) : rank.run.on_evaluate(ask);
    rank.run.begin();
    std::vector<std::int64_t> saves;
    while (!rank.run.should_stop()) {
      rank.step(1, 1);
      if (rank.run.should_evaluate()) rank.run.log_evaluation({});
      if (rank.run.should_save()) saves.push_back(rank.run.state().global_step);
    }
    return std::pair{rank.run.end(), saves};
  });
  for (const auto& [output, saves] : results) {
    CHECK(output.global_step == 5);
    CHECK(output.stop_reason == "good enough");
    CHECK(saves == std::vector<std::int64_t>{5});
    CHECK(records_of(output).size() == 5);
  }
}

TEST_CASE("a step costs one collective and a record one more, and only the first rank tracks") {
  const auto results = on_ranks(2, {.logging_steps = 10}, [](Rank& rank) {
    const auto tracker = std::make_shared<support::KeepingTracker>();
    rank.run.add_tracker(tracker);
    rank.run.add_callback(tt::GpuMemory{});
    rank.run.add_callback(tt::Mfu{{.flops_per_sample = 1, .peak_flops = 100}});
    rank.run.begin();
    rank.group->collectives = 0;
    for (int step = 0; step < 100; ++step) rank.step(1, 1, {.samples = 1});
    const int collectives = rank.group->collectives;
    rank.run.end();
    return std::pair{collectives, std::ssize(tracker->records)};
  });
  CHECK(results[0] == std::pair<int, std::ptrdiff_t>{110, 11});
  CHECK(results[1].second == 0);
}

TEST_CASE("the rank that the others wait for is named") {
  const auto outputs = on_ranks(3, {.logging_steps = 5}, [](Rank& rank) {
    rank.run.begin();
    for (int step = 0; step < 10; ++step) {
      rank.run.step_begin();
      rank.script.now += rank.number == 1 ? 3 : 2;
      {
        const tt::TimeScope waiting = rank.run.time(tt::StepPart::communication);
        rank.script.now += rank.number == 1 ? 0 : 1;
      }
      rank.run.step_end();
    }
    return rank.run.end();
  });
  const tt::Logs window = records_of(outputs[0]).back().logs;
  CHECK(figure(window, "straggler_rank") == 1);
  CHECK(figure(window, "straggler_score") == 1.5);
  CHECK(figure(window, "rank_wait_time") == Approx(10.0 / 3));
  CHECK(figure(outputs[2].metrics, "rank_wait_time") == Approx(20.0 / 3));
}

TEST_CASE("an open window survives a change in the number of ranks") {
  const nlohmann::json states = on_ranks(2, {}, [](Rank& rank) {
    rank.run.begin();
    rank.run.logs().add_sum("sum", 1 + rank.number);
    rank.step(1, 2 + 2 * rank.number, {.samples = 1, .tokens = 10});
    nlohmann::json state = rank.run.save_state();
    rank.run.end();
    return state;
  });
  const int size = GENERATE(1, 2, 3);
  const auto outputs = on_ranks(size, {}, [&](Rank& rank) {
    rank.run.load_state(states);
    rank.run.begin();
    rank.step(1, 5, {.samples = 1, .tokens = 10});
    return rank.run.end();
  });
  const tt::Logs window = records_of(outputs[0]).at(0).logs;
  CHECK(figure(window, "loss") == Approx(4));
  CHECK(figure(window, "sum") == 3);
  CHECK(figure(window, "num_input_tokens_seen") == 20 + 10 * size);
}

TEST_CASE("a rank that fails, or has other arguments, ends the others with an error") {
  const bool differs = GENERATE(false, true);
  const auto errors = support::on_ranks(2, [&](const auto& group) {
    Rank rank{group, {.logging_steps = differs ? 1 + group->rank() : 1}};
    rank.run.on_step_end([&](tt::Context&) {
      if (rank.number == 1) throw std::runtime_error{"out of luck"};
    });
    try {
      rank.run.begin();
      rank.step(1, 1);
    } catch (const std::exception& error) {
      return std::string{error.what()};
    }
    return std::string{};
  });
  for (const std::string& error : errors)
    CHECK_THAT(error, ContainsSubstring(differs ? "logging_steps" : "out of luck"));
}

TEST_CASE("an evaluation's sums are combined once, even if the loop has looked at them") {
  const auto outputs = on_ranks(3, {}, [](Rank& rank) {
    rank.run.begin();
    tt::Logs logs;
    logs.add_sum("correct", 2);
    rank.run.combine(logs);
    logs["seen"] = logs.number("correct");
    rank.run.log_evaluation(logs);
    return rank.run.end();
  });
  for (const char* key : {"seen", "correct"}) CHECK(figure(outputs[0].log_history.at(0).logs, key) == 6);
}

TEST_CASE("a message of any length is gathered") {
  const auto all = support::on_ranks(2, [](const auto& group) {
    return tt::detail::Gatherer{*group}.texts(std::string(group->rank() == 0 ? 0 : 5000, 'x'));
  });
  CHECK(all[0] == std::vector<std::string>{"", std::string(5000, 'x')});
}

TEST_CASE("the launcher's variables give the rank, and the engine follows from what is linked") {
  using Variables = std::vector<std::pair<const char*, const char*>>;
  const auto launch_with = [](const Variables& variables) {
    for (const auto& [name, value] : variables) setenv(name, value, 1);
    const std::shared_ptr<void> undo{nullptr, [&](void*) {
                                       for (const auto& variable : variables) unsetenv(variable.first);
                                     }};
    return tt::detail::Launch::from_environment();
  };
  CHECK(launch_with({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}, {"WORLD_SIZE", "8"}}).size == 1);
  const auto slurm = launch_with({{"SLURM_STEP_NUM_TASKS", "8"}, {"SLURM_PROCID", "5"}, {"SLURM_LOCALID", "1"}});
  CHECK(std::tuple{slurm.rank, slurm.size, slurm.local_rank} == std::tuple{5, 8, 1});
  const auto nested =
      launch_with({{"SLURM_STEP_NUM_TASKS", "2"}, {"TORCHELASTIC_RUN_ID", "x"}, {"RANK", "9"}, {"WORLD_SIZE", "16"}});
  CHECK(std::pair{nested.rank, nested.size} == std::pair{9, 16});
  support::check_refused([&] { launch_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}); }, {"RANK", "0 to 1", "'2'"});

  using Made = std::shared_ptr<tt::Group>;
  const tt::detail::Backends mpi{.mpi = [](double) { return Made{}; }};
  const tt::detail::Backends both{.mpi = mpi.mpi, .gloo = [](const tt::detail::Launch&, double) { return Made{}; }};
  CHECK(tt::detail::choose_backends(slurm, both, false, false).mpi);
  CHECK(tt::detail::choose_backends(slurm, both, false, true).gloo);
  support::check_refused([&] { tt::detail::choose_backends(nested, mpi, false, true); },
                         {"rank 9 of 16", "torchtally::gloo"});
  support::check_refused([&] { tt::detail::choose_backends(slurm, {}, true, false); },
                         {"torchtally::mpi", "MASTER_ADDR", "nccl"});
}

}  // namespace
}  // namespace rank_tests
