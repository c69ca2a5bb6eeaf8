#include "torchtally/torch/prefetch.hpp"

#include <thread>

#include "torch/attempt.hpp"
#include "torchtally/data/length_batches.hpp"

namespace attempts {

TEST_CASE("a run through Prefetch is the run without it, and resumes exactly") {
  const Attempt plan{{.num_train_epochs = 3, .logging_steps = 1, .save_steps = 1}};
  const auto check = [](Attempt with, const auto& make_batches) {
    check_resumes(with, {2, 4, 7}, [&](Attempt& attempt) { attempt.train(tt::Prefetch{make_batches()}); });
    with.args.save_steps.reset();
    Attempt without = with;
    with.train(tt::Prefetch{make_batches()});
    without.train(make_batches());
    CHECK(with.seen == without.seen);
    CHECK(torch::equal(with.weights(), without.weights()));
  };
  SECTION("over a container") { check(plan, Attempt::pairs); }
  SECTION("over a loader") {
    check(plan, [] { return torch::data::make_data_loader(EightSamples{}, tt::SeededSampler{8, 5}, 2); });
  }
  SECTION("over a stream that saves its place") {
    check({{.num_train_epochs = 3, .steps_per_epoch = 3, .logging_steps = 1, .save_steps = 1}},
          [] { return Counter{}; });
  }
  SECTION("over batches by length") {
    check(plan, [] {
      return tt::LengthBatches{std::vector<std::int64_t>{5, 5, 5, 5, 4, 4, 4, 4}, {.max_tokens = 10, .seed = 1}};
    });
  }
}

TEST_CASE("Prefetch prepares on its thread, and passes an error on after the batches before it") {
  const auto caller = std::this_thread::get_id();
  tt::Prefetch batches{std::vector{1, 2, 3}, {}, [&](int number) {
                         if (number == 3) throw Died{};
                         return std::pair{number, std::this_thread::get_id() != caller};
                       }};
  std::vector<std::pair<int, bool>> seen;
  const auto walk = [&] {
    for (const auto& batch : batches) seen.push_back(batch);
  };
  CHECK_THROWS_AS(walk(), Died);
  CHECK(seen == std::vector{std::pair{1, true}, {2, true}});
}

TEST_CASE("Prefetch moves every tensor of a batch, and refuses a batch in which it finds none") {
  struct Own {
    Tensor input;
    std::map<std::string, std::optional<Tensor>> extras;
    auto tensors() { return std::tie(input, extras); }
  };
  const std::vector<Own> source{{torch::ones({2}), {{"mask", torch::ones({2})}, {"none", std::nullopt}}}};
  tt::Prefetch batches{source, {.device = torch::kMeta}};
  const Own batch = *batches.begin();
  CHECK(batch.input.is_meta());
  CHECK(batch.extras.at("mask")->is_meta());
  CHECK(source[0].input.is_cpu());
  check_refused([] { return tt::Prefetch{std::vector{1}, {.device = torch::kMeta}}; }, {"tensors()"});
  check_refused([] { return tt::Prefetch{std::vector{1}, {.batches = -1}}; }, {"at least 0", "-1"});
}

TEST_CASE("a Prefetch that was moved from says so") {
  tt::Prefetch first{Attempt::pairs()};
  const auto take = [&] { return std::move(first); };
  auto second = take();
  CHECK(*second.begin() == Indices{0, 1});
  CHECK_THROWS_AS(first.begin(), std::logic_error);
  CHECK_THROWS_WITH(first.size(), ContainsSubstring("moved from"));
}

}  // namespace attempts
