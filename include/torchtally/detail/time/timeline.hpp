#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/time_scope.hpp"
#include "torchtally/detail/time/accounts.hpp"
#include "torchtally/detail/time/stopwatch.hpp"

namespace torchtally::detail {

/// Books every instant of a run to one account: that of the innermost open scope.
class Timeline final {
 public:
  using ScopeId = std::uint64_t;

  /// From the end of one step to the end of the next. Wall time leaves out the measuring of the peak.
  struct StepSeconds {
    double working = 0;
    double wall = 0;
  };

  Timeline(const Environment& environment, std::shared_ptr<Warnings> warnings)
      : stopwatch_(environment, std::move(warnings), Book{this}) {}
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  [[nodiscard]] Accounts& accounts() { return accounts_; }

  void start(std::int64_t steps_done) {
    steps_booked_ = steps_done;
    at_start_ = sums();
    at_last_step_ = step_clock();
    stopwatch_.start();
    running_ = true;
  }

  /// Waits for the device, after which the times are up to date.
  void settle() {
    if (is_timing()) stopwatch_.settle(current_, Accounts::of(Phase::step), Accounts::of(Phase::other));
  }

  /// The times stay as they are from here on.
  void stop() {
    settle();
    if (is_timing()) stopwatch_.drop_events();  // A capture may have kept them from being read.
    abandon();
  }

  /// Like stop(), but does not touch the clock or the device.
  void abandon() noexcept {
    running_ = false;
    observers_.clear();
    steer_counters();
  }

  static TimeScope scope(const std::shared_ptr<Timeline>& timeline, Account account, DeviceUse use = DeviceUse::any) {
    std::vector<Scope>& scopes = timeline->scopes_;
    const bool is_sealed = !scopes.empty() && scopes.back().is_sealed;
    // An observer shows each span, so none of them is to be an estimate.
    if (use == DeviceUse::repeated && !timeline->observers_.empty()) use = DeviceUse::any;
    const TimedActivity activity = is_sealed ? scopes.back().activity : TimedActivity{account, use};
    scopes.push_back({activity, ++timeline->last_id_, is_sealed});
    TimeScope scope{timeline, [](Timeline& owner, ScopeId id) { owner.leave(id); }, timeline->last_id_};
    timeline->follow_scopes();
    return scope;
  }

  /// The scopes that are opened inside it are booked to its account too.
  static TimeScope sealed_scope(const std::shared_ptr<Timeline>& timeline, Account account) {
    TimeScope sealed = scope(timeline, account);
    timeline->scopes_.back().is_sealed = true;
    return sealed;
  }

  /// As ending the scope and opening another, but with one reading of the clock.
  void change(const TimeScope& scope, const TimedActivity& next) {
    if (const std::size_t depth = depth_of(scope.id_); depth > 0) scopes_[depth - 1].activity = next;
    follow_scopes();
  }

  void leave(ScopeId scope) {
    remove(scope);
    follow_scopes();
  }

  /// `use` is that of the step's own code, outside any scope.
  void begin_step(DeviceUse use = DeviceUse::any) {
    scopes_.push_back({{Accounts::of(Phase::step), use}, step_scope_ = ++last_id_});
    follow_scopes(Moment::step_began);
  }

  void end_step() {
    remove(std::exchange(step_scope_, 0));
    follow_scopes(Moment::step_ended);
  }

  /// For a step that the loop left unfinished.
  void abandon_step() { leave(std::exchange(step_scope_, 0)); }

  /// The counter runs during the model's share of each step, for as long as someone holds it.
  void steer(const std::shared_ptr<OperatorCounter>& counter) {
    counters_.push_back(counter);
    if (counting_) counter->resume();
    steer_counters();
  }

  void observe(std::shared_ptr<SpanObserver> observer) { observers_.push_back(std::move(observer)); }

  [[nodiscard]] std::shared_ptr<const Pulse> pulse() const { return accounts_.pulse(); }
  [[nodiscard]] Span current_span() const { return accounts_.span(current_.account); }
  [[nodiscard]] TimeLedger ledger() const { return accounts_.ledger(); }
  [[nodiscard]] SecondsByName step_parts() const { return accounts_.parts_of(Phase::step); }
  [[nodiscard]] SecondsByName callback_times() const { return accounts_.parts_of(Phase::callbacks); }

  /// Absent until the first step has ended. A step that is not finished is left out, as its FLOPs are.
  [[nodiscard]] std::optional<SteadyTimes> steady_times() const {
    if (!after_first_step_) return std::nullopt;
    const Sums now = before_open_step_.value_or(sums());
    return SteadyTimes{.first_step = after_first_step_->working - at_start_.working,
                       .step = now.in_steps - after_first_step_->in_steps,
                       .working = now.working - after_first_step_->working,
                       .wall = second_step_began_ ? now.total - *second_step_began_ : 0,
                       .first_data = after_first_step_->data - at_start_.data};
  }

  /// The steps that have been booked, oldest first. Whoever reads them removes them.
  [[nodiscard]] std::vector<StepSeconds>& untaken_steps() { return untaken_steps_; }
  /// Step time that was booked after the last step had ended, as a wait for the device is. 0 once another has begun.
  [[nodiscard]] double late_step_seconds() const {
    return before_open_step_ ? 0 : accounts_.seconds(Accounts::of(Phase::step)) - stepped_at_last_step_;
  }

