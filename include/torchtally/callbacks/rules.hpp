#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/boxed.hpp"

namespace torchtally {

/// What a Rule does once its condition has held for long enough.
enum class RuleAction : std::uint8_t {
  /// Ends the run as finished, with a `stop_reason` that names the rule, the value and the step.
  stop,
  /// Asks for a checkpoint.
  save,
  /// Asks for an evaluation.
  evaluate,
  /// Warns, once a run.
  warn
};

/// The actions as a config spells them, in the order of RuleAction.
inline constexpr std::array<std::string_view, 4> rule_action_names{"stop", "save", "evaluate", "warn"};

/// A condition on one logged key, and what to do when it holds.
struct Rule {
  /// The condition, such as "loss > 20". It has a key of the train or eval records, one of `<`, `<=`, `>`, `>=`, `==`
  /// and `!=`, and a number.
  ///
  /// NaN is neither above nor below a number, so a record with NaN is skipped, with a warning. To catch NaN, write
  /// "loss == nan".
  std::string when{};
  /// For how many records in a row `when` must hold, at least 1. Records without the key do not count. The count
  /// starts again after each action.
  std::int64_t patience = 1;
  /// The action to take.
  RuleAction then = RuleAction::warn;
  /// An optional label, shown beside `when` in `stop_reason` and in warnings.
  std::string name{};
};

/// Stops, saves, evaluates or warns when a key of the train or eval records passes a number.
///
///     trainer.add_callback(tt::Rules{{.when = "loss > 20", .patience = 3, .then = tt::RuleAction::stop}});
///
/// Rules do not see system records.
class Rules : public Callback {
 public:
  /// Throws an InputError if a rule's `when` cannot be parsed, or its `patience` is below 1.
  Rules(std::initializer_list<Rule> rules);
  /// Takes rules that are put together at run time. Throws as the other constructor does.
  explicit Rules(const std::vector<Rule>& rules);

  /// Starts every count afresh, unless the run resumes.
  void on_train_begin(Context& ctx) override;
  /// Checks a train record against each rule, in the order given.
  void on_log(Context& ctx) override;
  /// Checks an eval record in the same way.
  void on_evaluate(Context& ctx) override;
  /// Warns of each rule whose key never came, and names the nearest key. A rule that only warns, with a patience of 1,
  /// may take its key from the summary instead.
  void on_train_end(Context& ctx) override;

  /// True, so that a rule can watch what another callback writes.
  [[nodiscard]] bool fires_last() const override { return true; }
  /// Gives "Rules".
  [[nodiscard]] std::string name() const override;
  /// Saves each rule's count, whether its key has come, and whether it has warned.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// A rule that was added or changed since the save starts afresh.
  void load_state(const nlohmann::json& state) override;

 private:
  struct Watch;

  void check_record(Context& ctx);

  detail::Boxed<std::vector<Watch>> watches_;
  std::set<std::string> other_keys_;  // For a suggestion, if a rule's key never comes.
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/rules.ipp"
#endif
