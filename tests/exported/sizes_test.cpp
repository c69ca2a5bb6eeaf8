#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "support/exported_json.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/exported/program_reader.hpp"

namespace exported_size_tests {
namespace {

using namespace support::exported;
namespace ex = torchtally::detail::exported;
using support::check_refused;
using Sizes = std::vector<std::int64_t>;

ex::Number whole(std::int64_t value) { return value; }

void check_shapes(const Json& file, const Sizes& x, const Sizes& y) {
  const std::vector<ex::Shape> shapes{x, y};
  ex::ShapeCheck{ex::ProgramReader::read(file).rules, shapes}.run();
}

}  // namespace

TEST_CASE("formulas of sizes have Python's values") {
  const auto [text, value] = GENERATE(table<std::string, ex::Number>({
      {"-7 // 2", whole(-4)},
      {"-7 % 3", whole(2)},
      {"7 % (-3)", whole(-2)},
      {"7.5 // 2", 3.0},
      {"7 / 2", 3.5},
      {"-2 ** 2", whole(-4)},
      {"2 ** 3 ** 2", whole(512)},
      {"2 ** -1", 0.5},
      {"10 - 4 - 3", whole(3)},
      {"1 + 2 * 3 << 1", whole(14)},
      {"-9 >> 1", whole(-5)},
      {"max(1, 9, 4) + min(2, 3)", whole(11)},
      {"math.ceil(2.1) + math.trunc(-2.9) + round(2.5)", whole(3)},
      {"not 1 > 2 and 3 != 3 or 4 <= 4", true},
      {"L['batch']['Input ids'][0].size()[1] % 4 == 2", true},
      {"Add(Mul(Integer(2), Symbol('s1', positive=True, integer=True)), Integer(-1))", whole(9)},
      {"L['n'] - L['pair'].first.size()[0]", whole(1)},
      {"FloorDiv(Symbol('s1'), Integer(2))", whole(2)},
  }));
  CAPTURE(text);
  CHECK(ex::FormulaReader::read(text).value(
            {{"s1", 5}, {"n_size_0", 4}, {"pair_first_size_0", 3}, {"batch_input_ids_0_size_1", 6}}) == value);
}

TEST_CASE("a formula that is no plain arithmetic has no value") {
  const std::string text = GENERATE(as<std::string>{}, "", "1 +", "1 // 0", "2 ** 64", "open('f')", "max(1)",
                                    "L['x'].stride()[0] == 1", std::string(100'000, '('));
  CHECK_FALSE(ex::FormulaReader::read(text).value({{"x_size_0", 1}}));
}

TEST_CASE("a wrong shape is refused by the name of the input") {
  Json file = program({{"x", form({symbol("s1"), integer(4)})},
                       {"y", form({symbol("s1"), formula("Add(Mul(Integer(2), Symbol('s2')), Integer(1))")})}},
                      {}, {tensor("x")});
  file["range_constraints"] = {{"s1", {{"min_val", 2}, {"max_val", 8}}},
                               {"s2", {{"min_val", 3}, {"max_val", nullptr}}}};
  CHECK_NOTHROW(check_shapes(file, {8, 4}, {8, 7}));
  CHECK_NOTHROW(check_shapes(file, {1, 4}, {1, 1001}));
  check_refused([&] { check_shapes(file, {3}, {3, 7}); }, {"input 'x': expected 2 dimensions, got shape [3]"});
  check_refused([&] { check_shapes(file, {3, 5}, {3, 7}); }, {"'x'", "size 4 in dimension 1", "dynamic_shapes"});
  check_refused([&] { check_shapes(file, {3, 4}, {2, 7}); }, {"'y'", "size 3", "dimension 0 of 'x'", "[2, 7]"});
  check_refused([&] { check_shapes(file, {9, 4}, {9, 7}); }, {"'x'", "at most 8"});
  check_refused([&] { check_shapes(file, {3, 4}, {3, 5}); }, {"'y'", "at least 7"});
  check_refused([&] { check_shapes(file, {3, 4}, {3, 8}); }, {"'y'", "2 * n + 1"});

  file["guards_code"] = {"(L['x'].size()[0] % 2) == 0"};
  CHECK_NOTHROW(check_shapes(file, {4, 4}, {4, 7}));
  check_refused([&] { check_shapes(file, {3, 4}, {3, 7}); }, {"% 2) == 0", "'x' of shape [3, 4]"});
}

TEST_CASE("a guard finds its input however Python was called, or says that it cannot be checked") {
  Json file = program({{"x", form({integer(1)})}, {"y", form({symbol("s1"), integer(1)})}}, {}, {tensor("x")});
  const std::string input = GENERATE("L['y']", "L['flat_args'][1]", "L['kwargs']['y']");
  file["guards_code"] = {input + ".size()[0] != 5", input + ".stride()[0] == 9"};
  CHECK(ex::ProgramReader::read(file).doubts.empty());
  CHECK_NOTHROW(check_shapes(file, {1}, {4, 1}));
  check_refused([&] { check_shapes(file, {1}, {5, 1}); }, {"!= 5"});
  file["guards_code"] = {"L['z'].size()[0] != 5"};
  CHECK(ex::ProgramReader::read(file).doubts.size() == 1);
}

TEST_CASE("an input that is never read, beside one like it, is doubted") {
  const Arguments inputs{{"ids", form({symbol("s1")})}, {"labels", form({symbol("s1")})}};
  const auto doubts = ex::ProgramReader::read(program(inputs, {}, {tensor("labels")})).doubts;
  REQUIRE(doubts.size() == 1);
  CHECK(doubts[0].starts_with("never reads its input 'ids'"));
  CHECK(ex::ProgramReader::read(program(inputs, {}, {tensor("ids"), tensor("labels")})).doubts.empty());
}

}  // namespace exported_size_tests
