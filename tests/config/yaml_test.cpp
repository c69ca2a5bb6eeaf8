// This file does not include config/yaml.hpp: linking torchtally::yaml must be enough.
#include <catch2/catch_test_macros.hpp>

#include <string>
#include <utility>

#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/config/config.hpp"
#include "torchtally/config/detail/components.hpp"

namespace yaml_tests {
namespace {

namespace tt = torchtally;
using support::check_refused;

tt::Config yaml(std::string_view text, const std::vector<std::string>& overrides = {}) {
#ifndef TESTS_HAVE_YAML
  SKIP("built without yaml-cpp");
#endif
  const support::TempDir folder;
  support::write_file(folder / "c.yaml", text);
  return tt::Config::load(folder / "c.yaml", overrides);
}

auto loading(std::string text) {
  return [text = std::move(text)] { yaml(text); };
}

}  // namespace

TEST_CASE("YAML is read however it was saved or typed") {
  const std::string text = "---\n# note\n\na: yes\nb: 1e-4\nc: 18.0\nname: 007\nnone: ~\nlist:\n- {x: 'null'}\n- 2";
  for (const std::string& saved : {text, "\xEF\xBB\xBF" + text + "\n---\n", support::as_powershell_writes(text)}) {
    const auto config = yaml(saved);
    CHECK(config.get("a", false));
    CHECK(config.get("b", 0.0) == 1e-4);
    CHECK(config.get("c", 0) == 18);
    CHECK(config.get<std::string>("name", "") == "007");
    CHECK(config.json("none").is_null());
    CHECK(config.json("list").dump() == R"([{"x":"null"},2])");
  }
  for (const auto* empty : {"", "\n", "# nothing\n", "---\n", "\xFF\xFE"}) CHECK(yaml(empty).keys().empty());
  CHECK(yaml("", {"a={b: [1, on]}"}).json("a").dump() == R"({"b":[1,"on"]})");
}

TEST_CASE("YAML aliases and merges expand") {
  const auto config = yaml("a: &a {x: 1, y: 2}\nb: *a\nc: {y: 3, <<: *a}\nd: {<<: [{x: 5}, *a]}");
  CHECK(config.json("b") == config.json("a"));
  CHECK(config.json("c").dump() == R"({"y":3,"x":1})");
  CHECK(config.json("d").dump() == R"({"x":5,"y":2})");
}

TEST_CASE("Bad YAML is refused with its file and line") {
  check_refused(loading("a: 1\nb: c: d"), {"c.yaml:2:"});
  check_refused(loading("a: 1\na: 2"), {"c.yaml:2:1", "\"a\" is given twice"});
  check_refused(loading("a: 1\n---\nb: 2"), {"c.yaml:3", "one document"});
  check_refused(loading("a: !include b"), {"c.yaml:1", "tags"});
  check_refused(loading("a: *missing"), {"c.yaml:1"});
  check_refused(loading("a: &a [*a]"), {"c.yaml:1", "contains it"});
  check_refused(loading("[a]: 1"), {"c.yaml:1", "a name as the key"});
  check_refused(loading("{a: 1},"), {"c.yaml"});
  check_refused(loading("a: \"open\nb: 2\n"), {"c.yaml:1", "never closed"});
  check_refused(loading("a: 'open\nb: 2\n"), {"c.yaml:1", "never closed"});
  check_refused(loading("a:\n\tb: 1"), {"c.yaml:2", "a tab"});
  check_refused(loading("a:\u00A01\nb: 2"), {"c.yaml:1", "no-break space"});
  check_refused(loading("```yaml\na: 1\n```"), {"c.yaml:1", "Markdown"});
  check_refused(loading("a = 1"), {"c.yaml", "keys with values"});
}

TEST_CASE("YAML has limits that aliases cannot get round") {
  std::string doubling = "a0: &a0 [x, x]\n";
  std::string deepening = "a0: &a0 [x]\n";
  for (int i = 1; i < 60; ++i) {
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
    deepening += fmt::format("a{0}: &a{0} [*a{1}]\n", i, i - 1);
  }
  check_refused(loading(doubling), {"c.yaml", "limit of 100000 values"});
  check_refused(loading(deepening), {"c.yaml", "limit of 32 levels"});
  check_refused(loading("a: &a " + std::string(900'000, 'x') + "\nb: [*a, *a, *a, *a]"), {"c.yaml:2", "bytes"});
  check_refused(loading("a: " + std::string(10'000, '[')), {"c.yaml", "limit of 32 levels"});
}

TEST_CASE("Without its component, a YAML file is answered with what to install") {
  const support::TempDir folder;
  support::write_file(folder / "c.yml", "a: 1");
  const auto parser = std::exchange(tt::detail::yaml_parser, nullptr);
  check_refused([&] { return tt::Config::load(folder / "c.yml"); }, {"c.yml", "yaml-cpp", "torchtally::yaml"});
  tt::detail::yaml_parser = parser;
}

}  // namespace yaml_tests
