#pragma once

// Seven slow programs, each with a healthy twin that computes the same.

#include <array>
#include <cstdint>
#include <memory>
#include <string_view>

#include "support/profile_models.hpp"

namespace support::models {

struct PlantedFault {
  std::string_view name;
  /// The finding that must come first, and words that its evidence must hold.
  std::string_view kind;
  std::string_view place;
};

inline constexpr auto planted_faults = std::to_array<PlantedFault>({
    {"copies", "slow_operator", "aten::clone in blocks.1.mlp"},
    {"tiny operators", "framework_bound", "in blocks.1.mlp"},
    {"item", "device_waits", "aten::item in blocks.1.mlp"},
    {"unfused attention", "unfused_attention", ".attention"},
    {"fp64", "slow_precision", "aten::"},
    {"stock AdamW", "slow_optimizer", "in the optimizer"},
    {"page faults", "page_faults", "aten::"},
});

inline GptShape shape_for(std::string_view fault, bool is_planted) {
  if (fault == "unfused attention") return {.length = 512, .fused_attention = !is_planted};
  if (fault == "stock AdamW") return {.layers = 1, .width = 512, .heads = 8, .vocabulary = 4000, .length = 32};
  if (fault == "page faults") return {.layers = 1, .vocabulary = 20'000, .length = 128};
  GptShape shape;
  if (!is_planted) return shape;
  if (fault == "copies") {
    shape.planted = [](Tensor x) {
      for (int round = 0; round < 40; ++round) x = x.transpose(1, 2).contiguous();
      return x;
    };
  } else if (fault == "tiny operators") {
    shape.planted = [](const Tensor& x) {
      Tensor scale = x.select(0, 0).select(0, 0).slice(0, 0, 1) * 0 + 1;
      for (int round = 0; round < 2000; ++round) scale = scale * 1;
      return x * scale;
    };
  } else if (fault == "item") {
    shape.planted = [](const Tensor& x) {
      const Tensor values = x.detach().flatten();
      for (std::int64_t index = 0; index < 8000; ++index) TORCH_CHECK(values[index].item<float>() < 1e6F);
      return x;
    };
  }
  return shape;
}

/// It changes how malloc works for good, so a process may run page faults only before anything else.
inline torchtally::TrainOutput train_with(std::string_view fault, bool is_planted, std::int64_t steps,
                                          const torchtally::RunSetup& extras = {}) {
  if (fault != "page faults" || !is_planted) torchtally::keep_freed_memory();
  torch::manual_seed(0);
  Gpt model{shape_for(fault, is_planted)};
  if (fault == "fp64" && is_planted) model.to(torch::kDouble);
  std::unique_ptr<torch::optim::Optimizer> optimizer = std::make_unique<torchtally::AdamW>(model.parameters());
  if (fault == "stock AdamW" && is_planted) optimizer = std::make_unique<torch::optim::AdamW>(model.parameters());
  Trainer trainer = trainer_for(model, *optimizer, 4, {.max_steps = steps});
  trainer.add_callback(torchtally::Mfu{});
  trainer.add_callback(torchtally::Profile{});
  trainer.add_all(extras);
  return trainer.train();
}

}  // namespace support::models
