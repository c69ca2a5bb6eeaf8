#pragma once

#include <torch/optim.h>

#include <memory>
#include <optional>
#include <string_view>
#include <typeinfo>

#include "torchtally/torch/adamw.hpp"

namespace torchtally::detail {

/// Calls visit(name, field) for each tensor and count that one of LibTorch's optimizers keeps for a parameter, and
/// gives the kind of state. Absent for a kind that LibTorch does not ship.
template <class Visitor>
std::optional<std::string_view> visit_fields(torch::optim::OptimizerParamState& state, const Visitor& visit) {
  namespace optim = torch::optim;
  const auto visit_adam = [&](auto& adam) {
    visit("step", adam.step());
    visit("exp_avg", adam.exp_avg());
    visit("exp_avg_sq", adam.exp_avg_sq());
    visit("max_exp_avg_sq", adam.max_exp_avg_sq());
  };
  if (auto* adamw = dynamic_cast<optim::AdamWParamState*>(&state)) {
    visit_adam(*adamw);
    return "AdamW";
  }
  if (auto* adam = dynamic_cast<optim::AdamParamState*>(&state)) {
    visit_adam(*adam);
    return "Adam";
  }
  if (auto* sgd = dynamic_cast<optim::SGDParamState*>(&state)) {
    visit("momentum_buffer", sgd->momentum_buffer());
    return "SGD";
  }
  if (auto* adagrad = dynamic_cast<optim::AdagradParamState*>(&state)) {
    visit("step", adagrad->step());
    visit("sum", adagrad->sum());
    return "Adagrad";
  }
  if (auto* rmsprop = dynamic_cast<optim::RMSpropParamState*>(&state)) {
    visit("step", rmsprop->step());
    visit("square_avg", rmsprop->square_avg());
    visit("momentum_buffer", rmsprop->momentum_buffer());
    visit("grad_avg", rmsprop->grad_avg());
    return "RMSprop";
  }
  return std::nullopt;
}

/// Null for a kind that visit_fields does not give.
inline std::unique_ptr<torch::optim::OptimizerParamState> make_state(std::string_view kind) {
  namespace optim = torch::optim;
  if (kind == "AdamW") return std::make_unique<optim::AdamWParamState>();
  if (kind == "Adam") return std::make_unique<optim::AdamParamState>();
  if (kind == "SGD") return std::make_unique<optim::SGDParamState>();
  if (kind == "Adagrad") return std::make_unique<optim::AdagradParamState>();
  if (kind == "RMSprop") return std::make_unique<optim::RMSpropParamState>();
  return nullptr;
}

/// The name of an optimizer whose fields are known: LibTorch's own, and ours. A class derived from one may keep more.
inline std::optional<std::string_view> stock_name(const torch::optim::Optimizer& optimizer) {
  namespace optim = torch::optim;
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(optim::AdamW) || type == typeid(AdamW)) return "AdamW";
  if (type == typeid(optim::Adam)) return "Adam";
  if (type == typeid(optim::SGD)) return "SGD";
  if (type == typeid(optim::Adagrad)) return "Adagrad";
  if (type == typeid(optim::RMSprop)) return "RMSprop";
  return std::nullopt;
}

}  // namespace torchtally::detail
