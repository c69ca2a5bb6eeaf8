// NCCL with neither MPI nor Gloo beside it, where the store carries what the ranks agree on.

#include <future>

#include "cuda/two_ranks.hpp"
#include "torchtally/torch/detail/ranks/nccl_versions.hpp"
#include "torchtally/torch/detail/ranks/store_group.hpp"

namespace {

void check_quiet_steps_of_two_ranks(const torchtally::TrainingArguments& args) {
  support::TwoRanks ranks{[&](const torchtally::Job& job) {
    support::train_on(job, args);
    if (null_cuda::counts().contexts != std::set{1}) throw std::logic_error{"rank 1 has used another GPU"};
  }};
  null_cuda::Counts quiet;
  torchtally::RunSetup hooks;
  hooks.on_step_begin([&](torchtally::Context& ctx) {
    if (ctx.state.global_step == 2) null_cuda::reset();
    if (ctx.state.global_step == 12) quiet = null_cuda::counts();
  });
  const torchtally::TrainOutput output = support::train_on(ranks.job, args, hooks);
  CHECK(quiet.waits.total() == 0);
  CHECK(quiet.collectives == 10);
  CHECK(output.num_input_tokens_seen == 13 * (1 + 2));
  CHECK(ranks.other->wait() == 0);
  ranks.job = {};
  CHECK(null_cuda::counts().communicator_aborts == 0);
}

}  // namespace

TEST_CASE("under NCCL alone a quiet step does not wait") { check_quiet_steps_of_two_ranks({.max_steps = 13}); }

TEST_CASE("under NCCL alone a quiet step does not wait in fp16 or to ask who has a batch") {
  torchtally::TrainingArguments args{.max_steps = 13};
  args.fp16 = true;
  args.steps_per_epoch = 20;
  check_quiet_steps_of_two_ranks(args);
}

TEST_CASE("under NCCL alone all ranks save and stop at the step at which one asks") {
  const support::TempDir folder;
  torchtally::TrainingArguments args{.output_dir = folder / "run", .max_steps = 20};
  args.resume_from_checkpoint = true;
  support::TwoRanks ranks{[&](const torchtally::Job& job) {
    torchtally::RunSetup hooks;
    hooks.on_step_end([](torchtally::Context& ctx) {
      if (ctx.state.global_step == 3) ctx.control.should_save = true;
      if (ctx.state.global_step == 6) ctx.control.should_stop = true;
    });
    if (support::train_on(job, args, hooks).global_step != 6) throw std::logic_error{"rank 1 went on"};
    support::train_on(job, args);
  }};
  CHECK(support::train_on(ranks.job, args).global_step == 6);
  CHECK(exists(folder / "run/checkpoint-3"));

  const torchtally::TrainOutput resumed = support::train_on(ranks.job, args);
  CHECK(resumed.global_step == 20);
  CHECK(resumed.num_input_tokens_seen == 20 * (1 + 2));
  CHECK(ranks.other->wait() == 0);
}

TEST_CASE("finetune runs on two GPUs with the first rank as the store's server") {
  const support::TempDir folder;
  const std::string port = std::to_string(support::store_on_a_free_port()->getPort());
  const auto run_rank = [&](const std::string& rank) {
    return support::run_on_null_cuda(
        {support::build_dir() / "bin/finetune", "--config",
         support::source_dir() / "examples/finetune/demo/config.json", "--output-dir", folder / "run", "--set",
         "max_steps=3"},
        {.gpus = 2},
        {"RANK=" + rank, "LOCAL_RANK=" + rank, "WORLD_SIZE=2", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=" + port});
  };
  auto pending = std::async(std::launch::async, run_rank, "1");
  const support::ProgramOnNullCuda first = run_rank("0");
  const support::ProgramOnNullCuda second = pending.get();
  INFO(first.output << second.output);
  CHECK(first.status == 0);
  CHECK(second.status == 0);
  CHECK(first.counts.collectives > 0);
  CHECK(second.counts.contexts == std::set{1});
}

TEST_CASE("a store carries each collective and keeps none of its keys") {
  constexpr int size = 3;
  const auto store = support::store_on_a_free_port();
  const auto as_rank = [&](int rank) {
    const auto pulse = std::make_shared<torchtally::detail::RankPulse>(store, rank, size);
    torchtally::detail::StoreGroup group{*store, pulse, rank, size};
    std::vector<double> all(size);
    std::vector<double> sums{1, static_cast<double>(rank)};
    std::vector<double> first{rank + 7.0};
    group.all_gather(std::as_bytes(std::span{first}), std::as_writable_bytes(std::span{all}));
    group.sum(sums);
    group.sum({});
    group.broadcast(std::as_writable_bytes(std::span{first}));
    return std::vector{all, sums, first};
  };
  std::vector<std::future<std::vector<std::vector<double>>>> ranks(size);
  for (std::size_t rank = 0; rank < size; ++rank)
    ranks[rank] = std::async(std::launch::async, as_rank, static_cast<int>(rank));
  for (auto& rank : ranks) CHECK(rank.get() == std::vector<std::vector<double>>{{7, 8, 9}, {3, 3}, {7}});
  for (const std::string& key : store->listKeys()) CHECK(key.starts_with("beats/"));
}

// That the wheel's nccl.h comes before a toolkit's is tested by compiling: see wheel.cmake.
TEST_CASE("an NCCL of another version than LibTorch's is refused") {
  using Catch::Matchers::ContainsSubstring;
  using torchtally::detail::check_nccl_versions;
  CHECK_THROWS_WITH(check_nccl_versions({2, 27}, {2, 28}, {}),
                    ContainsSubstring("nccl.h of NCCL 2.27, but LibTorch with that of 2.28"));
  CHECK_NOTHROW(check_nccl_versions({2, 28}, {2, 28}, {{2, 29}}));

  null_cuda::set({.nccl_version = 22105});
  ::setenv("RANK", "0", 1);
  ::setenv("MASTER_ADDR", "127.0.0.1", 1);
  ::setenv("WORLD_SIZE", "2", 1);
  CHECK_THROWS_WITH(torchtally::join_job({.timeout = 1}), ContainsSubstring("has loaded NCCL 2.21"));
}
