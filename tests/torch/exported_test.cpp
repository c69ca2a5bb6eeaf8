#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <algorithm>
#include <string>
#include <vector>

#include "support/exported_files.hpp"
#include "support/paths.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torch/exported.hpp"
#include "torchtally/torch/mixed_precision.hpp"

namespace exported_tests {
namespace {

using namespace support::exported;
using support::check_refused;
using torch::Tensor;
using torchtally::Exported;

std::filesystem::path stored(const std::string& name) { return support::source_dir() / "tests/data/exported" / name; }

Tensor loss_of(Exported& model) {
  const Tensor tokens = (torch::arange(15) * 7 % 32).view({3, 5});
  return model.forward(tokens, (tokens + 1) % 32);
}

Json of_x(const std::vector<Json>& nodes, const std::vector<Json>& outputs) {
  return program({{"x", form({symbol("s0")})}}, nodes, outputs);
}

Json times(const std::string& from, const Json& factor, const std::string& to) {
  return node("aten.mul.Tensor", {{"self", tensor(from)}, {"other", factor}}, {tensor(to)});
}

struct Warnings : c10::WarningHandler {
  void process(const c10::Warning& warning) override { all.push_back(warning.msg()); }
  std::vector<std::string> all;
};

}  // namespace

TEST_CASE("a file from torch 2.11 trains to Python's losses, and evaluates to Python's with its eval file") {
  const Json expected = Json::parse(support::read_file(stored("expected.json")));
  Exported model{stored("tiny.pt2"), {.eval_file = stored("tiny_eval.pt2")}};
  torch::optim::SGD optimizer{model.parameters(), 0.1};
  torch::manual_seed(1);
  for (const Json& wanted : expected["losses"]) {
    optimizer.zero_grad();
    const Tensor loss = loss_of(model);
    CHECK(std::abs(loss.item<double>() - wanted.get<double>()) < 1e-6);
    loss.backward();
    optimizer.step();
  }
  model.eval();
  CHECK(std::abs(loss_of(model).item<double>() - expected["eval_loss_after"].get<double>()) < 1e-6);
  CHECK(model.named_buffers()["stats.num_batches_tracked"].item<int>() == 3);
  CHECK(model.named_parameters().contains("embed.weight"));
  CHECK_FALSE(model.named_parameters().contains("head.weight"));
  CHECK(model.named_modules("", false)["blocks.1.mlp.3"]->name() == "Dropout");
}

TEST_CASE("eval mode is refused for a graph of training mode, and says how to export for it") {
  Exported model{stored("tiny.pt2")};
  model.eval();
  check_refused([&] { loss_of(model); }, {"dropout", "'blocks.0.mlp.3'", "models.py:", "model.eval()", "eval_file"});
  model.train();
  model.named_children()["stats"]->eval();
  check_refused([&] { loss_of(model); }, {"'stats' is in another mode"});
  check_refused([] { Exported{stored("tiny.pt2"), {.eval_file = stored("fragile.pt2")}}; },
                {"fragile.pt2", "another model", "'gain'"});

  Exported noisy = load(of_x({node("aten.randn_like.default", {{"self", tensor("x")}}, {tensor("y")})}, {tensor("y")}));
  noisy.eval();
  check_refused([&] { noisy.forward(torch::ones(2)); }, {"randn_like"});
}

TEST_CASE("a graph of eval mode runs in eval mode, and warns once if it is trained") {
  Warnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard{&warnings};
  Exported model{stored("tiny_eval.pt2")};
  model.eval();
  const Tensor loss = loss_of(model);
  CHECK(warnings.all.empty());
  model.train();
  CHECK(loss_of(model).equal(loss));
  loss_of(model);
  REQUIRE(warnings.all.size() == 1);
  CHECK_THAT(warnings.all[0], Catch::Matchers::ContainsSubstring("exported in eval mode"));
}

TEST_CASE("a graph that shows no mode warns in eval mode, unless it is given as the eval file") {
  Warnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard{&warnings};
  const bool is_given = GENERATE(true, false);
  Exported model{stored("fragile.pt2"), {.eval_file = is_given ? stored("fragile.pt2") : ""}};
  const Tensor in_training = model.forward(torch::ones({2, 4}));
  model.eval();
  CHECK(model.forward(torch::ones({2, 4})).equal(in_training));
  CHECK(warnings.all.size() == (is_given ? 0 : 1));
}

TEST_CASE("an eval file that was exported in training mode gets a warning") {
  Warnings warnings;
  const c10::WarningUtils::WarningHandlerGuard guard{&warnings};
  const bool is_right = GENERATE(true, false);
  const Exported model{stored("tiny.pt2"), {.eval_file = stored(is_right ? "tiny_eval.pt2" : "tiny.pt2")}};
  CHECK(warnings.all.size() == (is_right ? 0 : 1));
}

TEST_CASE("a mask of float32's lowest number fits under mixed precision") {
  const Json lowest = one("as_float", std::numeric_limits<float>::lowest());
  const Json mask = node("aten.gt.Scalar", {{"self", tensor("x")}, {"other", integer(0)}}, {tensor("mask")});
  const Json fill = node("aten.masked_fill.Scalar",
                         {{"self", tensor("x")}, {"mask", tensor("mask")}, {"value", lowest}}, {tensor("y")});
  Exported model = load(of_x({mask, fill}, {tensor("y")}));
  const torchtally::Autocast autocast{torch::kCPU, torch::kBFloat16};
  CHECK(model.forward(torch::ones(1)).item<float>() == std::numeric_limits<float>::lowest());
  CHECK(model.forward(torch::ones(1, torch::kBFloat16)).item<float>() ==
        float{std::numeric_limits<at::BFloat16>::lowest()});
}

TEST_CASE("inputs of a wrong number, type or shape are refused by name") {
  Exported model{stored("tiny.pt2")};
  const Tensor good = torch::zeros({2, 3}, torch::kLong);
  check_refused([&] { model.forward(good); }, {"expected 2 inputs (tokens, targets), got 1"});
  check_refused([&] { model.forward(good, good.to(torch::kFloat)); }, {"'targets'", "dtype Long, got Float"});
  check_refused([&] { model.forward(Tensor{}, good); }, {"'tokens'", "undefined"});
  check_refused([&] { model.forward(good, good.t()); }, {"'targets'", "of 'tokens'", "[3, 2]"});
  check_refused([&] { model.forward(good.to(torch::kMeta), good); }, {"'tokens'", "on cpu, got meta"});
  CHECK_THROWS_WITH(model.forward(good + 99, good), Catch::Matchers::ContainsSubstring("in 'embed' (models.py:"));
}

TEST_CASE("a file that is cut off or of another kind is refused at load") {
  const support::TempDir dir;
  const std::filesystem::path file = dir.path() / "model.pt2";
  const auto open = [&] { Exported{file}; };
  check_refused(open, {"model.pt2", "No such file"});
  const std::string whole = support::read_file(stored("tiny.pt2"));
  for (const std::size_t size : {std::size_t{3}, whole.size() / 2, whole.size() - 1}) {
    support::write_file(file, whole.substr(0, size));
    check_refused(open, {"model.pt2", "cut off"});
  }
  support::write_file(file, "");
  check_refused(open, {"no .pt2 file", "torch.export.save"});
  torch::jit::Module{"Empty"}.save(file.string());
  check_refused(open, {"TorchScript"});
  check_refused([] { load_records({{"data.pkl", ""}}); }, {"torch.save", "nothing is unpickled"});

  Records records = records_in(stored("fragile.pt2"));
  records["data/sample_inputs/model.pt"] = "not a pickle, and never read";
  CHECK_NOTHROW(load_records(records));
  records["data/weights/weight_0"].pop_back();
  check_refused([&] { load_records(records); }, {"damaged", "its record has"});
  records.erase("data/weights/weight_0");
  check_refused([&] { load_records(records); }, {"damaged", "no record 'data/weights/weight_0'"});
}

TEST_CASE("every operator that is missing or reaches outside is named at load") {
  torch::Library library{torch::Library::DEF, "exported_tests", std::nullopt, __FILE__, __LINE__};
  library.def("twice(Tensor x) -> Tensor", [](const Tensor& x) { return 2 * x; });
  library.def("fetch(Tensor x, str image_url) -> Tensor");
  const auto call = [](const std::string& target) { return node(target, {{"x", tensor("x")}}, {tensor("y")}); };
  CHECK(load(of_x({call("exported_tests.twice.default")}, {tensor("y")})).forward(torch::ones(1)).item<int>() == 2);

  const Json inner = subgraph({tensor("x")}, {call("mine.inside.default")}, {tensor("y")});
  const Json region = node("higher_order.wrap_with_set_grad_enabled",
                           {{"", one("as_bool", false)}, {"", inner}, {"", tensor("x")}}, {tensor("y")});
  const Json file = of_x({call("mine.first.default"), region, call(".os.system"), call("aten.sin.default"),
                          call("higher_order.flex_attention"), call("aten.from_file.default"),
                          call("_c10d_functional.all_reduce.default"), call("exported_tests.fetch.default")},
                         {tensor("y")});
  const std::string message = check_refused(
      [&] { load(file); }, {"mine::first", "mine::inside", "os.system", "aten::sin with", "flex_attention"});
  const std::string forbidden = message.substr(0, message.find("not registered"));
  for (const char* name : {"files or the network", "aten::from_file", "all_reduce", "exported_tests::fetch"}) {
    CHECK_THAT(forbidden, Catch::Matchers::ContainsSubstring(name));
  }
}

TEST_CASE("a value is freed once the graph has used it") {
  Exported model{stored("tiny.pt2")};
  std::optional<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> early;
  std::optional<bool> was_freed;
  model.register_forward_hook("blocks.0.mlp.0", [&](const Tensor& /*input*/, const Tensor& output) {
    early.emplace(output.getIntrusivePtr());
    return output;
  });
  model.register_forward_hook("blocks.0.mlp.2", [&](const Tensor& /*input*/, const Tensor& output) {
    was_freed = early && early->expired();
    return output;
  });
  const torch::NoGradGuard no_grad;
  loss_of(model);
  CHECK(was_freed == true);
}

TEST_CASE("a forward hook sees a module's input, and replaces its output") {
  Exported model{stored("fragile.pt2")};
  const Tensor x = torch::full({2, 4}, 4.0);
  model.register_forward_hook("root", [](const Tensor& input, const Tensor& output) { return input + output; });
  model.register_forward_hook("root", [](const Tensor& /*input*/, const Tensor& output) { return 2 * output; });
  const auto weights = model.named_parameters();
  CHECK(model.forward(x).allclose(torch::linear(3 * x, weights["out.weight"], weights["out.bias"])));
  const auto same = [](const Tensor& /*input*/, const Tensor& output) { return output; };
  check_refused([&] { model.register_forward_hook("rot", same); }, {"a module that runs, got 'rot'"});

  Exported nested{stored("tiny.pt2")};
  std::string order;
  for (const std::string name : {"blocks.0.mlp", "blocks.0.mlp.3"}) {
    nested.register_forward_hook(name, [&order, name](const Tensor& /*input*/, const Tensor& output) {
      order += name + ' ';
      return output;
    });
  }
  loss_of(nested);
  CHECK(order == "blocks.0.mlp.3 blocks.0.mlp ");
}

TEST_CASE("regions and branches of a graph do what they did in Python") {
  const Json doubled = subgraph({tensor("x")}, {times("x", integer(2), "y")}, {tensor("y")});
  const Json halved = subgraph({tensor("x")}, {times("x", one("as_float", 0.5), "y")}, {tensor("y")});
  const Json product = subgraph(
      {tensor("x")}, {node("aten.matmul.default", {{"self", tensor("x")}, {"other", tensor("x")}}, {tensor("y")})},
      {tensor("y")});
  const Json is_long = one("as_sym_bool", one("as_name", "long"));
  const bool casts = GENERATE(true, false);
  Exported model = load(of_x(
      {node("aten.sym_size.int", {{"self", tensor("x")}, {"dim", integer(0)}}, {size("n")}),
       node("._operator.gt", {{"a", size("n")}, {"b", integer(2)}}, {is_long}),
       node("higher_order.cond", {{"", is_long}, {"", doubled}, {"", halved}, {"", tensors("x")}}, {tensor("chosen")}),
       node("higher_order.wrap_with_set_grad_enabled", {{"", one("as_bool", false)}, {"", doubled}, {"", tensor("x")}},
            {tensor("fixed")}),
       node("higher_order.wrap_with_autocast",
            {{"", one("as_string", "cpu")},
             {"", one("as_scalar_type", 13)},
             {"", one("as_bool", casts)},
             {"", one("as_bool", false)},
             {"", product},
             {"", tensor("x")}},
            {tensor("cast")})},
      {tensor("chosen"), tensor("fixed"), tensor("cast"), size("n"), one("as_none", true)}));

  std::optional<torchtally::Autocast> around;
  if (!casts) around.emplace(torch::kCPU, torch::kBFloat16);
  const std::vector<Tensor> outputs = model.outputs({torch::ones(3, torch::requires_grad())});
  CHECK(outputs[0].equal(torch::full(3, 2.0)));
  CHECK(outputs[0].requires_grad());
  CHECK_FALSE(outputs[1].requires_grad());
  CHECK(outputs[2].scalar_type() == (casts ? torch::kBFloat16 : torch::kFloat));
  CHECK(outputs[3].item<int>() == 3);
  CHECK_FALSE(outputs[4].defined());
  CHECK(model.forward(torch::ones(2)).equal(torch::full(2, 0.5)));
  CHECK(at::autocast::is_autocast_enabled(at::kCPU) == !casts);
}

TEST_CASE("a graph that was exported on a GPU runs on a CPU") {
  const Json gpu = one("as_device", {{"type", "cuda"}, {"index", 0}});
  const Json ones = node("aten.ones.default", {{"size", one("as_ints", {2})}, {"device", gpu}}, {tensor("ones")});
  Exported model =
      load(program({{"x", form({integer(2)}, "cuda")}}, {ones, times("x", tensor("ones"), "y")}, {tensor("y")}));
  CHECK(model.forward(torch::full(2, 3.0)).equal(torch::full(2, 3.0)));
}

TEST_CASE("an exported model changes its floating-point type, unless its graph names the old one") {
  Exported model{stored("tiny.pt2")};
  const Tensor added = model.register_parameter("added", torch::ones(1));
  model.to(torch::kDouble);
  CHECK(added.scalar_type() == torch::kDouble);
  CHECK(loss_of(model).scalar_type() == torch::kDouble);
  CHECK(model.named_buffers()["stats.num_batches_tracked"].scalar_type() == torch::kLong);

  Records records = records_in(stored("fragile.pt2"));
  Json file = Json::parse(records["models/model.json"]);
  file["graph_module"]["graph"]["nodes"].push_back(
      node("aten.to.dtype", {{"self", tensor("x")}, {"dtype", one("as_scalar_type", 7)}}, {tensor("cast")}));
  records["models/model.json"] = file.dump();
  check_refused([&] { load_records(records).to(torch::kDouble); }, {"to Double", "aten.to.dtype asks for Float"});
}

}  // namespace exported_tests
