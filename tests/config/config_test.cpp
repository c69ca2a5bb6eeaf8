#include "torchtally/config/config.hpp"

#include <fmt/ranges.h>

#include <catch2/catch_test_macros.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/config/arguments.hpp"

namespace config_tests {
namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using support::check_refused;

tt::Config config_of(std::string_view json, const std::vector<std::string>& overrides = {}) {
  const support::TempDir folder;
  support::write_file(folder / "c.json", json);
  return tt::Config::load(folder / "c.json", overrides);
}

template <class T>
T value_of(std::string_view json) {
  return config_of(fmt::format(R"({{"key": {}}})", json)).get<T>("key", {});
}

}  // namespace

TEST_CASE("A value is read however it was typed") {
  for (const auto* text : {"18", "18.0", "1.8e1", R"("18")", R"(" +18 ")", R"("18.0")", R"("1_8")"}) {
    CHECK(value_of<std::int64_t>(text) == 18);
  }
  for (const auto* text : {"true", "1", "1.0", R"("yes")", R"("On")", R"("True")"}) CHECK(value_of<bool>(text));
  for (const auto* text : {"false", "0", R"("NO")", R"("off")", R"("False")"}) CHECK_FALSE(value_of<bool>(text));
  for (const auto* text : {"1e-4", R"("1E-4")", R"(".0001")"}) CHECK(value_of<double>(text) == 1e-4);
  CHECK(value_of<std::uint64_t>(R"("18446744073709551615")") == UINT64_MAX);
  CHECK(value_of<std::string>("2024") == "2024");
  CHECK_FALSE(value_of<std::optional<int>>("null"));
  CHECK(value_of<std::vector<int>>(R"([1, "2"])") == std::vector{1, 2});
  CHECK(value_of<std::vector<int>>("1") == std::vector{1});
  CHECK(value_of<std::map<std::string, std::string>>(R"({"a": 1})").at("a") == "1");
  CHECK(config_of(support::as_powershell_writes("{\n\"a\": 2, // two\n}")).get("a", 0) == 2);
  CHECK(tt::Config{}.get("a", 7) == 7);
}

