#include "accelerator/fake_accelerator.hpp"
#include "support/exported_files.hpp"
#include "support/paths.hpp"
#include "support/torch_test.hpp"

namespace moved_export_tests {

using namespace support::exported;

TEST_CASE("an exported model moves to another device, with the tensors that its graph makes") {
  fake::install();
  Records records = records_in(support::source_dir() / "tests/data/exported/fragile.pt2");
  Json file = Json::parse(records["models/model.json"]);
  const Json cpu = one("as_device", {{"type", "cpu"}, {"index", nullptr}});
  Json& whole = file["graph_module"];
  whole["graph"]["nodes"].push_back(
      node("aten.ones.default", {{"size", one("as_ints", {2})}, {"device", cpu}}, {tensor("made")}));
  whole["graph"]["outputs"].push_back(tensor("made"));
  whole["signature"]["output_specs"].push_back(one("user_output", one("arg", tensor("made"))));
  records["models/model.json"] = file.dump();

  torch::nn::Module parent;
  const auto model = parent.register_module("model", std::make_shared<torchtally::Exported>(load_records(records)));
  const torch::Tensor x = torch::rand({3, 4}) + 1;
  const torch::Tensor on_the_cpu = model->forward(x).detach();
  const torch::Tensor added = model->register_parameter("added", torch::ones(1));
  parent.to(fake::device);
  CHECK(added.device() == fake::device);
  const std::vector<torch::Tensor> outputs = model->outputs({x.to(fake::device)});
  CHECK(outputs[0].cpu().allclose(on_the_cpu));
  CHECK(outputs[1].device() == fake::device);
  outputs[0].sum().backward();
  CHECK(model->named_parameters()["gain"].grad().device() == fake::device);
  support::check_refused([&] { model->forward(x); }, {"input 'x'", "got cpu"});
}

}  // namespace moved_export_tests
