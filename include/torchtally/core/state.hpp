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
  std::int64_t global_step = 0;             ///< The steps done.
  std::optional<std::int64_t> max_steps{};  ///< The steps planned for the whole run, if that is known.
  double epoch = 0;                         ///< The epochs done. It has a fraction if the length of an epoch is known.
  /// The tokens of the steps done, on all ranks. Absent until a step has reported tokens.
  std::optional<std::int64_t> num_input_tokens_seen{};
  Counts counts{};  ///< The sum over the last step's micro-batches on this rank. In on_substep_end, the sum so far.
  Counts micro_batch_counts{};   ///< The counts of the last micro-batch alone.
  std::int64_t checkpoints = 0;  ///< The checkpoints saved so far.
  bool resumed = false;  ///< Whether the run continues from a saved state. A callback then keeps its loaded state.
  std::optional<std::int64_t> last_checkpoint_step{};  ///< The step of the last checkpoint saved or resumed from.

  /// The last step's loss on this rank, if it had one. On an accelerator, this waits for the device.
  [[nodiscard]] std::optional<double> loss() const { return loss_.result(); }

 private:
  friend class detail::Engine;
  detail::Aggregate loss_;
};

/// What a callback can ask of the loop. A request that comes too late for this step acts on the next step. With several
/// ranks, what any rank asks for is done by all.
struct Control {
  bool should_stop = false;      ///< Ends training after this step.
  bool should_log = false;       ///< Asks for a train record. The flag is cleared once the record is made.
  bool should_evaluate = false;  ///< Asks for an evaluation. The flag is cleared once the request is served.
  bool should_save = false;      ///< Asks for a checkpoint. The flag is cleared once the request is served.
  /// Becomes TrainOutput::stop_reason. If it is left empty, the reason names the callback that asked to stop.
  std::string stop_reason{};
  /// Set it with should_stop to interrupt the run. Trackers then close as killed, and a resumed run goes on.
  bool killed = false;
};

}  // namespace torchtally
