#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtally/core/run.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/torch/detail/face/batches.hpp"
#include "torchtally/torch/detail/loop/batch_windows.hpp"

namespace torchtally::detail {

/// The batches of every rank; a length is -1 where it is unknown.
struct JobBatches {
  struct Rank {
    std::int64_t length;
    std::int64_t taken;
  };
  std::vector<Rank> ranks{};

  static JobBatches gather(Group& group, std::optional<std::int64_t> length, std::int64_t taken = 0) {
    const Rank own{length.value_or(-1), taken};
    JobBatches all{std::vector<Rank>(static_cast<std::size_t>(group.size()))};
    group.all_gather(std::as_bytes(std::span{&own, 1}), std::as_writable_bytes(std::span{all.ranks}));
    return all;
  }

  /// The most that a rank has left.
  [[nodiscard]] std::optional<std::int64_t> longest() const {
    std::optional<std::int64_t> most;
    for (const Rank& rank : ranks) {
      if (rank.length < 0) return std::nullopt;
      most = std::max(most.value_or(0), rank.length - rank.taken);
    }
    return most;
  }

  void take(std::int64_t batches) {
    for (Rank& rank : ranks) rank.taken = std::min(rank.length, rank.taken + batches);
  }

  [[nodiscard]] double fraction_taken() const {
    Rank all{};
    for (const Rank& rank : ranks) all = {all.length + rank.length, all.taken + rank.taken};
    return all.length > 0 ? static_cast<double>(all.taken) / static_cast<double>(all.length) : 0;
  }
};

/// The windows of one rank, in step with the others. An epoch lasts while any rank has a batch; one that has run out
/// gets empty windows.
class JobWindows {
 public:
  JobWindows(Run& run, BatchSource& source)
      : run_(&run),
        group_(&run.context().group),
        own_(source, run.args().gradient_accumulation_steps, run.args().steps_per_epoch) {}

  /// False at the end of the epoch.
  bool next() {
    const bool has_one = is_alone() ? own_.next() : next_with_the_others();
    if (has_one && has_just_resumed_) warn_of_another_loader();
    return has_one;
  }

  /// None after a change in the number of ranks, which deals the batches anew.
  [[nodiscard]] std::optional<BatchWindows::Miscount> miscount() const {
    return has_changed_ranks_ ? std::nullopt : own_.miscount();
  }

  [[nodiscard]] std::size_t size() const { return own_.size(); }

  [[nodiscard]] bool epoch_is_empty() const { return is_alone() ? own_.epoch_is_empty() : windows_ == 0; }
  [[nodiscard]] std::int64_t whole_epochs() const { return own_.whole_epochs(); }
  [[nodiscard]] double epochs() const {
    return is_alone() ? own_.epochs() : static_cast<double>(whole_epochs()) + fraction();
  }

  void end_epoch() {
    if (is_alone()) own_.end_epoch();
    if (is_alone() || fraction() < 1) return;
    own_.close_epoch();
    batches_ = {};
    windows_ = 0;
    fraction_ = 0;
    has_ended_ = false;
  }

  /// How many more steps the run has taken than these ranks and this loader would have needed to get here.
  [[nodiscard]] std::int64_t extra_steps() const { return extra_steps_; }

  [[nodiscard]] nlohmann::json save_state() {
    nlohmann::json state = own_.save_state();
    if (!is_alone()) state["job"] = {{"windows", windows_}, {"fraction", fraction_}, {"has_ended", has_ended_}};
    if (extra_steps_ != 0) state["extra_steps"] = extra_steps_;
    return state;
  }

  void load_state(const nlohmann::json& state) {
    own_.load_state(state);
    has_just_resumed_ = true;
    extra_steps_ = state.value("extra_steps", std::int64_t{0});
    if (is_alone()) return;
    const nlohmann::json job = state.value("job", nlohmann::json{{"windows", state.at("place").at("windows")}});
    job.at("windows").get_to(windows_);
    fraction_ = job.value("fraction", 0.0);
    has_ended_ = job.value("has_ended", false);
  }

  /// After a change in the number of ranks: deals the batches that were used, as if to the new ranks.
  void load_states_of_ranks(const nlohmann::json& states) {
    std::int64_t taken = 0;
    std::int64_t length = 0;
    std::int64_t windows = 0;
    bool walking = false;
    for (const nlohmann::json& state : states) {
      const auto place = state.at("place").get<DataPlace>();
      taken += place.taken;
      length += state.at("length").get<std::int64_t>();
      windows = std::max(windows, place.windows);
      walking = walking || place.walking;
    }
    require_same_data(length, std::ssize(states));
    nlohmann::json state = states.front();
    state["length"] = own_.binding_length();
    state.erase("indices");  // A distributed sampler has those of one rank.
    state["place"]["walking"] = walking;
    state["place"]["windows"] = windows;
    if (state.contains("stride")) {  // A SeededSampler goes on from the first sample that no rank has had.
      auto stride = state.at("stride").get<SamplerStride>();
      const auto skipped = state.at("place").at("sampler_batches").get<std::int64_t>() * std::ssize(states);
      stride.offset += (skipped + taken) * stride.batch_size;
      state["stride"] = stride;
      state["place"]["sampler_batches"] = 0;
      taken = 0;
    }
    state["place"]["taken"] = share_of(taken, group_->rank(), group_->size());
    load_state(state);
    own_.keep_within_its_length();
    has_changed_ranks_ = true;
  }

