#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <limits>

#include "support/scripted_run.hpp"
#include "torchtally/detail/delivery/history.hpp"

namespace history_tests {
namespace {

namespace tt = torchtally;
using nlohmann::json;
using tt::RecordKind;
using tt::detail::History;

constexpr std::int64_t mib = 1 << 20;

std::shared_ptr<tt::Record> with_keys(RecordKind kind, int keys, std::size_t length) {
  auto record = std::make_shared<tt::Record>(tt::Record{.kind = kind});
  for (int key = 0; key < keys; ++key) record->logs[fmt::format("{:0{}}", key, length)] = key;
  return record;
}

}  // namespace

TEST_CASE("the history of one kind stays within 384 MiB, whatever takes the room, and pushes out no other kind") {
  const auto with_text = with_keys(RecordKind::system, 0, 0);
  with_text->logs["text"] = std::string(mib, 't');
  // Each takes 1 MiB or a little more. The history is given the same one again and again, and counts it each time.
  const auto large =
      GENERATE_COPY(with_text, with_keys(RecordKind::system, 1, mib), with_keys(RecordKind::system, 10'000, 5));
  History history;
  history.add(with_keys(RecordKind::train, 1, 5));
  const std::int64_t of_train = history.bytes();
  for (int i = 0; i < 500; ++i) history.add(large);
  CHECK(history.bytes() - of_train <= 384 * mib);
  const auto all = history.all();
  CHECK(all.size() > 300);
  CHECK(all.size() <= 385);
  CHECK(all.front()->kind == RecordKind::train);
}

TEST_CASE("the history keeps 100,000 records of 24 keys") {
  History history;
  const auto record = with_keys(RecordKind::train, 24, 20);
  for (int i = 0; i < 100'000; ++i) history.add(record);
  CHECK(history.all().size() == 100'000);
}

TEST_CASE("end() and each later output() give the records exactly as they were made") {
  support::Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  run.begin();
  for (int step = 0; step < 6; ++step) {
    run.logs()["whole"] = std::numeric_limits<std::int64_t>::max() - step;
    run.logs()["changing"] = step % 2 == 0 ? tt::Value{"whole"} : tt::Value{-0.0};
    run.logs()["empty"] = "";
    for (int key = 0; key < 10 * step; ++key) run.logs()[std::to_string(key)] = 0.1 * key;
    script.step(run, 1, step == 3 ? std::nan("") : 1.0);
    run.log_evaluation({{"eval_loss", std::numeric_limits<double>::infinity()}});
    run.context().system_feed()->publish({{"load", 1.0 * step}});
  }
  const auto as_text = [](const std::vector<tt::Record>& records) {
    std::string text;
    for (const tt::Record& record : records) text += fmt::format("{}\n{}\n", json(record).dump(), record.logs);
    return text;
  };
  const std::string made = as_text(run.output().log_history);
  for (tt::TrainOutput output : {run.end(), run.output(), run.end()}) {
    REQUIRE(output.log_history.size() == 19);
    CHECK(output.log_history.back().kind == RecordKind::summary);
    output.log_history.pop_back();
    CHECK(as_text(output.log_history) == made);
  }
}

}  // namespace history_tests
