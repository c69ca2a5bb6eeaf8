#include "support/thread_group.hpp"
#include "torch/attempt.hpp"
#include "torchtally/callbacks/time_budget.hpp"
#include "torchtally/torch/prefetch.hpp"

namespace loader_length_tests {
namespace {

using namespace attempts;
namespace data = torch::data;
namespace samplers = data::samplers;
constexpr auto linear = tt::SchedulerType::linear;

/// A class that is derived from a known sampler may deal otherwise, as this one does.
struct InOnes : samplers::SequentialSampler {
  using SequentialSampler::SequentialSampler;
  std::optional<Indices> next(std::size_t /*batch_size*/) override { return SequentialSampler::next(1); }
};

template <class Range>
std::optional<std::int64_t> length_of(Range& range) {
  const auto shape = tt::detail::LoaderShapes::of(range);
  return shape ? std::optional{shape->batches_after(0)} : std::nullopt;
}

template <class Sampler>
void check_length(const Sampler& sampler) {
  for (const std::size_t batch_size : {1U, 3U, 7U, 20U}) {
    for (const bool drops : {false, true}) {
      CAPTURE(batch_size, drops);
      const auto options = data::DataLoaderOptions{batch_size}.drop_last(drops).workers(batch_size == 3 ? 2 : 0);
      const auto loader = data::make_data_loader(EightSamples{}, sampler, options);
      const std::optional<std::int64_t> said = length_of(*loader);
      std::int64_t given = 0;
      for ([[maybe_unused]] const Indices& batch : *loader) ++given;
      CHECK(said == given);
    }
  }
}

/// One weight, whose rate falls to 0 at the last step.
template <class Batches>
tt::TrainOutput run_to_zero(Batches&& batches, tt::TrainingArguments args,
                            const std::shared_ptr<tt::Group>& group = nullptr) {
  torch::nn::Module model;
  const Tensor weight = model.register_parameter("weight", torch::ones({}));
  args.lr_scheduler_type = linear;
  args.logging_steps = 1;
  return tt::Trainer{model,   optim::SGD{model.parameters(), 1},
                     batches, [&](const Indices&) { return weight * 1; },
                     args,    {.group = group, .warn = [](const std::string&) {}}}
      .train();
}

auto seeded(std::size_t size, std::size_t batch_size, const tt::Group& group = tt::Group{}) {
  return data::make_data_loader(EightSamples{}, tt::SeededSampler{size, 1, group}, batch_size);
}

/// The steps that the schedule was planned for, by the rate of the last step.
double planned_steps(const tt::TrainOutput& output) {
  return static_cast<double>(output.global_step - 1) / (1 - figure(records_of(output).back().logs, "learning_rate"));
}

TEST_CASE("a loader's length is the number of batches that it gives, with any of the known samplers") {
  check_length(samplers::RandomSampler{7});
  check_length(samplers::SequentialSampler{6});
  check_length(samplers::DistributedRandomSampler{8, 3, 2});
  check_length(samplers::DistributedSequentialSampler{8, 3, 1, /*allow_duplicates=*/false});
  support::ThreadGroup::Meeting meeting;
  for (const int rank : {0, 2}) check_length(tt::SeededSampler{8, 1, support::ThreadGroup{meeting, rank, 3}});

  using Copy = data::transforms::BatchLambda<Indices>;
  tt::Prefetch mapped{data::make_data_loader(EightSamples{}.map(Copy{[](Indices batch) { return batch; }}), 3)};
  CHECK(length_of(mapped) == 3);
}

TEST_CASE("a loader's length is unknown where it cannot be told for sure") {
  CHECK_FALSE(length_of(*data::make_data_loader(EightSamples{}, InOnes{8}, 2)));
  tt::SeededSampler further{8, 1};
  further.seek(0, 2);
  check_refused([&] { run_to_zero(data::make_data_loader(EightSamples{}, further, 2), {}); }, {"max_steps"});
}

TEST_CASE("with a loader, a decay needs no max_steps, and epochs have fractions") {
  const tt::TrainOutput output =
      run_to_zero(tt::Prefetch{seeded(8, 1)}, {.num_train_epochs = 1.5, .gradient_accumulation_steps = 2});
  CHECK(output.global_step == 6);
  CHECK(planned_steps(output) == Approx(6));
  CHECK(figure(records_of(output).at(0).logs, "epoch") == 0.25);
  CHECK(output.warnings.empty());
}

TEST_CASE("a hook may replace the loader, even an empty one, and a decay that then misses its end is told of") {
  const auto train = [](std::size_t first_size, tt::SchedulerType type, double seconds) {
    support::Script script;
    torch::nn::Module model;
    const Tensor weight = model.register_parameter("weight", torch::ones({}));
    auto loader = seeded(first_size, 1);
    const auto step = [&](const Indices&) {
      script.now += 1;
      return weight * 1;
    };
    tt::Trainer trainer{model,
                        optim::SGD{model.parameters(), 1},
                        loader,
                        step,
                        {.num_train_epochs = 2, .lr_scheduler_type = type},
                        script.environment()};
    trainer.on_epoch_begin([&](tt::Context&) { loader = seeded(8, 1); });
    trainer.add_callback(tt::TimeBudget{{.seconds = seconds, .margin = 0}});
    return trainer.train();
  };
  CHECK(train(0, tt::SchedulerType::constant, 100).global_step == 16);
  CHECK(train(2, tt::SchedulerType::constant, 10).stop_reason == "time budget");
  CHECK_THAT(train(2, linear, 100).warnings.at(0), ContainsSubstring("2 batches an epoch, but the data gave 8"));
}

TEST_CASE("a resume on fewer ranks with a larger batch gives no sample twice") {
  const support::TempDir folder;
  const auto train_on = [&](int ranks, std::size_t batch_size, const tt::TrainingArguments& args) {
    return support::on_ranks(ranks, [&](const auto& group) {
      const samplers::DistributedSequentialSampler sampler(
          14, static_cast<std::size_t>(ranks), static_cast<std::size_t>(group->rank()), /*allow_duplicates=*/false);
      const auto options = data::DataLoaderOptions{batch_size}.drop_last(true);
      return run_to_zero(data::make_data_loader(EightSamples{}, sampler, options), args, group);
    });
  };
  train_on(3, 1, {.output_dir = folder / "first", .save_steps = 3});
  // Nine samples were used, and one whole batch is left.
  CHECK(train_on(1, 3, {.resume_from_checkpoint = folder / "first/checkpoint-3"}).front().global_step == 4);
}

TEST_CASE("steps_per_epoch and max_steps plan a loader's schedule as they did") {
  CHECK(planned_steps(run_to_zero(seeded(8, 2), {.steps_per_epoch = 10})) == Approx(10));
  CHECK(planned_steps(run_to_zero(seeded(8, 2), {.max_steps = 7})) == Approx(7));
}

TEST_CASE("a loader's decay resumes exactly, also from a checkpoint that does not know its length") {
  const Attempt plan{{.num_train_epochs = 2, .lr_scheduler_type = linear, .logging_steps = 1, .save_steps = 1}};
  check_resumes(plan, {2, 4, 5}, [](Attempt& attempt) { attempt.train(data::make_data_loader(EightSamples{}, 2)); });

  // Earlier releases stored a loader's length as unknown, and refused any other.
  const support::TempDir folder;
  const tt::TrainOutput output = run_to_zero(seeded(8, 2), {.output_dir = folder.path(), .save_steps = 4});
  const auto state = nlohmann::json::parse(support::read_file(folder / "checkpoint-4/state.json"));
  CHECK_THAT(state.dump(), ContainsSubstring(R"("length":-1)"));
}

TEST_CASE("a loader that resumes with another batch size or other ranks still ends its decay at its last step") {
  const auto [batch_size, ranks, steps_left] =
      GENERATE(table<std::size_t, int, std::int64_t>({{1, 1, 8 + 14}, {4, 1, 2 + 4}, {2, 3, 2 + 3}, {1, 2, 4 + 7}}));
  const support::TempDir folder;
  run_to_zero(seeded(14, 2), {.output_dir = folder / "first", .num_train_epochs = 2, .save_steps = 3});
  const auto outputs = support::on_ranks(ranks, [&, size = batch_size](const auto& group) {
    return run_to_zero(seeded(14, size, *group),
                       {.num_train_epochs = 2, .resume_from_checkpoint = folder / "first/checkpoint-3"}, group);
  });
  CHECK(outputs[0].global_step == 3 + steps_left);
  CHECK(planned_steps(outputs[0]) == Approx(static_cast<double>(3 + steps_left)));
  CHECK(figure(outputs[0].metrics, "empty_steps") == 0);
}

}  // namespace
}  // namespace loader_length_tests
