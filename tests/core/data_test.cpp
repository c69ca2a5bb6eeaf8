#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "support/refusal.hpp"
#include "torchtally/data/length_batches.hpp"
#include "torchtally/detail/face/read_ahead.hpp"

namespace data_tests {
namespace {

namespace tt = torchtally;
using Epoch = std::vector<std::vector<std::size_t>>;

Epoch epoch_of(tt::LengthBatches& batches) {
  Epoch epoch;
  for (auto batch : batches) epoch.push_back(std::move(batch));
  return epoch;
}

std::vector<std::int64_t> uneven_lengths() {
  std::mt19937 random{1};  // NOLINT(bugprone-random-generator-seed)
  std::vector<std::int64_t> lengths(500);
  for (std::int64_t& length : lengths) length = 1 + static_cast<std::int64_t>(random() % 128);
  return lengths;
}

TEST_CASE("batches by length hold each sample once, within the budget, with little padding") {
  const std::vector<std::int64_t> lengths = uneven_lengths();
  tt::LengthBatches batches{lengths, {.max_tokens = 512, .max_samples = 16, .seed = 3}};
  const Epoch first = epoch_of(batches);
  CHECK(first.size() == batches.size());
  CHECK(epoch_of(batches) != first);
  std::vector<int> times_seen(lengths.size());
  std::int64_t slots = 0;
  for (const auto& batch : first) {
    std::int64_t longest = 0;
    for (const std::size_t sample : batch) {
      ++times_seen.at(sample);
      longest = std::max(longest, lengths[sample]);
    }
    CHECK(batch.size() <= 16);
    CHECK(longest * std::ssize(batch) <= 512);
    slots += longest * std::ssize(batch);
  }
  CHECK(times_seen == std::vector(lengths.size(), 1));
  CHECK(slots * 100 < std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}) * 103);
}

TEST_CASE("batches by length go on from a saved place, and refuse other data") {
  const tt::LengthBatchesOptions options{.max_tokens = 512, .seed = 3};
  tt::LengthBatches unbroken{uneven_lengths(), options};
  tt::LengthBatches saving = unbroken;
  tt::LengthBatches resumed = unbroken;
  const Epoch first = epoch_of(unbroken);
  CHECK(*++saving.begin() == first.at(1));
  resumed.load_state(saving.save_state());
  CHECK(epoch_of(resumed) == Epoch(first.begin() + 2, first.end()));
  CHECK(epoch_of(resumed) == epoch_of(unbroken));

  tt::LengthBatches other{uneven_lengths(), {.max_tokens = 256}};
  support::check_refused([&] { other.load_state(saving.save_state()); }, {"cannot resume"});
  support::check_refused([] { return tt::LengthBatches{uneven_lengths(), {.max_tokens = 100}}; }, {"index", "100"});
  support::check_refused([] { return tt::LengthBatches{uneven_lengths(), {}}; }, {"max_tokens or max_samples"});
}

TEST_CASE("reading ahead keeps the order and its depth, and stops when it is dropped") {
  std::atomic<int> made = 0;
  {
    tt::detail::ReadAhead<int> endless{3, [&] { return std::optional{made++}; }};
    for (int expected = 0; expected < 1000; ++expected) REQUIRE(endless.next() == expected);
  }
  CHECK(made <= 1003);
}

}  // namespace
}  // namespace data_tests