TEST_CASE("A wrong value is refused with its file, its key and what was expected") {
  for (const auto* text : {"1.5", "true", R"("1,000")", R"("")", R"("1 2")", "[1]", "{}", "null", "NaN", "1e30"}) {
    check_refused([&] { value_of<std::int64_t>(text); }, {"c.json: key: expected a whole number"});
  }
  check_refused([] { value_of<std::uint64_t>("-1"); }, {"from 0 to", "got -1"});
  check_refused([] { value_of<int>("2147483648"); }, {"to 2147483647"});
  check_refused([] { value_of<double>(R"("0,5")"); }, {"expected a number, got \"0,5\""});
  check_refused([] { value_of<double>("NaN"); }, {"expected a number"});
  check_refused([] { value_of<bool>("2"); }, {"true or false, got 2"});
  check_refused([] { value_of<bool>(R"("\u001b[2J")"); }, {"\\x1b[2J"});
  check_refused([] { value_of<std::string>("[]"); }, {"expected text, got a list"});
  check_refused([] { value_of<fs::path>(R"("a\u0000b")"); }, {"expected a path"});
  check_refused([] { value_of<std::vector<int>>(R"([1, "x"])"); }, {"key.1: expected"});
  check_refused([] { config_of("[1]"); }, {"c.json", "got a list"});
  check_refused([] { config_of(std::string(2'000'000, ' ')); }, {"c.json", "limit of 1048576 bytes"});
  check_refused([] { config_of(std::string(33, '[')); }, {"c.json", "limit of 32 levels"});
}

TEST_CASE("An unknown key is refused with the nearest known one") {
  const auto with_key = [](const std::string& key) {
    return [key] {
      const auto config = config_of(fmt::format(R"({{"{}": 1}})", key));
      static_cast<void>(tt::read_arguments(config));
      config.refuse_unknown_keys();
    };
  };
  check_refused(with_key("loging_steps"), {"c.json: loging_steps: unknown key", "\"logging_steps\""});
  check_refused(with_key("Max-Steps"), {"\"max_steps\""});
  check_refused(with_key("epochs"), {"\"num_train_epochs\""});
  check_refused(with_key("tracker"), {"\"trackers\""});
  check_refused([] { config_of(R"({"a": {"b": 1}})").section("a").refuse_unknown_keys(); }, {"a.b", "takes none"});
  check_refused([] { return config_of(R"({"metrc": 1})").require<int>("metric"); }, {"required", "\"metrc\""});
}

TEST_CASE("Overrides replace, add and reach into lists") {
  const auto config = config_of(R"({"a": {"b": 1, "c": 2}, "list": [{"x": 1}], "gone": 3})",
                                {"a.b=5", "a.b = 6", "new.deep=x=y", "list.0.x=2", R"(list.1={"x": 3})",
                                 "gone=", "name=007", "version=1.10", R"(quoted="null")", "fresh.0.x=1"});
  CHECK(config.json("a").dump() == R"({"b":6,"c":2})");
  CHECK(config.section("new").get<std::string>("deep", "") == "x=y");
  CHECK(config.json("list").dump() == R"([{"x":2},{"x":3}])");
  CHECK(config.json("fresh").dump() == R"([{"x":1}])");
  CHECK_FALSE(config.get("gone", std::optional{1}));
  CHECK(config.get<std::string>("name", "") == "007");
  CHECK(config.get<std::string>("version", "") == "1.10");
  CHECK(config.get<std::string>("quoted", "") == "null");
  check_refused([&] { return config.get("version", 0); }, {"c.json with --set: version"});

  for (const auto* bad : {"a", "=1", "a..b=1"}) check_refused([&] { config_of("{}", {bad}); }, {"expected key=value"});
  check_refused([] { config_of(R"({"a": 1})", {"a.b=1"}); }, {"--set a.b", "not a section"});
  check_refused([] { config_of(R"({"a": []})", {"a.9999999999=1"}); }, {"0 to 0"});
}

TEST_CASE("A path is relative to where it was written") {
  const support::TempDir folder;
  support::write_file(folder / "c.json", R"({"a": "é x", "b": "x", "c": "/x", "d": "", "s": {"p": "x"}})");
  const auto config = tt::Config::load(folder / "c.json", {"b=y", "s.q=y"});
  CHECK(config.get<fs::path>("a", {}) == folder / "é x");
  CHECK(config.get<fs::path>("b", {}) == "y");
  CHECK(config.get<fs::path>("c", {}) == "/x");
  CHECK(config.get<fs::path>("d", "z").empty());
  CHECK(config.section("s").get<fs::path>("p", {}) == folder / "x");
  CHECK(config.section("s").get<fs::path>("q", {}) == "y");
}

TEST_CASE("Arguments keep the program's defaults and take Hugging Face's spellings") {
  const auto args = tt::read_arguments(
      config_of(R"({"max_steps": -1, "lr_scheduler_type": "constant_with_warmup",
      "evaluation_strategy": "Epoch", "logging_strategy": false, "max_grad_norm": null, "warmup_steps": "4"})"),
      {.num_train_epochs = 3, .max_steps = 9, .max_grad_norm = 1, .lr_scheduler_type = tt::SchedulerType::linear});
  CHECK(args.num_train_epochs == 3);
  CHECK_FALSE(args.max_steps);
  CHECK(args.lr_scheduler_type == tt::SchedulerType::constant);
  CHECK(args.eval_strategy == tt::IntervalStrategy::epoch);
  CHECK(args.logging_strategy == tt::IntervalStrategy::no);
  CHECK(args.max_grad_norm == 0);
  CHECK(args.warmup_steps == 4);

  const auto arguments = [](const char* json) { return [json] { return tt::read_arguments(config_of(json)); }; };
  check_refused(arguments(R"({"max_steps": -2})"), {"c.json", "max_steps", "got -2"});
  check_refused(arguments(R"({"lr_scheduler_type": "cos"})"), {"constant, linear, cosine", "\"cos\""});
  check_refused(arguments(R"({"eval_strategy": "no", "evaluation_strategy": "epoch"})"), {"only one"});
}

TEST_CASE("A whole number must fit the type that reads it") {
  const auto config = torchtally::Config::from_json({{"low", -128}, {"high", "255"}, {"top", 18446744073709551615U}});
  CHECK(config.require<std::int8_t>("low") == -128);
  CHECK(config.require<std::uint8_t>("high") == 255);
  CHECK(config.require<std::uint64_t>("top") == 18446744073709551615U);
  check_refused([&] { return config.require<std::int8_t>("high"); }, {"high", "from -128 to 127"});
  check_refused([&] { return config.require<std::uint8_t>("low"); }, {"low", "from 0 to 255"});
  check_refused([&] { return config.require<std::int64_t>("top"); }, {"top", "to 9223372036854775807"});
}

}  // namespace config_tests
