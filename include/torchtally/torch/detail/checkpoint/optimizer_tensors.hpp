#pragma once

// What an optimizer remembers from step to step, such as its averages and step counts.

#include <torch/optim.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>
#include <utility>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/type_name.hpp"
#include "torchtally/torch/detail/checkpoint/archive_tree.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"

namespace torchtally::detail::optimizer_tensors {

inline std::string type_of(const torch::optim::Optimizer& optimizer) {
  const auto stock = stock_name(optimizer);
  return stock ? std::string{*stock} : type_name(typeid(optimizer));
}

/// For an optimizer whose fields are not known: what its save() writes. Empty if it does not override that.
inline nlohmann::json save_archive(const torch::optim::Optimizer& optimizer, TensorsByName& tensors) {
  archive_tree::Renames positions;  // LibTorch names a parameter by its address, which differs from run to run.
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& parameter : group.params()) {
      const auto address = reinterpret_cast<std::uintptr_t>(parameter.unsafeGetTensorImpl());
      positions.emplace(std::to_string(address), std::to_string(positions.size() + 1));
    }
  }
  return archive_tree::take_apart([&](auto& out) { optimizer.save(out); }, "archive", tensors, positions);
}

inline nlohmann::json save_fields(torch::optim::Optimizer& optimizer, const TensorsByName& parameters,
                                  TensorsByName& tensors) {
  if (const auto* fused = dynamic_cast<const AdamW*>(&optimizer)) fused->read_step_counts();
  nlohmann::json states = nlohmann::json::object();
  for (const auto& named : parameters) {
    const auto found = optimizer.state().find(named.second.unsafeGetTensorImpl());
    if (found == optimizer.state().end()) continue;
    nlohmann::json& state = states[named.first];
    const auto kind = visit_fields(*found->second, [&]<class Field>(const char* name, const Field& field) {
      if constexpr (!std::is_same_v<Field, at::Tensor>) {
        state[name] = field;
      } else if (field.defined()) {
        tensors[named.first + '.' + name] = field;
      }
    });
    if (!kind) {
      fail("Checkpoints", "{} must override save() and load(), as it keeps a state of its own kind",
           type_of(optimizer));
    }
    state["kind"] = *kind;
  }
  return states;
}

inline at::Tensor laid_out_like(const at::Tensor& parameter, const at::Tensor& saved, const std::string& name) {
  if (saved.sizes() != parameter.sizes()) {
    fail("Checkpoints", "the optimizer's '{}' has shape {}, expected {}", printable(name), c10::str(saved.sizes()),
         c10::str(parameter.sizes()));
  }
  if (saved.layout() != at::kStrided) return saved.to(parameter.device());
  const bool as_it_is = parameter.is_cpu() && parameter.is_contiguous() && saved.dtype() == parameter.dtype();
  return as_it_is ? saved : at::empty_like(parameter).copy_(saved);
}

inline void load_fields(torch::optim::Optimizer& optimizer, const TensorsByName& parameters,
                        const nlohmann::json& states, const TensorsByName& tensors) {
  optimizer.state().clear();
  for (const auto& item : states.items()) {
    const at::Tensor& parameter = parameters.at(item.key());
    auto state = make_state(item.value().at("kind").get<std::string>());
    if (!state) fail("Checkpoints", "unknown kind of optimizer state {}", dump(item.value().at("kind")));
    visit_fields(*state, [&]<class Field>(const char* name, Field& field) {
      if constexpr (!std::is_same_v<Field, at::Tensor>) {
        item.value().at(name).get_to(field);
      } else if (const std::string key = item.key() + '.' + name; tensors.contains(key)) {
        field = laid_out_like(parameter, tensors.at(key), key);
      }
    });
    optimizer.state()[parameter.unsafeGetTensorImpl()] = std::move(state);
  }
}

}  // namespace torchtally::detail::optimizer_tensors
