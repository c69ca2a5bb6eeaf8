// What LayerStats costs at every tenth step, on the 4-layer GPT-2 of `./run bench small`.

#include <fmt/format.h>

#include <cstdint>
#include <torchtally/torchtally.hpp>
#include <vector>

#include "gpt2.hpp"
#include "torchtally/detail/figures/statistics.hpp"

namespace tt = torchtally;

namespace {

// Many short runs, as the machine's speed drifts within seconds.
constexpr int rounds = 81;
constexpr std::int64_t steps = 10;
constexpr std::int64_t interval = 10;

tt::TrainOutput train(bool with_stats) {
  torch::manual_seed(0);
  finetune::Gpt2 model{{.vocab_size = 256, .n_positions = 128, .n_embd = 128, .n_layer = 4, .n_head = 4}};
  const auto step = [&](const torch::Tensor& ids) { return model.loss(ids, ids.roll(-1, 1)); };
  tt::Trainer trainer{model,
                      tt::AdamW{model.parameters()},
                      torch::randint(256, {steps * 8, 128}, torch::kLong).split(8),
                      step,
                      {.max_grad_norm = 1, .logging_steps = interval}};
  if (with_stats) trainer.add_callback(tt::LayerStats{});
  return trainer.train();
}

void print(const char* what, const std::vector<double>& ratios) {
  const auto at = [&](double share) { return tt::detail::quantile_of(ratios, share); };
  fmt::print("{:<62}{:.4f} (quartiles {:.4f} to {:.4f})\n", what, at(0.5), at(0.25), at(0.75));
}

}  // namespace

int main() {
  tt::keep_freed_memory();
  std::vector<double> booked;
  std::vector<double> paired;
  for (int round = 0; round < rounds; ++round) {
    const bool goes_first = round % 2 == 0;
    const tt::TrainOutput first = train(goes_first);
    const tt::TrainOutput second = train(!goes_first);
    const tt::TrainOutput& with = goes_first ? first : second;
    const tt::TrainOutput& without = goes_first ? second : first;
    if (with.training_loss != without.training_loss || !with.warnings.empty()) return 1;
    // All callbacks' time, since longer records take the Run itself longer to publish.
    booked.push_back(with.train_runtime / (with.train_runtime - with.time.callbacks));
    paired.push_back(with.train_runtime / without.train_runtime);
  }
  print("A run over itself less its callbacks (target: under 1.01)", booked);
  print("A run over its twin without LayerStats", paired);
}
