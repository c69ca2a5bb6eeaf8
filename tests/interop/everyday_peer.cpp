// The C++ side of test_everyday.py. Usage: everyday_peer MODE TENSORS.safetensors OPTIONS. It prints JSON.

#include <torchtally/torchtally.hpp>

namespace tt = torchtally;
using nlohmann::json;
using torch::Tensor;
using Tensors = std::map<std::string, Tensor>;

namespace {

std::vector<double> numbers_of(const Tensor& tensor) {
  const Tensor flat = tensor.detach().to(torch::kDouble).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

json metrics(const Tensors& tensors) {
  torch::nn::Linear model{1, 1};
  const auto step = [&](const Tensor& rows, tt::Context& ctx) {
    ctx.gather("logits", tensors.at("logits").index_select(0, rows));
    ctx.gather("labels", tensors.at("labels").index_select(0, rows));
    return model->bias.sum();
  };
  const std::vector<Tensor> batches = torch::arange(tensors.at("labels").size(0)).split(37);
  tt::Trainer trainer{model, torch::optim::SGD{model->parameters(), 0.0}, batches, step};
  trainer.set_evaluation(batches, step);
  trainer.set_metrics(tt::ClassificationMetrics{});
  json figures;
  for (const auto& [key, value] : trainer.evaluate()) figures[key] = value.number().value_or(-1);
  return figures;
}

json ema(const Tensors& tensors, const json& options) {
  torch::nn::Sequential model{torch::nn::Linear{4, 3}, torch::nn::BatchNorm1d{3}};
  for (const auto& named : model->named_parameters()) named.value().data().copy_(tensors.at(named.key()));
  const auto step = [&](const Tensor& batch) { return (model->forward(batch) - batch.slice(1, 1)).square().mean(); };
  tt::Trainer trainer{model, torch::optim::SGD{model->parameters(), 0.1}, tensors.at("batches").unbind(), step};
  const tt::Ema& average = trainer.add_callback(tt::Ema{{.decay = options.at("decay"), .evaluate = true}});
  trainer.train();
  json result;
  for (const auto& [name, tensor] : average.save_tensors()) result[name] = numbers_of(tensor);
  const auto forward = [&](const Tensor& batch) { return model->forward(batch); };
  result["predicted"] = numbers_of(trainer.predict(tensors.at("batches").unbind(), forward));
  return result;
}

json plateau(const Tensors& tensors, const json& options) {
  torch::optim::SGD optimizer{std::vector{torch::ones({})}, 0.1};
  optimizer.add_param_group({{torch::ones({})}, std::make_unique<torch::optim::SGDOptions>(1e-6)});
  tt::Run run;
  run.attach<torch::optim::Optimizer&>(optimizer);
  tt::configure(run, tt::Config::from_json(json{{"callbacks", {{"reduce_on_plateau", options}}}}));
  run.begin();
  json rates;
  for (const double value : numbers_of(tensors.at("values"))) {
    run.log_evaluation({{"eval_loss", value}});
    for (const auto& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  }
  run.end();
  return rates;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::string mode = argv[1];
  const Tensors tensors = tt::read_safetensors(argv[2]).tensors;
  const json options = json::parse(argv[3]);
  if (mode == "metrics") fmt::print("{}\n", metrics(tensors).dump());
  if (mode == "ema") fmt::print("{}\n", ema(tensors, options).dump());
  if (mode == "plateau") fmt::print("{}\n", plateau(tensors, options).dump());
}
