#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <string>
#include <vector>

#include "support/exported_json.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/exported/hook_sites.hpp"
#include "torchtally/detail/exported/program_reader.hpp"
#include "torchtally/detail/exported/stored_tensors.hpp"

namespace exported_reader_tests {
namespace {

using namespace support::exported;
namespace ex = torchtally::detail::exported;
using support::check_refused;
using Slots = std::vector<std::size_t>;

Json unary(const std::string& from, const std::string& to, const std::string& stack = "") {
  return node("aten.sin.default", {{"self", tensor(from)}}, {tensor(to)}, stack);
}

Json of_x(const std::vector<Json>& nodes, const std::string& output) {
  return program({{"x", form({integer(2)})}}, nodes, {tensor(output)});
}

}  // namespace

TEST_CASE("a value of an exported graph is released by the last node that reads it") {
  const Json sum = node("aten.add.Tensor", {{"self", tensor("x")}, {"other", tensor("a")}}, {tensor("b")});
  const ex::Program read = ex::ProgramReader::read(of_x({unary("x", "a"), sum, unary("b", "unused")}, "b"));
  const std::vector<ex::Node>& nodes = read.graph.nodes;
  CHECK(nodes[0].last_reads.empty());
  CHECK(nodes[1].last_reads == Slots{0, 1});
  CHECK(nodes[2].last_reads.empty());
  CHECK(nodes[2].unread_results == Slots{3});
}

TEST_CASE("an exported file of another schema is refused by its version") {
  Json file = of_x({}, "x");
  file["schema_version"] = {{"major", 8}, {"minor", 20}};
  CHECK_NOTHROW(ex::ProgramReader::read(file));
  file["graph_module"] = "in a form that is not known yet";
  file["schema_version"] = {{"major", 8}, {"minor", 21}};
  check_refused([&] { ex::ProgramReader::read(file); }, {"schema version 8.21", "newer than 8.20"});
  file["schema_version"] = {{"major", 9}, {"minor", 0}};
  check_refused([&] { ex::ProgramReader::read(file); }, {"9.0", "newer"});
  file["schema_version"] = {{"major", 7}, {"minor", 4}};
  check_refused([&] { ex::ProgramReader::read(file); }, {"7.4", "older"});
}

TEST_CASE("a damaged exported graph is refused with the place") {
  check_refused([] { ex::ProgramReader::read(of_x({unary("later", "a"), unary("x", "later")}, "a")); },
                {"/nodes/0/inputs/0/arg/as_tensor/name", "an earlier value"});
  const Json strange = node("aten.sin.default", {{"self", one("as_quaternion", 1)}}, {tensor("a")});
  check_refused([&] { ex::ProgramReader::read(of_x({strange}, "a")); }, {"as_quaternion", "kind of argument"});
  Json file = of_x({}, "x");
  file["graph_module"]["signature"]["input_specs"][0] = one("custom_obj", one("custom_obj_name", "queue"));
  check_refused([&] { ex::ProgramReader::read(file); }, {"'queue' is a pickled object"});
  check_refused([] { ex::parse_record("model.json", std::string(300, '[')); }, {"deeper than the limit of 256"});
}

TEST_CASE("a stored tensor says how far it reaches, and a pickled one is refused") {
  Json entry{{"path_name", "weight_0"}, {"is_param", true}, {"use_pickle", false}};
  entry["tensor_meta"] = form({integer(3), integer(4)});
  entry["tensor_meta"]["strides"][0] = integer(10);
  entry["tensor_meta"]["storage_offset"] = integer(5);
  ex::StoredTensors all;
  const auto read = [&] { ex::read_stored_tensors(one("config", one("fc.weight", entry)), "data/", all); };
  read();
  CHECK(all.at("fc.weight").reach == 29);
  entry["tensor_meta"]["strides"][0] = integer(std::int64_t{1} << 61U);
  check_refused(read, {"at most 2^61 elements"});
  entry["use_pickle"] = true;
  check_refused(read, {"'fc.weight' is pickled"});
}

TEST_CASE("a node's line of Python is the innermost that is not PyTorch's") {
  const std::string own = "File \"C:\\my, models\\net.py\", line 12, in forward\n    x = self.fc(x)\n";
  const std::string torchs = "  File \"lib/torch/nn/modules/linear.py\", line 134, in forward\n    return F.linear(x)";
  CHECK(ex::source_line_in(own + torchs) == "net.py:12: x = self.fc(x)");
  CHECK(ex::source_line_in(torchs) == "linear.py:134: return F.linear(x)");
  CHECK(ex::source_line_in("File \"<stdin>\", line 3, in forward\n" + torchs) == "<stdin>:3");
  CHECK(ex::source_line_in("no traceback").empty());
}

TEST_CASE("each call of a module is a place for a hook") {
  const std::string first = "root,,Net;fc,fc,torch.nn.Linear";
  const std::string second = "root,,Net;fc@1,fc,torch.nn.Linear";
  const Json sum =
      node("aten.add.Tensor", {{"self", tensor("x")}, {"other", tensor("c")}}, {tensor("d")}, "add,add,Add");
  ex::Program read = ex::ProgramReader::read(
      of_x({unary("x", "a", first), unary("a", "b", first), unary("b", "c", second), sum}, "d"));
  const std::vector<ex::HookSite> sites = ex::HookSiteFinder{read, "fc"}.find();
  REQUIRE(sites.size() == 2);
  CHECK(Slots{sites[1].last_node, sites[1].input.index, sites[1].output.index} == Slots{1, 0, 2});
  CHECK(Slots{sites[0].last_node, sites[0].input.index, sites[0].output.index} == Slots{2, 2, 3});
  check_refused([&] { ex::HookSiteFinder{read, "add"}.find(); }, {"'add' takes 2 and gives 1"});
}

}  // namespace exported_reader_tests
