// A collective with a lost rank blocks the GPU for good. A run that waits for its timeout gives another message, or
// outlasts the test.

#include <catch2/matchers/catch_matchers_exception.hpp>
#include <csignal>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include "cuda/two_ranks.hpp"
#include "torchtally/torch/c10d_group.hpp"

namespace {

struct LossOfAPeer {
  support::TempDir folder;
  torchtally::TrainingArguments args{.output_dir = folder / "run", .max_steps = 50};

  std::function<void(const torchtally::Job&)> healthy_rank() const {
    return [this](const torchtally::Job& job) { support::train_on(job, args); };
  }

  /// NCCL's collectives block from the fourth step on. `then` runs at the end of that step.
  template <class Error = torchtally::PeerLostError>
  void check_failure(
      const torchtally::Job& job, null_cuda::Peers peers, const std::string& words,
      const std::function<void(torchtally::Context&)>& then = [](torchtally::Context&) {}) const {
    torchtally::RunSetup hooks;
    hooks.on_step_end([&](torchtally::Context& ctx) {
      if (ctx.state.global_step == 3) null_cuda::set({.gpus = 2, .peers = peers});
      if (ctx.state.global_step == 4) then(ctx);
    });
    CHECK_THROWS_MATCHES(support::train_on(job, args, hooks), Error,
                         Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(words)));
    CHECK(null_cuda::counts().communicator_aborts == 1);
    const auto output = nlohmann::json::parse(support::read_file(folder / "run/train_output.json"));
    CHECK(output.at("status") == "failed");
    CHECK(!exists(folder / "run/checkpoint-4"));
  }
};

/// The other rank holds what this one does, until its connection closes.
struct TwinOnTheHost final : torchtally::Group {
  [[nodiscard]] int size() const override { return 2; }
  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    if (is_closed) throw torchtally::PeerLostError{"the connection has closed"};
    std::ranges::copy(own, std::ranges::copy(own, all.begin()).out);
  }
  bool is_closed = false;
};

/// With c10d's watchdog, as a user would make it.
torchtally::Job job_with_own_backend(std::shared_ptr<torchtally::Group> host, std::chrono::seconds timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  const auto backend =
      c10::make_intrusive<c10d::ProcessGroupNCCL>(c10::make_intrusive<c10d::HashStore>(), 0, 2, options);
  const torch::Device gpu{torch::kCUDA, 0};
  return {std::make_shared<torchtally::C10dGroup>(backend, gpu, std::move(host)), gpu};
}

}  // namespace

TEST_CASE_METHOD(LossOfAPeer, "a rank that is killed is missed before the timeout") {
  support::TwoRanks ranks{healthy_rank(), /*timeout=*/16};
  check_failure(ranks.job, null_cuda::Peers::silent, "rank 1 has given no sign of life",
                [&](torchtally::Context&) { ranks.other->send(SIGKILL); });
}

TEST_CASE_METHOD(LossOfAPeer, "a rank that fails tells the others why") {
  support::TwoRanks ranks{[this](const torchtally::Job& job) {
    torchtally::RunSetup hooks;
    hooks.on_step_begin([](torchtally::Context& ctx) {
      if (ctx.state.global_step == 3) throw std::runtime_error{"a bad batch"};
    });
    support::train_on(job, args, hooks);
  }};
  check_failure(ranks.job, null_cuda::Peers::silent, "rank 1 has failed: a bad batch");
}

TEST_CASE_METHOD(LossOfAPeer, "an error of NCCL's frees a hook that waits for the GPU") {
  support::TwoRanks ranks{healthy_rank()};
  check_failure(ranks.job, null_cuda::Peers::disconnected, "NCCL",
                [](torchtally::Context& ctx) { ctx.device.synchronize(); });
  CHECK(ranks.other->wait() == 1);
}

TEST_CASE_METHOD(LossOfAPeer, "the weights that an aborted collective leaves are never saved") {
  support::TwoRanks ranks{healthy_rank(), /*timeout=*/6};
  check_failure(ranks.job, null_cuda::Peers::silent, "cannot reach the others",
                [](torchtally::Context& ctx) { ctx.control.should_save = true; });
}

TEST_CASE_METHOD(LossOfAPeer, "a rank's own error is reported though its GPU stands in a collective") {
  const torchtally::Job job = job_with_own_backend(std::make_shared<TwinOnTheHost>(), std::chrono::seconds{1000});
  check_failure<std::domain_error>(job, null_cuda::Peers::silent, "my own",
                                   [](torchtally::Context&) { throw std::domain_error{"my own"}; });
}

TEST_CASE_METHOD(LossOfAPeer, "a loss that the host's group finds aborts NCCL") {
  const auto host = std::make_shared<TwinOnTheHost>();
  check_failure(job_with_own_backend(host, std::chrono::seconds{1000}), null_cuda::Peers::silent,
                "the connection has closed", [&](torchtally::Context&) { host->is_closed = true; });
}

TEST_CASE_METHOD(LossOfAPeer, "a backend with no host times out before c10d's watchdog ends the process") {
  check_failure(job_with_own_backend(nullptr, std::chrono::seconds{3}), null_cuda::Peers::silent,
                "a collective did not end within 3 s");
}
