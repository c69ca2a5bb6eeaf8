// The readers of what a run stores: a line of metrics.jsonl, the fields of a JSON file, and train_output.json.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/refusal.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/support/stored_json.hpp"

namespace readers_tests {
namespace {

namespace tt = torchtally;
using support::check_refused;
using tt::detail::record_in;
using tt::detail::to_json_line;

/// A record's line, with `rest` after its time.
std::string line_with(const std::string& rest) { return R"({"kind":"eval","step":3,"time":0.5)" + rest + "}"; }

tt::Record parsed(const std::string& line) { return tt::detail::parse_record("test", "m.jsonl", line, 7); }

TEST_CASE("a line that a run wrote comes back unchanged") {
  const std::string line = line_with(R"(,"z":1.0,"big":9007199254740993,"a\"b":"é\n","loss":"-Infinity")");
  CHECK(to_json_line(parsed(line)) == line);
  CHECK(to_json_line(record_in(line).value()) == line);
  CHECK(parsed(line).logs.number("loss") < 0);
}

TEST_CASE("a resume finds no record in a line that is torn or foreign") {
  CHECK_FALSE(
      record_in(GENERATE("", "7", R"({"kind":"train","step":1,"time":1)", R"({"kind":"x","step":1,"time":1})",
                         R"({"kind":"train","step":-1,"time":1})", R"({"kind":"train","step":1e300,"time":1})",
                         R"({"kind":"train","step":1,"time":"NaN"})", R"({"kind":"train","step":[1],"time":1})",
                         R"([{"kind":"train","step":1,"time":1}])", R"({"a":{"kind":"train","step":1,"time":1}})")));
}

TEST_CASE("the shortcut for plain lines agrees with nlohmann's parser") {
  const std::string value =
      GENERATE("0", "-0", "-0.0", "17", "1e3", "1E+3", "0.5e-7", "5e-324", "1e-999", "1e999", "05", "-05", "5.", "5.e3",
               ".5", "-", "+1", "1e", "nan", "-inf", "0x10", "9223372036854775807", "9223372036854775808", "", "1,",
               "1}", "true", "\"\"", "\"NaN\"", "\"a,b}\"", "\"open", "\"\t\"", "\"\xC3\"", R"("\n")");
  const auto read = [](const std::string& line) {
    const auto record = record_in(line);
    return record ? to_json_line(*record) : "nothing";
  };
  const std::string line = line_with(",\"a\":" + value);
  CHECK(read(line) == read(' ' + line));  // A blank keeps a line off the shortcut.
}

TEST_CASE("sync and the report take a line that Python wrote, with a nested value as text") {
  CHECK(std::isnan(parsed(line_with(R"(, "loss": NaN,)")).logs.number("loss").value()));
  CHECK(to_json_line(parsed(line_with(R"(,"none":null,"":1,"on":true)"))) == line_with(R"(,"on":1)"));
  CHECK(to_json_line(parsed(line_with(R"(,"list":[1, 2])"))) == line_with(R"(,"list":"[1,2]")"));
  CHECK(parsed(line_with(R"(,"inner":{"step":9})")).step == 3);
}

TEST_CASE("a fault in a line is refused with the line's number") {
  const auto refused = [](const std::string& line, std::string_view cause) {
    check_refused([&] { parsed(line); }, {"m.jsonl:7", cause});
  };
  refused(line_with(R"(,"a":1,"a":2)"), "twice");
  refused(line_with(R"(,"step":4)"), "twice");
  refused(line_with("") + '\0' + "more", "zero byte");
  refused(line_with(",\"a\":" + std::string(100, '[') + std::string(100, ']')), "deeper");
  refused(R"({"kind":"eval","step":1.5,"time":1})", "whole number");
  refused("null", "a JSON object");
}

TEST_CASE("a metrics file must be UTF-8, and no record keeps the keys of the record before") {
  const support::TempDir folder;
  const auto read = [&](const std::string& bytes) {
    support::write_file(folder / "m.jsonl", bytes);
    std::string lines;
    tt::detail::for_each_record("test", folder / "m.jsonl", [&](const tt::Record& record, std::int64_t /*line*/) {
      lines += to_json_line(record) + '\n';
    });
    return lines;
  };
  const std::string text = line_with(R"(,"a":1)") + '\n' + line_with(R"(,"b":2)") + '\n';
  CHECK(read(text) == text);
  check_refused([&] { read(support::as_powershell_writes(text)); }, {"m.jsonl:1"});
}

TEST_CASE("a stored field of the wrong type is refused with its place") {
  const auto json = nlohmann::json::parse(R"({"a": {"steps": [1, -2], "name": "x", "none": null}, "big": 1e300})");
  const tt::detail::Stored stored{json};
  CHECK(stored["a/steps"].items().at(0).as<std::int64_t>() == 1);
  CHECK(stored["a/none"].value_or(2.5) == 2.5);
  CHECK_FALSE(stored["b/c"].as<std::optional<double>>());
  using tt::detail::DamagedField;
  const auto message_of = [](const auto& read) -> std::string {
    try {
      static_cast<void>(read());
    } catch (const DamagedField& error) {
      return error.what();
    }
    return "";
  };
  CHECK(message_of([&] { return stored["a/steps"].items().at(1).as<std::int64_t>(); }) ==
        "/a/steps/1: expected a whole number of at least 0 and at most 2^61, got -2");
  CHECK(message_of([&] { return stored["big"].as<std::int64_t>(); }).starts_with("/big: expected a whole number"));
  CHECK(message_of([&] { return stored["a/name"].as<double>(); }) == "/a/name: expected a number, got string");
  CHECK(message_of([&] { return stored["a/name/x"]; }) == "/a/name: expected a JSON object, got string");
  CHECK(message_of([&] { return stored["id"].as<bool>(); }) == "/id: expected a value, got nothing");
}

TEST_CASE("the train_output.json of format 1 is read back whole") {
  const auto path = support::source_dir() / "tests/data/format-1/train_output.json";
  const auto stored = nlohmann::json::parse(support::read_file(path));
  const nlohmann::json read = tt::read_train_output(path);
  for (const auto& field : stored.items()) CHECK(read.at(field.key()) == field.value());
  CHECK(nlohmann::json(tt::parse_train_output("\xEF\xBB\xBF" + stored.dump() + "\r\n")) == read);
  CHECK(tt::read_train_output(path, tt::WithHistory::no).log_history.empty());
}

TEST_CASE("a damaged train_output.json is refused with its name and the field") {
  const auto refused = [](const std::string& rest, std::string_view cause) {
    check_refused([&] { tt::parse_train_output(R"({"global_step":1)" + rest + "}", "out.json"); }, {"out.json", cause});
  };
  refused("", "global_step and train_runtime");
  refused(R"(,"train_runtime":"long")", "/train_runtime: expected a number");
  refused(R"(,"train_runtime":1,"status":"done")", "/status: expected finished, failed or killed");
  refused(R"(,"train_runtime":1,"trackers":[{"delivered":-1}])", "/trackers/0/delivered");
  refused(R"(,"train_runtime":1,"log_history":[{}])", "log_history:1");
  const support::TempDir folder;
  check_refused([&] { tt::read_train_output(folder / "absent.json"); }, {"absent.json", "no such file"});
  check_refused([&] { tt::read_train_output(folder.path()); }, {"got a folder"});
}

}  // namespace
}  // namespace readers_tests