 private:
  struct Book {
    Timeline* timeline;
    void operator()(const Lap& lap) const { timeline->book(lap); }
  };
  struct Scope {
    TimedActivity activity;
    ScopeId id;
    bool is_sealed = false;
  };
  struct Sums {
    double in_steps;
    double working;
    double total;
    double data;
  };

  /// An observer may call back into the run, in the middle of a lap.
  [[nodiscard]] bool is_timing() const { return running_ && !in_observer_; }

  [[nodiscard]] Sums sums() const {
    return {accounts_.seconds(Accounts::of(Phase::step)) + work_in_steps_, accounts_.working(), accounts_.total(),
            accounts_.seconds(Accounts::of(Phase::data))};
  }

  [[nodiscard]] StepSeconds step_clock() const {
    return {accounts_.working(), accounts_.total() - accounts_.seconds(measuring_)};
  }

  /// From 1; 0 for a scope that is not open.
  [[nodiscard]] std::size_t depth_of(ScopeId id) const {
    std::size_t depth = scopes_.size();
    while (depth > 0 && scopes_[depth - 1].id != id) --depth;
    return depth;
  }

  void remove(ScopeId id) {
    const auto depth = static_cast<std::ptrdiff_t>(depth_of(id));
    if (depth > 0) scopes_.erase(scopes_.begin() + depth - 1);
  }

  /// Every change of scope comes through here. One shared copy of it stays in the cache, where inlined ones would not.
  [[gnu::noinline]] void follow_scopes(Moment moment = Moment::none) {
    const TimedActivity last = std::exchange(current_, scopes_.empty() ? TimedActivity{} : scopes_.back().activity);
    if (is_timing() && (current_ != last || moment != Moment::none)) stopwatch_.lap(last, moment, current_);
    accounts_.pulse()->beat(current_.account);
    steer_counters();
  }

  void book(const Lap& lap) {
    const Account account = lap.activity.account;
    if (!observers_.empty()) tell_observers(account, lap.seconds);
    accounts_.add(account, lap.seconds);
    if (before_open_step_ && accounts_.is_work(account)) work_in_steps_ += lap.seconds;
    if (lap.ends_at == Moment::step_began) {
      accounts_.book_gap_as_data();
      before_open_step_ = sums();
      if (after_first_step_ && !second_step_began_) second_step_began_ = before_open_step_->total;
    } else if (lap.ends_at == Moment::step_ended) {
      ++steps_booked_;
      before_open_step_.reset();
      if (!after_first_step_) after_first_step_ = sums();
      const StepSeconds now = step_clock();
      untaken_steps_.push_back({now.working - at_last_step_.working, now.wall - at_last_step_.wall});
      at_last_step_ = now;
      stepped_at_last_step_ = accounts_.seconds(Accounts::of(Phase::step));
    }
  }

  [[gnu::cold]] void tell_observers(Account account, double seconds) {
    Span span = accounts_.span(account);
    const bool leads_to_a_step = before_open_step_ || !span.phase || span.phase == Phase::data;
    span.step = steps_booked_ + (leads_to_a_step ? 1 : 0);
    span.start = accounts_.total();
    span.seconds = seconds;
    in_observer_ = true;
    for (std::size_t next = 0; next < observers_.size(); ++next) {  // NOLINT(modernize-loop-convert): it may change.
      const std::shared_ptr<SpanObserver> observer = observers_[next];
      observer->on_span(span);
    }
    in_observer_ = false;
  }

  /// Products in a hook, an evaluation or an optimizer are not the model's FLOPs.
  void steer_counters() noexcept {
    if (counters_.empty()) return;
    const Account account = current_.account;
    const bool model_work = running_ && step_scope_ != 0 &&
                            (account == Accounts::of(Phase::step) || account == Accounts::of(StepPart::forward) ||
                             account == Accounts::of(StepPart::backward) || accounts_.is_work(account));
    if (counting_ == model_work) return;
    counting_ = model_work;
    for (const auto& held : counters_) {
      if (const auto counter = held.lock()) model_work ? counter->resume() : counter->pause();
    }
  }

  Accounts accounts_;
  Account measuring_ = accounts_.of_callback(peak_measurement_account);
  std::vector<Scope> scopes_;
  TimedActivity current_;
  ScopeId last_id_ = 0;
  ScopeId step_scope_ = 0;
  bool running_ = false;
  bool in_observer_ = false;
  bool counting_ = false;
  std::vector<std::weak_ptr<OperatorCounter>> counters_;
  std::vector<std::shared_ptr<SpanObserver>> observers_;
  std::int64_t steps_booked_ = 0;
  Sums at_start_{};
  double work_in_steps_ = 0;
  std::optional<Sums> before_open_step_;
  std::optional<Sums> after_first_step_;
  std::optional<double> second_step_began_;
  StepSeconds at_last_step_;
  double stepped_at_last_step_ = 0;
  std::vector<StepSeconds> untaken_steps_;
  Stopwatch<Book> stopwatch_;
};

}  // namespace torchtally::detail
