// The profile of a step in train_output.json.

#include <catch2/catch_test_macros.hpp>

#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/refusal.hpp"
#include "torchtally/core/read_train_output.hpp"
#include "torchtally/detail/folder/train_output_file.hpp"

namespace stored_profile_tests {
namespace {

namespace tt = torchtally;

/// No two figures are alike, so that a swap shows.
tt::StepProfile full_profile() {
  return {
      .waterfall = {{"products_at_peak", 1.5, 0.375}, {"framework", 2.5, 0.625}},
      .operators = {{"aten::mm", "blocks.0.\"é\"\n", 3, 4.1, 5e18, 6, 0.7, {"[2x3] [3x4]", "[1x3] [3x4]"}, "m.py:1: a"},
                    {"aten::add", "", 8, 9, 0, 10, std::nullopt, {}}},
      .modules = {{"(model)", "Net", 0, 11, 12, 13}, {"wte (linear)", "", 1, 14, 15, 16}},
      .memory_at_peak = {{"aten::gelu in mlp", "aten::gelu", "mlp", 17}, {"weights", "", "", 1e-7}},
      .device_waits = {{"aten::item", "head", 18, "m.py:2: b"}},
      .patterns = {{"copies", "aten::clone", "attn", 19, 20, 21, "m.py:3: c"}},
      .peaks = {{"", 22, 23}}};
}

tt::TrainOutput through_a_file(const tt::StepProfile& profile) {
  const support::TempDir folder;
  tt::detail::write_train_output({.global_step = 1, .profile = profile}, folder / "train_output.json");
  return tt::read_train_output(folder / "train_output.json");
}

TEST_CASE("a profile comes back whole from train_output.json") {
  CHECK((through_a_file(full_profile()).profile == full_profile()));
  CHECK((through_a_file({}).profile == tt::StepProfile{}));
  const tt::StepProfile unbounded{.peaks = {{"aten::mm", tt::detail::infinity(), 1}}};
  CHECK((through_a_file(unbounded).profile == unbounded));
}

TEST_CASE("a profile in JSON is lists of named rows, without what is not known") {
  const nlohmann::json json = full_profile();
  CHECK(json.size() == 7);
  for (const nlohmann::json& list : json) {
    REQUIRE(list.is_array());
    for (const nlohmann::json& row : list) CHECK(row.at("name").is_string());
  }
  CHECK(json.at("memory_at_peak") == nlohmann::json::parse(R"([
    {"name": "aten::gelu in mlp", "operator": "aten::gelu", "module": "mlp", "gib": 17},
    {"name": "weights", "gib": 1e-7}])"));
  CHECK(json.at("operators").at(1) ==
        nlohmann::json::parse(R"({"name":"aten::add","calls":8,"seconds":9,"flops":0,"bytes":10,"shapes":[]})"));
}

TEST_CASE("a run without a profile stores none, and an old folder has none") {
  CHECK_FALSE(nlohmann::json(tt::TrainOutput{}).contains("profile"));
  CHECK_FALSE(tt::read_train_output(support::source_dir() / "tests/data/format-1/train_output.json").profile);
}

TEST_CASE("a damaged profile is refused with the file's name and the field") {
  const auto refused = [](const std::string& profile, std::string_view cause) {
    const std::string text = R"({"global_step":1,"train_runtime":1,"profile":)" + profile + "}";
    support::check_refused([&] { tt::parse_train_output(text, "out.json"); }, {"out.json", cause});
  };
  refused("[]", "/profile: expected a JSON object");
  refused(R"({"waterfall":{}})", "/profile/waterfall: expected a list");
  refused(R"({"peaks":[7]})", "/profile/peaks/0: expected a JSON object");
  refused(R"({"operators":[{},{"seconds":"long"}]})", "/profile/operators/1/seconds: expected a number");
  refused(R"({"operators":[{"shapes":[3]}]})", "/profile/operators/0/shapes/0: expected text");
  refused(R"({"modules":[{"depth":-1}]})", "/profile/modules/0/depth: expected a whole number");
  refused(R"({"modules":[{"depth":4294967296}]})", "/profile/modules/0/depth: expected a whole number below");
}

}  // namespace
}  // namespace stored_profile_tests
