#pragma once

// A model from Python may refuse eval mode. A user must hear of that before the first step.

#include <fmt/format.h>

#include <string>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/python_modules.hpp"

namespace torchtally::detail {

/// Throws an InputError if an evaluation is planned and the model itself would refuse it. Gives a warning for any other
/// refusal, which may never come: a parent need not call its child in eval mode.
inline std::vector<std::string> check_eval_mode(const torch::nn::Module& model, bool is_planned) {
  std::vector<std::string> warnings;
  for (const auto& [path, module] : python_modules_in(model)) {
    try {
      module->check_eval_mode();
    } catch (const InputError& refusal) {
      if (is_planned && path.empty()) throw;
      const std::string caller = path.empty() ? "the model" : fmt::format("'{}'", printable(path));
      warnings.push_back(fmt::format("[Trainer] an evaluation will fail if it calls {}: {}", caller, refusal.what()));
    }
  }
  return warnings;
}

inline std::vector<std::string> check_eval_mode(const torch::jit::Module& /*model*/, bool /*is_planned*/) { return {}; }

}  // namespace torchtally::detail
