#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "torchtally/core/counts.hpp"
#include "torchtally/detail/face/aggregate.hpp"

namespace torchtally {
namespace detail {
class Engine;
}  // namespace detail

/// How far a run has got. A step is one optimizer update.
class State {
 public:
  /// The steps done.
  std::int64_t global_step = 0;
  /// The steps planned for the whole run, if that is known.
  std::optional<std::int64_t> max_steps{};
  /// The epochs done. It has a fraction if the length of an epoch is known.
  double epoch = 0;
  /// The real tokens of the steps done, on all ranks. Absent until a step has reported tokens.
  std::optional<std::int64_t> num_input_tokens_seen{};
  /// The sum over the last step's micro-batches on this rank. In on_substep_end, it is the sum so far.
  Counts counts{};
  /// The counts of the last micro-batch alone.
  Counts micro_batch_counts{};
  /// The checkpoints saved so far.
  std::int64_t checkpoints = 0;
  /// Whether the run continues from a saved state. A callback then keeps what load_state() gave it.
  bool resumed = false;
  /// The step of the last checkpoint that was saved or resumed from.
  std::optional<std::int64_t> last_checkpoint_step{};

  /// The last step's loss on this rank, if it had one. On an accelerator, this waits for the device.
  [[nodiscard]] std::optional<double> loss() const { return loss_.result(); }

 private:
  friend class detail::Engine;
  detail::Aggregate loss_;
};

/// What a callback can ask of the loop. A request that comes too late for this step acts on the next step. With several
/// ranks, what any rank asks for is done by all.
struct Control {
  /// Ends training after this step.
  bool should_stop = false;
  /// Ask for a train record, an evaluation and a checkpoint. Each flag is cleared once its request is served.
  bool should_log = false;
  bool should_evaluate = false;
  bool should_save = false;
  /// Becomes TrainOutput::stop_reason. If it is left empty, the reason names the callback that asked to stop.
  std::string stop_reason{};
  /// With should_stop: the run is interrupted, and not done. Trackers close as killed, and a resumed run goes on.
  bool killed = false;
};

}  // namespace torchtally
