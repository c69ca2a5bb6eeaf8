#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/figures/summary.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/ranks.hpp"
#include "torchtally/detail/run/requests.hpp"
#include "torchtally/detail/run/window.hpp"
#include "torchtally/detail/time/phases.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace torchtally::detail {

/// The other processes of a run. This base class is for a run that has none, and so has nothing to exchange.
class Peers {
 public:
  /// Gives the summary that follows from a ledger and its step parts.
  using Summarize = std::function<TrainOutput(const TimeLedger&, const SecondsByName&)>;

  explicit Peers(Window& window) : window_(&window) {}
  virtual ~Peers() = default;

  /// Checks that all ranks are about to run the same schedule.
  virtual void meet(const TrainingArguments& /*args*/) {}
  virtual void end_step() { window_->tallies.end_step(); }
  /// Has all ranks act on what any of them asks for.
  virtual void agree() {}
  /// The same after a step or an epoch, where `log` makes a train record and `record_is_due` is true on every rank.
  virtual void agree_after_hooks(bool /*record_is_due*/, const std::function<void()>& /*log*/) {}
  /// Before a record: calls `let_hooks_add`, and then brings the window up to date with the other ranks'.
  virtual void gather(RecordKind /*kind*/, const std::function<void()>& /*let_hooks_add*/) {}
  virtual void combine(Logs& /*logs*/) {}
  /// As combine(), with the wait booked as evaluation.
  virtual void combine_evaluation(Logs& /*logs*/) {}
  /// Each rank has a clock of its own, but the job has one result.
  virtual void share_summary(TrainOutput& /*summary*/, const Summarize& /*summarize*/) {}

  /// This rank's part in the losses that are not yet combined.
  virtual LossShare loss_share() { return {}; }
  virtual void restore(const LossShare& share) {
    share.add_to(window_->tallies.run);
    share.add_to(window_->tallies.window);
  }

 protected:
  [[nodiscard]] Window& window() const { return *window_; }

 private:
  Window* window_;
};

/// The peers of one rank among several.
class RankPeers final : public Peers {
 public:
  RankPeers(Group& group, Window& window, Requests& requests, std::shared_ptr<Timeline> timeline,
            std::shared_ptr<JobFlops> flops)
      : Peers(window),
        group_(&group),
        requests_(&requests),
        timeline_(std::move(timeline)),
        ranks_(group, window.tallies, std::move(flops)) {
    requests.agree_on({});
  }

  void meet(const TrainingArguments& args) override {
    agree();  // Every rank has looked at the folder before the first one writes there.
    ranks_.begin(args, window().tallies.run.steps, rank_time());
  }

  void end_step() override {
    window().tallies.end_shared_step();
    ranks_.step_ended();
  }

  void agree() override { requests_->agree_on(ranks_.agree(requests_->own())); }

  /// A record that all ranks know of comes first. What its hooks request then needs no collective of its own.
  void agree_after_hooks(bool record_is_due, const std::function<void()>& log) override {
    if (record_is_due) log();
    const TimeScope scope = Timeline::scope(timeline_, communication, DeviceUse::none);
    agree();
  }

  void gather(RecordKind kind, const std::function<void()>& let_hooks_add) override {
    let_hooks_add();
    timeline_->settle();
    const TimeScope scope = Timeline::scope(timeline_, communication);
    ranks_.gather(window().logs, rank_time(), kind == RecordKind::summary);
  }

  void combine(Logs& logs) override { ranks_.combine(logs); }

  void combine_evaluation(Logs& logs) override {
    const TimeScope scope = Timeline::scope(timeline_, Accounts::of(Phase::evaluate));
    combine(logs);
  }

  void share_summary(TrainOutput& summary, const Summarize& summarize) override {
    const TimeLedger& own = summary.time;
    const nlohmann::json first = json_of_first_rank(
        *group_, {own, own.named, summary.step_parts, summary.callback_times, logs_to_json(summary.metrics)});
    TimeLedger ledger{.named = first.at(1).get<SecondsByName>()};
    for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
      first.at(0).at(std::string{phase_names.at(phase)}).get_to(ledger.*phase_members.at(phase));
    }
    TrainOutput shared = summarize(ledger, first.at(2).get<SecondsByName>());
    first.at(3).get_to(shared.callback_times);
    shared.metrics = logs_from_json(first.at(4));
    add_missing(shared.metrics, summary.metrics);
    shared.stop_reason = std::move(summary.stop_reason);
    summary = std::move(shared);
  }

  LossShare loss_share() override { return ranks_.loss_share(); }
  void restore(const LossShare& share) override { ranks_.restore(share); }

 private:
  static constexpr Account communication = Accounts::of(StepPart::communication);

  [[nodiscard]] RankTime rank_time() const {
    const Accounts& accounts = timeline_->accounts();
    const double waiting = accounts.seconds(communication);
    return {.own = accounts.working() + accounts.seconds(Accounts::of(Phase::callbacks)) - waiting, .waiting = waiting};
  }

  Group* group_;
  Requests* requests_;
  std::shared_ptr<Timeline> timeline_;
  Ranks ranks_;
};

}  // namespace torchtally::detail
