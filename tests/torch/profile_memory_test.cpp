// The peak of tensors and its prediction, against a count of what the CPU's allocator hands out.

#include <regex>

#include "support/counting_allocator.hpp"
#include "support/profile_models.hpp"
#include "support/resource_limit.hpp"
#include "support/torch_test.hpp"

namespace profile_memory_tests {
namespace {

namespace tt = torchtally;
namespace models = support::models;
using Catch::Approx;
using Catch::Matchers::ContainsSubstring;
using support::CountingAllocator;
using torch::Tensor;

/// Its batch is [length, samples, width], and it makes a mask and a first state of its own.
struct TimeFirst : models::Model {
  Tensor loss(const models::Batch& batch) override {
    const Tensor x = batch.x.transpose(0, 1);
    const Tensor states = std::get<0>(gru(encoder(x, torch::full({64, 64}, -1e4).triu(1))));
    return torch::mse_loss(states, batch.y);
  }
  [[nodiscard]] models::Batch batch(std::int64_t samples) const override {
    return {torch::randn({samples, 64, 64}), torch::randn({64, samples, 64})};
  }

  torch::nn::TransformerEncoderLayer encoder = register_module(
      "encoder",
      torch::nn::TransformerEncoderLayer(torch::nn::TransformerEncoderLayerOptions(64, 4).dim_feedforward(256)));
  torch::nn::GRU gru = register_module("gru", torch::nn::GRU(64, 64));
};

std::shared_ptr<models::Model> make_model(std::string_view name) {
  if (name == "resnet") return std::make_shared<models::ResNet>();
  if (name == "lstm") return std::make_shared<models::Lstm>();
  if (name == "time first") return std::make_shared<TimeFirst>();
  if (name == "wide")
    return std::make_shared<models::Gpt>(models::GptShape{.layers = 1, .width = 256, .vocabulary = 4096});
  const bool is_plain = name == "gpt";
  return std::make_shared<models::Gpt>(
      models::GptShape{.length = 128, .fused_attention = is_plain, .dropout = is_plain ? 0 : 0.1, .tied = !is_plain});
}

std::unique_ptr<torch::optim::Optimizer> make_optimizer(std::string_view name, const models::Model& model) {
  if (name == "fused") return std::make_unique<tt::AdamW>(model.parameters());
  if (name == "adamw") return std::make_unique<torch::optim::AdamW>(model.parameters());
  return std::make_unique<torch::optim::SGD>(model.parameters(), 0.01);
}

struct Job {
  std::string model;
  std::string optimizer;
  std::int64_t samples;
  std::int64_t accumulation = 1;
  bool bf16 = false;
  bool has_a_profile = true;
  /// Of the bytes of tensors.
  std::int64_t limit = CountingAllocator::unlimited;

  struct Result {
    tt::TrainOutput output;
    double true_peak_gib = 0;
  };

  Result train() const {  // NOLINT(modernize-use-nodiscard): some tests only want it to end well.
    const CountingAllocator allocator{limit};
    const auto net = make_model(model);
    const auto updater = make_optimizer(optimizer, *net);
    std::vector<models::Batch> batches(static_cast<std::size_t>(accumulation));
    for (models::Batch& batch : batches) batch = net->batch(samples);
    models::Step step = [&](const models::Batch& batch) {
      return tt::StepResult{net->loss(batch), {.samples = samples}};
    };
    tt::TrainingArguments args{.max_steps = 2};
    args.gradient_accumulation_steps = accumulation;
    args.bf16 = bf16;
    models::Trainer trainer{*net, *updater, std::move(batches), std::move(step), args};
    if (has_a_profile) trainer.add_callback(tt::Profile{});
    Result result;
    trainer.on_step_end([&](tt::Context&) { result.true_peak_gib = CountingAllocator::peak_gib(); });
    result.output = trainer.train();
    CHECK(CountingAllocator::is_set());
    return result;
  }

  [[nodiscard]] double true_peak_gib(std::int64_t other_samples) const {
    Job plain = *this;
    plain.samples = other_samples;
    plain.has_a_profile = false;
    return plain.train().true_peak_gib;
  }

