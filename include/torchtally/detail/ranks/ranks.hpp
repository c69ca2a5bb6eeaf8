#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/arguments.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/deferred_number.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/logs_access.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/job_flops.hpp"
#include "torchtally/detail/ranks/rank_figures.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// A Run's dealings with the other ranks: one sum a step, and one gather a record.
class Ranks {
 public:
  Ranks(Group& group, StepTallies& tallies, std::shared_ptr<JobFlops> flops)
      : group_(&group), tallies_(&tallies), flops_(std::move(flops)), gather_(group) {}

  /// Ranks whose schedules differ would wait for each other in different places.
  void begin(const TrainingArguments& args, std::int64_t step, const RankTime& time) {
    nlohmann::json own = args;
    for (const char* key : {"output_dir", "run_name", "seed", "resume_from_checkpoint"}) own.erase(key);
    own["whether there is an output_dir"] = !args.output_dir.empty();
    own["the step to begin at"] = step;
    const nlohmann::json first = json_of_first_rank(*group_, own);
    for_each_change(first, own, [this](const auto& key, const auto& there, const auto& here) {
      fail("Run", "{} must be the same on every rank, but is {} on rank 0 and {} on rank {}", key, there, here,
           group_->rank());
    });
    at_begin_ = time;
    at_last_record_.assign(static_cast<std::size_t>(group_->size()), {});
  }

  /// Its counts go with the next collective.
  void step_ended() { has_step_ = true; }

  /// What any rank asks for, all will do.
  Control agree(const Control& own) {
    StepSums sums = own_sums();
    sums.set_requests(own);
    group_->sum(sums.numbers);
    if (add_step(sums)) {
      unread_.push_back({tallies_->step_loss(), sums[StepSums::loss_weight], tallies_->run.steps});
      const bool looks = unread_.size() % poll_interval == 0 || unread_.front().loss.on_host();
      while (looks && !unread_.empty() && unread_.front().loss.poll()) read_oldest();
    }
    Control agreed = sums.requests();
    if (agreed.should_stop) agreed.stop_reason = stop_reason(own, agreed.killed);
    return agreed;
  }

  /// Brings the tallies up to date, combines the aggregates in `logs`, and adds how the ranks compare.
  void gather(Logs& logs, const RankTime& time, bool whole_run) {
    const std::vector<nlohmann::json> all =
        gather_({own_sums().numbers, has_step_ ? tallies_->step_loss().total() : 0.0, loss_share(),
                 time.own - at_begin_.own, time.waiting - at_begin_.waiting, aggregates_in(logs)});
    StepSums sums;
    double step_loss = 0;
    share_ = {.steps = share_.steps};
    std::vector<RankTime> times;
    Logs combined;
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      const nlohmann::json& message = all[rank];
      for (std::size_t slot = 0; slot < sums.numbers.size(); ++slot) sums[slot] += message.at(0).at(slot).get<double>();
      step_loss += message.at(1).get<double>();
      share_.merge(message.at(2).get<LossShare>());
      const RankTime now{message.at(3).get<double>(), message.at(4).get<double>()};
      const RankTime before = whole_run ? RankTime{} : std::exchange(at_last_record_.at(rank), now);
      times.push_back({now.own - before.own, now.waiting - before.waiting});
      merge_aggregates(combined, logs_from_json(message.at(5)));
    }
    if (add_step(sums)) share_.add(step_loss / sums[StepSums::loss_weight], tallies_->run.steps);
    for (Tally* tally : {&tallies_->window, &tallies_->run}) share_.add_to(*tally);
    share_ = {};
    replace_aggregates(logs, combined);
    write_rank_times(logs, times);
  }

  void combine(Logs& logs) {
    Logs combined;
    for (const nlohmann::json& message : gather_(aggregates_in(logs)))
      merge_aggregates(combined, logs_from_json(message));
    replace_aggregates(logs, combined);
  }

  /// Waits for the losses that are still on the device.
  const LossShare& loss_share() {
    while (!unread_.empty()) read_oldest();
    return share_;
  }
  void restore(LossShare share) { share_ = std::move(share); }

 private:
  struct Unread {
    Aggregate loss;
    double weight_on_all_ranks;
    std::int64_t step;
  };

  static nlohmann::json aggregates_in(const Logs& logs) {
    Logs aggregates;
    merge_aggregates(aggregates, logs);
    return logs_to_json(aggregates);
  }

  static void replace_aggregates(Logs& logs, const Logs& combined) {
    for (const auto& [key, value] : combined) {
      Aggregate all = *LogsAccess::open_aggregate(value);
      all.is_combined = true;
      logs[key] = Value{std::move(all)};
    }
  }

  [[nodiscard]] double moment() const { return static_cast<double>(tallies_->run.steps % 1'000'000); }

  [[nodiscard]] StepSums own_sums() const {
    StepSums sums;
    sums[StepSums::moment] = moment();
    if (!has_step_) return sums;
    sums.set_step(*tallies_);
    sums[StepSums::model_flops] = flops_->step.value_or(not_a_number());
    sums[StepSums::recomputed_flops] = flops_->step_recomputed;
    return sums;
  }

  /// True if the sums were a step's, and it had a loss.
  bool add_step(const StepSums& sums) {
    if (sums[StepSums::moment] != moment() * group_->size()) {
      fail<std::logic_error>("Run", "every rank must take the same steps, but rank {} is at step {} and another is not",
                             group_->rank(), tallies_->run.steps);
    }
    if (!has_step_) return false;
    has_step_ = false;
    tallies_->add_to_step(sums.beyond(tallies_->step()));
    flops_->step.reset();
    flops_->total += sums[StepSums::model_flops];
    flops_->step_recomputed = 0;
    if (flops_->first_step) flops_->steady_recomputed += sums[StepSums::recomputed_flops];
    if (!flops_->first_step) flops_->first_step = flops_->total;
    return sums[StepSums::loss_weight] > 0;
  }

  void read_oldest() {
    share_.add(unread_.front().loss.total() / unread_.front().weight_on_all_ranks, unread_.front().step);
    unread_.pop_front();
  }

  /// That of the first rank that asks for this kind of stop. It is fetched once.
  const std::string& stop_reason(const Control& own, bool killed) {
    if (reason_is_for_a_kill_ == killed) return stop_reason_;
    reason_is_for_a_kill_ = killed;
    stop_reason_.clear();
    for (std::string& reason : gather_.texts(own.should_stop && own.killed == killed ? own.stop_reason : "")) {
      if (stop_reason_.empty()) stop_reason_ = std::move(reason);
    }
    return stop_reason_;
  }

  Group* group_;
  StepTallies* tallies_;
  std::shared_ptr<JobFlops> flops_;
  Gatherer gather_;
  bool has_step_ = false;
  std::deque<Unread> unread_;
  LossShare share_;
  RankTime at_begin_;
  std::vector<RankTime> at_last_record_;
  std::optional<bool> reason_is_for_a_kill_;
  std::string stop_reason_;
};

}  // namespace torchtally::detail