  /// After a load, with the run begun. It draws random numbers.
  void return_to_place() {
    own_.return_to_place();
    const bool may_have_another_length = has_changed_ranks_ || own_.is_a_loader();
    if (!may_have_another_length || run_->args().steps_per_epoch) return;
    const std::optional<std::int64_t> longest = JobBatches::gather(*group_, own_.length()).longest();
    const std::optional<std::int64_t> left = JobBatches::gather(*group_, own_.length(), own_.taken()).longest();
    if (!longest || !left) return;
    const auto steps = [size = run_->args().gradient_accumulation_steps](std::int64_t batches) {
      return (batches + size - 1) / size;
    };
    const std::int64_t in_this_epoch = epoch_is_empty() ? 0 : steps(*longest) - steps(*left);
    extra_steps_ = run_->state().global_step - (whole_epochs() * steps(*longest)) - in_this_epoch;
  }

 private:
  [[nodiscard]] bool is_alone() const { return ranks_ == 1; }
  [[nodiscard]] double fraction() const { return has_ended_ && windows_ > 0 ? 1 : fraction_; }

  bool next_with_the_others() {
    const std::optional<std::int64_t> most = run_->args().steps_per_epoch;
    has_ended_ = !(most ? next_of_at_most(*most) : next_of_a_pass());
    if (!has_ended_) ++windows_;
    if (most) fraction_ = static_cast<double>(windows_) / static_cast<double>(*most);
    return !has_ended_;
  }

  void warn_of_another_loader() {
    has_just_resumed_ = false;
    const std::string change = own_.change_of_the_loader();
    if (change.empty()) return;
    run_->context().warn(fmt::format(
        "[Trainer] the loader's {}, so this is not the run that it would have been; set it back for an exact resume",
        change));
  }

  bool any_rank(bool has_batch) {
    const TimeScope scope = services_of(*run_).time_part(StepPart::communication, DeviceUse::none);
    std::array with_batches{has_batch ? 1.0 : 0.0};
    group_->sum(with_batches);
    return with_batches[0] > 0;
  }

  /// A pass over the data may span epochs. The ranks begin the next one together, or the short ones would run ahead.
  bool next_of_at_most(std::int64_t most) {
    if (windows_ == most) return false;
    return any_rank(own_.next(/*may_begin=*/false)) || (!own_.has_begun_a_walk() && any_rank(own_.next()));
  }

  bool next_of_a_pass() {
    const bool has_own = own_.next();
    if (batches_.ranks.empty()) {
      const TimeScope scope = run_->time(StepPart::communication);
      const std::int64_t taken =
          has_own ? own_.taken() - static_cast<std::int64_t>(own_.size()) : own_.length().value_or(0);
      batches_ = JobBatches::gather(*group_, own_.length(), taken);
    }
    // Where the lengths are known, there is no need to ask.
    if (batches_.longest() <= 0 && !any_rank(has_own)) return false;
    batches_.take(run_->args().gradient_accumulation_steps);
    fraction_ = batches_.longest() ? batches_.fraction_taken() : 0;
    return true;
  }

  /// Shards that round their batches up differ a little in their sum.
  void require_same_data(std::int64_t length_then, std::int64_t ranks_then) {
    std::array length{static_cast<double>(own_.binding_length())};
    group_->sum(length);
    const auto length_now = static_cast<std::int64_t>(length[0]);
    if (length_then < 0 || length_now < 0) return;
    if (std::abs(length_now - length_then) < std::max<std::int64_t>(ranks_then, ranks_)) return;
    fail("Trainer", "the ranks had {} batches in all and now have {}: the data or the batch size has changed",
         length_then, length_now);
  }

  Run* run_;
  Group* group_;
  int ranks_ = group_->size();
  BatchWindows own_;
  JobBatches batches_;  // Empty until this epoch's first window.
  std::int64_t windows_ = 0;
  double fraction_ = 0;
  bool has_ended_ = false;
  bool has_changed_ranks_ = false;
  bool has_just_resumed_ = false;
  std::int64_t extra_steps_ = 0;
};

}  // namespace torchtally::detail