  [[nodiscard]] std::string error() const {
    try {
      train();
    } catch (const tt::OutOfMemoryError& failure) {
      return failure.what();
    }
    return "it trained";
  }
};

double gib_of(const tt::StepProfile& profile, std::string_view name) {
  const auto found = std::ranges::find(profile.memory_at_peak, name, &tt::StepProfile::Memory::name);
  return found == profile.memory_at_peak.end() ? 0 : found->gib;
}

double weights_gib(const models::Model& model) {
  double bytes = 0;
  for (const Tensor& parameter : model.parameters()) bytes += static_cast<double>(parameter.nbytes());
  return bytes / 0x1p30;
}

std::int64_t advised_in(const std::string& message) {
  INFO(message);
  std::smatch match;
  REQUIRE(std::regex_search(message, match, std::regex{"micro-batch of (\\d+) should fit"}));
  return std::stoll(match[1]);
}

/// A loop of the user's, which books nothing and attaches nothing.
void own_step(tt::Run& run, models::Model& model, torch::optim::Optimizer& optimizer,
              const std::function<models::Batch()>& fetch) {
  run.step_begin();
  const models::Batch batch = fetch();
  const Tensor loss = model.loss(batch);
  loss.backward();
  optimizer.step();
  optimizer.zero_grad();
  run.step_end(loss, {.samples = batch.x.size(0)});
}

}  // namespace

TEST_CASE("the peak of tensors is within 1%, and that at 8 times the batch within 5%") {
  const Job job = GENERATE(Job{"gpt", "adamw", 4}, Job{"gpt", "fused", 2, 3}, Job{"gpt", "fused", 3, 1, true},
                           Job{"unfused and tied", "sgd", 1}, Job{"resnet", "sgd", 1}, Job{"resnet", "adamw", 4, 2},
                           Job{"lstm", "adamw", 4}, Job{"lstm", "sgd", 8}, Job{"time first", "adamw", 4},
                           Job{"wide", "adamw", 2}, Job{"wide", "fused", 2});
  CAPTURE(job.model, job.optimizer, job.samples);
  const tt::TrainOutput output = job.train().output;
  const double peak = support::figure(output.metrics, "tensor_peak_gib");
  const tt::StepProfile& profile = output.profile.value();
  CHECK(peak == Approx(job.true_peak_gib(job.samples)).epsilon(0.01));
  CHECK(profile.tensor_peak_gib(job.samples).value() == Approx(peak).epsilon(0.001));
  CHECK(profile.tensor_peak_gib(8 * job.samples).value() == Approx(job.true_peak_gib(8 * job.samples)).epsilon(0.05));
  double sum = 0;
  for (const auto& each : profile.memory_at_peak) sum += each.gib;
  CHECK(sum == Approx(peak));
}

TEST_CASE("the rows name weights, state and gradients, and the operator and module of the rest") {
  const tt::StepProfile profile = Job{"gpt", "adamw", 4, 2}.train().output.profile.value();
  const double weights = weights_gib(*make_model("gpt"));
  CHECK(gib_of(profile, "weights") == Approx(weights));
  CHECK(gib_of(profile, "gradients") == Approx(weights));
  CHECK(gib_of(profile, "optimizer state") == Approx(2 * weights));
  CHECK(gib_of(profile, "other tensors from before the step") * 0x1p30 == Approx(2 * 2 * 4 * 128 * 8).margin(64));
  CHECK(gib_of(profile, "aten::gelu in blocks.1.mlp.act") * 0x1p30 == 4 * 128 * 512 * 4);
}

TEST_CASE("in your own loop, the state is found, and a data set that batches are cut from does not grow") {
  const bool looks_up = GENERATE(false, true);
  const auto train = [&](std::int64_t samples) {
    const CountingAllocator allocator;
    models::ResNet model;
    torch::optim::Adam optimizer{model.parameters()};
    const models::Batch all = model.batch(256);
    const auto fetch = [&]() -> models::Batch {
      if (!looks_up) return {all.x.slice(0, 0, samples), all.y.slice(0, 0, samples)};
      const Tensor rows = torch::randint(256, {samples});
      return {all.x.index_select(0, rows), all.y.index_select(0, rows)};
    };
    tt::Run run{{}};
    run.add_callback(tt::Profile{model});
    run.begin();
    for (int step = 0; step < 2; ++step) own_step(run, model, optimizer, fetch);
    const double truth = CountingAllocator::peak_gib();
    return Job::Result{run.end(), truth};
  };
  const Job::Result small = train(4);
  const tt::StepProfile& profile = small.output.profile.value();
  CHECK(support::figure(small.output.metrics, "tensor_peak_gib") == Approx(small.true_peak_gib).epsilon(0.01));
  CHECK(gib_of(profile, "optimizer state") == Approx(2 * weights_gib(models::ResNet{})));
  CHECK(profile.tensor_peak_gib(32).value() == Approx(train(32).true_peak_gib).epsilon(0.05));
}

TEST_CASE("a step of too many operators has a profile without memory") {
  tt::Run run{{}};
  run.add_callback(tt::Profile{});
  run.begin();
  run.step_begin();
  const Tensor x = torch::ones({2});
  for (int index = 0; index < 310'000; ++index) x.neg_();
  run.step_end(1.0, {.samples = 2});
  const tt::TrainOutput output = run.end();
  CHECK(output.profile.value().memory_at_peak.empty());
  CHECK_FALSE(output.metrics.number("tensor_peak_gib").has_value());
}

TEST_CASE("a step of too many different shapes has a profile without memory") {
  tt::Run run{{}};
  run.add_callback(tt::Profile{});
  run.begin();
  run.step_begin();
  const Tensor x = torch::ones({1, 1});
  for (int index = 0; index < 51'000; ++index) x.expand({index + 1, 0}).neg();
  run.step_end(1.0, {.samples = 2});
  const tt::TrainOutput output = run.end();
  CHECK_FALSE(output.profile.value().operators.empty());
  CHECK(output.profile.value().memory_at_peak.empty());
}

TEST_CASE("out of memory, the error says what held it, and the batch size that it advises trains") {
  Job job{GENERATE("gpt", "unfused and tied", "resnet", "lstm"), "adamw", 48};
  const double share = GENERATE(0.95, 0.5);
  CAPTURE(job.model, share);
  job.limit = static_cast<std::int64_t>(share * job.true_peak_gib(job.samples) * 0x1p30);
  const std::string error = job.error();
  CHECK_THAT(error, ContainsSubstring("When aten::") && ContainsSubstring("tensors held") &&
                        ContainsSubstring("in place of 48") && ContainsSubstring("gradient_accumulation_steps"));
  job.samples = advised_in(error);
  CHECK(job.samples >= 2);
  CHECK(job.error() == "it trained");
}

TEST_CASE("under ulimit, the batch size that is advised trains") {
  Job job{GENERATE("gpt", "resnet"), "adamw", 2};
  job.train();  // Threads and libraries take their address space once.
  const support::ResourceLimit limit{RLIMIT_DATA, std::int64_t{300} << 20U};
  job.samples = 1024;
  job.samples = advised_in(job.error());
  CHECK(job.samples >= 8);
  CHECK(job.error() == "it trained");
}

TEST_CASE("the error says when no batch is small enough, and without a Profile that one would tell more") {
  Job job{"wide", "adamw", 4};
  job.limit = static_cast<std::int64_t>(2.5 * weights_gib(*make_model("wide")) * 0x1p30);
  CHECK_THAT(job.error(),
             ContainsSubstring("Even a micro-batch of 1 will not fit") && !ContainsSubstring("would tell"));
  job.has_a_profile = false;
  CHECK_THAT(job.error(), ContainsSubstring("tt::Profile would tell") && !ContainsSubstring("tensors held"));
}

TEST_CASE("in your own loop, running out of memory gives a warning, also in a step that is not recorded") {
  const int good_steps = GENERATE(0, 3);  // Step 4 is never recorded.
  const CountingAllocator allocator{std::int64_t{40} << 20U};
  models::Gpt model;
  torch::optim::AdamW optimizer{model.parameters()};
  tt::Run run{{}};
  run.add_callback(tt::Profile{model, {.budget = 1e-9}});
  run.begin();
  for (int step = 0; step < good_steps; ++step) own_step(run, model, optimizer, [&] { return model.batch(4); });
  try {
    own_step(run, model, optimizer, [&] { return model.batch(64); });
  } catch (const c10::Error&) {
    run.fail(std::current_exception());
  }
  CHECK(CountingAllocator::is_set());
  const std::vector<std::string> warnings = run.output().warnings;
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0],
             ContainsSubstring(fmt::format("[Profile] out of memory at step {}.", good_steps + 1)) &&
                 ContainsSubstring(good_steps == 0 ? "should fit in place of 64" : "had room for 4 samples") &&
                 ContainsSubstring(" in blocks.0."));
}

}  // namespace profile_memory_tests
