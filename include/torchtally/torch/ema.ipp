#pragma once

#include <ATen/ATen.h>

#include <map>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/torch/detail/profile/model_map.hpp"
#include "torchtally/torch/ema.hpp"

namespace torchtally {
namespace detail {

/// In 16 bits, a thousandth of a change would be rounded away.
inline at::Tensor copy_to_average(const at::Tensor& values, const at::Tensor& parameter) {
  const at::ScalarType type = parameter.element_size() < 4 ? at::kFloat : parameter.scalar_type();
  return values.detach().to(parameter.device(), type, /*non_blocking=*/false, /*copy=*/true);
}

/// Puts other values into parameters, and their own back at its end. It writes through data(), so autograd takes a
/// graph that was made before for unharmed, as it then is.
class ReplacedParameters {
 public:
  ReplacedParameters() = default;
  ReplacedParameters(const ReplacedParameters&) = delete;
  ReplacedParameters& operator=(const ReplacedParameters&) = delete;

  /// Backwards, as two parameters may share memory.
  ~ReplacedParameters() {
    for (; !own_.empty(); own_.pop_back()) own_.back().first.data().copy_(own_.back().second);
  }

  void replace(const at::Tensor& parameter, const at::Tensor& values) {
    own_.emplace_back(parameter, parameter.data().clone());
    parameter.data().copy_(values);
  }

 private:
  std::vector<std::pair<at::Tensor, at::Tensor>> own_;
};

}  // namespace detail

TORCHTALLY_INLINE Ema::Ema(EmaOptions options) : options_(options) {
  if (!detail::is_within(options.decay, 0, 1)) {
    detail::fail("Ema", "decay must be from 0 to 1, got {}", options.decay);
  }
}

TORCHTALLY_INLINE std::shared_ptr<void> Ema::use() const {
  const auto replaced = std::make_shared<detail::ReplacedParameters>();
  if (averages_.empty()) return replaced;
  for (const auto& [name, parameter] : parameters_) replaced->replace(parameter, averages_.at(name));
  return replaced;
}

TORCHTALLY_INLINE void Ema::on_train_begin(Context& ctx) {
  find_parameters(ctx);
  if (!ctx.state.resumed) loop_tells_of_updates_ = false;
  if (detail::services_of(ctx).insight().is_the_trainers) loop_tells_of_updates_ = true;
  if (ctx.state.resumed && !was_loaded_) ctx.warn("[Ema] the checkpoint has no average, so one starts here");
  if (!ctx.state.resumed || !was_loaded_) averages_.clear();
  was_loaded_ = false;
  step_has_updated_ = false;
  if (averages_.empty()) return;
  require_a_fitting_average();
  for (auto& [name, average] : averages_) average = detail::copy_to_average(average, parameters_.at(name));
}

TORCHTALLY_INLINE void Ema::on_optimizer_step(Context& /*ctx*/) {
  loop_tells_of_updates_ = true;
  step_has_updated_ = true;
}

TORCHTALLY_INLINE void Ema::on_step_end(Context& /*ctx*/) {
  if (step_has_updated_ || !loop_tells_of_updates_) update();
  step_has_updated_ = false;
}

TORCHTALLY_INLINE std::string Ema::name() const { return "Ema"; }

TORCHTALLY_INLINE nlohmann::json Ema::save_state() const { return {{"loop_tells_of_updates", loop_tells_of_updates_}}; }

TORCHTALLY_INLINE void Ema::load_state(const nlohmann::json& state) {
  state.at("loop_tells_of_updates").get_to(loop_tells_of_updates_);
}

TORCHTALLY_INLINE void Ema::load_tensors(const std::map<std::string, at::Tensor>& tensors) {
  averages_ = tensors;
  was_loaded_ = true;
}

TORCHTALLY_INLINE void Ema::find_parameters(const Context& ctx) {
  const std::optional<detail::ModelHandle> model = detail::profile::model_of(model_, ctx);
  if (!model) detail::fail("Ema", "there is no model to average; make it as Ema(model, options)");
  std::vector<detail::safetensors::NamedTensor> named;
  model->visit([&](const auto& module) { detail::safetensors::append_tensors(module.named_parameters(), named); });
  parameters_.clear();
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : named) {
    if (!parameter.defined() || !(parameter.is_floating_point() || parameter.is_complex())) continue;
    if (parameter.layout() != at::kStrided) {
      if (parameter.requires_grad())
        ctx.warn(fmt::format("[Ema] '{}' is not a dense tensor, so it is not averaged", detail::printable(name)));
      continue;
    }
    const bool is_new = seen.insert(parameter.unsafeGetTensorImpl()).second;
    if (is_new) parameters_.emplace(name, parameter);
  }
}

TORCHTALLY_INLINE void Ema::require_a_fitting_average() const {
  const auto require_within = [](const auto& some, const auto& others) {
    for (const auto& [name, tensor] : some) {
      if (others.contains(name) && others.at(name).sizes() == tensor.sizes()) continue;
      detail::fail("Ema", "the saved average is of another model: only one of the two has '{}' in that shape",
                   printable(name));
    }
  };
  require_within(parameters_, averages_);
  require_within(averages_, parameters_);
}

TORCHTALLY_INLINE void Ema::update() {
  const at::NoGradGuard no_grad;
  if (averages_.empty()) {
    for (const auto& [name, parameter] : parameters_) averages_[name] = detail::copy_to_average(parameter, parameter);
    return;
  }
  std::vector<at::Tensor> averages;
  std::vector<at::Tensor> parameters;
  for (const auto& [name, parameter] : parameters_) {
    const at::Tensor& average = averages_.at(name);
    if (average.dtype() == parameter.dtype() && average.device() == parameter.device()) {
      averages.push_back(average);
      parameters.push_back(parameter);
    } else {
      average.lerp_(parameter.to(average.options()), 1 - options_.decay);  // One wide copy at a time.
    }
  }
  if (!averages.empty()) at::_foreach_lerp_(averages, parameters, 1 - options_.decay);
}

TORCHTALLY_INLINE detail::Recipe detail::make_ema_recipe() {
  return callback_recipe([](const Config& section) {
    EmaOptions options;
    section.read("decay", options.decay);
    section.read("evaluate", options.evaluate);
    section.refuse_unknown_keys();
    return Ema{options};
  });
}

}  // namespace torchtally
