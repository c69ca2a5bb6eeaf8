#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/aggregate.hpp"

namespace torchtally {

class Run;

/// How far a run has got.
class State {
 public:
  /// Optimizer updates done.
  std::int64_t global_step = 0;
  /// Updates planned in all, where that is known.
  std::optional<std::int64_t> max_steps{};
  /// Epochs done; a fraction where the length of an epoch is known.
  double epoch = 0;
  /// Real tokens of the steps done; absent while none has reported any.
  std::optional<std::int64_t> num_input_tokens_seen{};
  /// The sum over the last step's micro-batches; in on_substep_end, over those so far.
  Counts counts{};
  /// Those of the last micro-batch alone.
  Counts micro_batch_counts{};
  /// Checkpoints saved so far.
  std::int64_t checkpoints = 0;
  /// Whether the run continues from a saved state. A callback then keeps what load_state() gave it.
  bool resumed = false;
  /// The step of the last checkpoint that was saved or resumed from.
  std::optional<std::int64_t> last_checkpoint_step{};

  /// The last step's loss. On an accelerator, asking for it waits for the device.
  [[nodiscard]] std::optional<double> loss() const { return loss_.result(); }

 private:
  friend class Run;
  detail::Aggregate loss_;
};

/// What a callback can ask of the loop. A request that comes too late for this step acts on the next.
struct Control {
  bool should_stop = false;
  bool should_log = false;
  bool should_evaluate = false;
  bool should_save = false;
  /// Becomes TrainOutput::stop_reason. Left empty, it names the callback that asked to stop.
  std::string stop_reason{};
  /// With should_stop: the run is interrupted and not done. Trackers close as killed, and a resumed run goes on.
  bool killed = false;
};

}  // namespace torchtally
