#pragma once

// What training may change about a model beside the values of its tensors.

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>

#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "torchtally/torch/detail/checkpoint/tensor_form.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail::model_settings {

/// Gets a setting's key and its present value, and a function that changes it.
using Visitor = std::function<void(const std::string& key, const nlohmann::json&,
                                   const std::function<void(const nlohmann::json&)>&)>;

template <class... Dropout>
void visit_dropout(torch::nn::Module& module, const std::string& name, const Visitor& visit) {
  const auto visit_as = [&](auto* layer) {
    if (layer == nullptr) return;
    visit("p of " + name, layer->options.p(), [&](const nlohmann::json& p) { layer->options.p(p.get<double>()); });
  };
  (visit_as(module.as<Dropout>()), ...);
}

template <class... BatchNorm>
void visit_batch_norm(torch::nn::Module& module, const std::string& name, const Visitor& visit) {
  const auto visit_as = [&](auto* layer) {
    if (layer == nullptr) return;
    std::optional<double>& momentum = layer->options.momentum();
    visit("momentum of " + name, momentum ? nlohmann::json(*momentum) : nlohmann::json(),
          [&](const nlohmann::json& to) { momentum = to.is_null() ? std::nullopt : std::optional{to.get<double>()}; });
  };
  (visit_as(module.as<BatchNorm>()), ...);
}

/// Parents come first, as train() also sets the mode of all below.
// NOLINTNEXTLINE(misc-no-recursion)
inline void visit_modules(torch::nn::Module& module, const std::string& name, const Visitor& visit) {
  namespace nn = torch::nn;
  visit("training of " + name, module.is_training(), [&](const nlohmann::json& on) { module.train(on.get<bool>()); });
  visit_dropout<nn::Dropout, nn::Dropout2d, nn::Dropout3d, nn::AlphaDropout, nn::FeatureAlphaDropout>(module, name,
                                                                                                      visit);
  visit_batch_norm<nn::BatchNorm1d, nn::BatchNorm2d, nn::BatchNorm3d>(module, name, visit);
  for (const auto& child : module.named_children()) visit_modules(*child.value(), name + '.' + child.key(), visit);
}

/// A script's mode is one of its attributes.
// NOLINTNEXTLINE(misc-no-recursion)
inline void visit_modules(torch::jit::Module module, const std::string& name, const Visitor& visit) {
  for (const auto& attribute : module.named_attributes(/*recurse=*/false)) {
    const c10::IValue& value = attribute.value;
    const auto visit_as = [&]<class Number>(Number number) {
      visit(attribute.name + " of " + name, number,
            [&](const nlohmann::json& to) { module.setattr(attribute.name, to.get<Number>()); });
    };
    if (value.isBool()) visit_as(value.toBool());
    if (value.isInt()) visit_as(value.toInt());
    if (value.isDouble()) visit_as(value.toDouble());
    if (value.isModule()) visit_modules(value.toModule(), name + '.' + attribute.name, visit);
  }
}

inline std::string form_key(const std::string& tensor) { return "form of " + tensor; }

inline void for_each(const ModelHandle& model, const Visitor& visit) {
  model.visit([&](auto& module) { visit_modules(module, "", visit); });
  for (const safetensors::NamedTensor& named : model.weights()().tensors) {
    const at::Tensor& tensor = named.tensor;
    if (!is_storable(tensor)) continue;
    visit(form_key(named.name), form_of(tensor),
          [&](const nlohmann::json& form) { replace_data(tensor, empty_of_form(form, tensor.device())); });
    if (!tensor.is_leaf()) continue;
    visit("requires_grad of " + named.name, tensor.requires_grad(),
          [&](const nlohmann::json& on) { tensor.set_requires_grad(on.get<bool>()); });
  }
}

inline nlohmann::json read(const ModelHandle& model) {
  nlohmann::json settings = nlohmann::json::object();
  for_each(model,
           [&](const std::string& key, const nlohmann::json& value, const auto& /*set*/) { settings[key] = value; });
  return settings;
}

/// The other settings keep their values. A tensor whose form changes loses its values.
inline void apply(const ModelHandle& model, const nlohmann::json& changes) {
  if (changes.empty()) return;
  nlohmann::json wanted = read(model);
  wanted.update(changes);
  for_each(model, [&](const std::string& key, const nlohmann::json& value, const auto& set) {
    if (wanted.contains(key) && wanted.at(key) != value) set(wanted.at(key));
  });
}

}  // namespace torchtally::detail::model_settings
