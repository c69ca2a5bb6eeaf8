#include <catch2/catch_test_macros.hpp>

#include "profile/scripted_step.hpp"
#include "torchtally/detail/profile/event_log.hpp"

namespace labels_test {

using scripted::Stage;
using Names = std::vector<std::string>;

TEST_CASE("labels: a call without weights belongs to the common ancestor of its neighbours") {
  scripted::Step step;
  step.module("block", "Block");
  step.module("block.mlp", "Mlp");
  const int up = step.layer("block.mlp.up");
  const int down = step.layer("block.mlp.down");
  const int norm = step.layer("block.norm", "nn.LayerNorm");
  step.forward("aten::to");
  step.forward("aten::linear", up);
  const int gelu = step.forward("aten::gelu");
  step.forward("aten::linear", down);
  step.forward("aten::add");
  step.forward("aten::layer_norm", norm);
  step.forward("aten::mse_loss");
  step.backward_of(gelu);
  CHECK(step.labels() ==
        Names{"(model)", "block.mlp.up", "block.mlp", "block.mlp.down", "block", "block.norm", "(model)", "block.mlp"});
}

TEST_CASE("labels: sibling dropouts each get their own call") {
  scripted::Step step;
  const int attention = step.layer("attention");
  const int up = step.layer("up");
  step.module("dropout", "nn.Dropout");
  const int down = step.layer("down");
  const int norm1 = step.layer("norm1", "nn.LayerNorm");
  const int norm2 = step.layer("norm2", "nn.LayerNorm");
  step.module("dropout1", "nn.Dropout");
  step.module("dropout2", "nn.Dropout");
  for (const auto& [before, after] : {std::pair{attention, norm1}, {up, down}, {down, norm2}}) {
    if (before != down) step.forward("aten::linear", before);
    step.forward("aten::dropout");
    step.forward("aten::linear", after);
  }
  CHECK(step.labels() == Names{"attention", "dropout1", "norm1", "up", "dropout", "down", "dropout2", "norm2"});
}

TEST_CASE("labels: a tied weight has a row for each use") {
  scripted::Step step;
  const int embedding = step.module("tokens", "nn.Embedding");
  const int hidden = step.layer("hidden");
  std::vector owners{embedding};
  std::string head = "tokens (linear)";
  SECTION("where only the embedding owns it") {}
  SECTION("where the head owns it too") {
    head = "head";
    owners.push_back(step.module("head", "nn.Linear"));
  }
  const int tied = step.weight_of(owners);
  step.forward("aten::embedding", tied);
  step.forward("aten::linear", hidden);
  step.backward_of(step.forward("aten::linear", tied));
  CHECK(step.labels() == Names{"tokens", "hidden", head, head});
}

TEST_CASE("labels: what a loop does between LibTorch's layers is not theirs") {
  scripted::Step step;
  step.module("net", "Recurrent");
  const int cell = step.layer("net.cell", "nn.LSTMCell");
  step.module("net.layers", "nn.ModuleList");
  const int first = step.layer("net.layers.0");
  const int second = step.layer("net.layers.1");
  for (const int weight : {cell, cell, first}) {
    step.forward("aten::linear", weight);
    step.forward("aten::mul");
  }
  step.forward("aten::linear", second);
  CHECK(step.labels() == Names{"net.cell", "net", "net.cell", "net", "net.layers.0", "net", "net.layers.1"});
}

TEST_CASE("labels: a plain Module keeps the calls between its children, unless it is a list") {
  scripted::Step step;
  step.module("layers", "nn.Module");
  step.module("layers.0", "Block");
  step.module("layers.0.attention", "nn.Module");
  const int in = step.layer("layers.0.attention.in", "Projection");
  const int out = step.layer("layers.0.attention.out", "Projection");
  const int next = step.layer("layers.1", "Block");
  step.forward("aten::addmm", in);
  step.forward("aten::scaled_dot_product_attention");
  step.forward("aten::addmm", out);
  step.forward("aten::add");
  step.forward("aten::addmm", next);
  CHECK(step.labels() ==
        Names{"layers.0.attention.in", "layers.0.attention", "layers.0.attention.out", "layers.0", "layers.1"});
}

TEST_CASE("labels: a child of your own without weights gets the calls at its place") {
  scripted::Step step{"Sequential"};
  const int first = step.layer("0");
  step.module("1", "Shuffle");
  const int second = step.layer("2");
  step.forward("aten::linear", first);
  step.forward("aten::clone");
  step.forward("aten::linear", second);
  CHECK(step.labels() == Names{"0", "1", "2"});
}

TEST_CASE("labels: an optimizer that the loop does not book is found, and a teacher's pass is not taken for it") {
  scripted::Step step;
  const int weight = step.layer("layer");
  step.backward_of(step.forward("aten::linear", weight));
  step.update("aten::norm", Stage::forward);
  scripted::row(step.events.calls, step.update("aten::add_", Stage::forward)).updates_a_weight = true;
  step.update("aten::linear", Stage::forward);
  step.forward("aten::linear", weight);
  CHECK(step.labels() == Names{"layer", "layer", "(optimizer)", "(optimizer)", "(model)", "layer"});
}

TEST_CASE("labels: without a model no call has a module") {
  scripted::Step step;
  step.model = {};
  step.backward_of(step.forward("aten::linear"));
  CHECK(step.labels() == Names{"", ""});
  CHECK(step.events.call(1).origin == 0);
}

TEST_CASE("labels: the calls of a model from Python keep their modules, and the calls around it stay outside") {
  scripted::Step step;
  step.module("body", "py.Body");
  const int tied = step.layer("body.embed", "py.Embedding");
  step.module("body.act", "py.ReLU");
  step.module("body.shuffle", "py.Shuffle");
  step.module("body.head", "py.Linear");
  const int last = step.layer("last");
  for (int pass = 0; pass < 2; ++pass) {
    step.from_python("aten::embedding", "body.embed", "m.py:1", tied);
    step.from_python("aten::linear", "body.head", "m.py:2", tied);
    step.forward(pass == 0 ? "aten::relu" : "aten::clone");
  }
  step.forward("aten::linear", last);
  const int of_head = step.backward_of(1);
  const int of_relu = step.backward_of(2);
  CHECK(step.labels() == Names{"body.embed", "body.head", "(model)", "body.embed", "body.head", "(model)", "last",
                               "body.head", "(model)"});
  CHECK(line_of(step.events, of_head) == "m.py:2");
  CHECK(line_of(step.events, of_relu).empty());
}

TEST_CASE("a line of Python is kept once, and a long one is cut between two characters") {
  scripted::EventLog log;
  std::string accents = "x";
  for (int count = 0; count < 1000; ++count) accents += "é";
  CHECK(log.add_line("m.py:1") == 0);
  CHECK(log.add_line(accents) == 1);
  CHECK(log.add_line("m.py:1") == 0);
  CHECK(log.events.lines == Names{"m.py:1", accents.substr(0, 239) + "..."});
}

TEST_CASE("a step of a million operators is kept in few entries, and loses no time") {
  using scripted::EventLog;
  EventLog log;
  for (int index = 0; index < 1'000'000; ++index) {
    const int call = log.add(scripted::Call{.name = index % 3});
    log.add(scripted::Kernel{.name = index % 3, .call = call, .seconds = 1, .shapes = {index, scripted::end_of_shape}});
  }
  CHECK(std::ssize(log.events.calls) < EventLog::exact_entries + 5000);
  CHECK(std::ssize(log.events.kernels) < EventLog::exact_entries + 5000);
  double seconds = 0;
  int calls = 0;
  for (const scripted::Kernel& kernel : log.events.kernels) seconds += kernel.seconds;
  for (const scripted::Call& call : log.events.calls) calls += call.count;
  CHECK(seconds == 1e6);
  CHECK(calls == 1'000'000);
}

}  // namespace labels_test
