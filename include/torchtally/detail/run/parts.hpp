#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/registrations.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/folder/run_folder.hpp"
#include "torchtally/detail/ranks/job_flops.hpp"
#include "torchtally/detail/run/attention_shapes.hpp"
#include "torchtally/detail/run/checkpoint_paths.hpp"
#include "torchtally/detail/run/data_path.hpp"
#include "torchtally/detail/run/epochs.hpp"
#include "torchtally/detail/run/feed.hpp"
#include "torchtally/detail/run/hook_caller.hpp"
#include "torchtally/detail/run/peers.hpp"
#include "torchtally/detail/run/requests.hpp"
#include "torchtally/detail/run/steady_meter.hpp"
#include "torchtally/detail/run/step_watchers.hpp"
#include "torchtally/detail/run/window.hpp"
#include "torchtally/detail/support/arguments.hpp"
#include "torchtally/detail/support/environment.hpp"
#include "torchtally/detail/support/warnings.hpp"
#include "torchtally/detail/time/contention.hpp"
#include "torchtally/detail/time/timeline.hpp"

namespace torchtally::detail {

/// The collaborators of one run, wired together, and the way from a Context to them. The Engine says when each acts.
struct RunParts final : RunServices {
  RunParts(TrainingArguments arguments, const Environment& given, Registrations& registrations)
      : args(std::move(arguments)),
        environment(with_defaults(given)),
        registered(&registrations),
        contention(!given.clock && !environment.device->is_accelerator()) {}
  RunParts(const RunParts&) = delete;
  RunParts& operator=(const RunParts&) = delete;

  /// The checkpoint that hooks are being told of.
  struct Checkpoint {
    std::filesystem::path folder{};
    std::function<void()> wait_until_complete{};
  };

  TrainingArguments args;
  Environment environment;
  Registrations* registered;
  State state;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>(environment.warn);
  std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>(environment, warnings);
  std::shared_ptr<Feed> feed = std::make_shared<Feed>(warnings, timeline->pulse());
  RunFolder folder{args, environment.group->rank() == 0, warnings};
  HookCaller hooks{registered->listeners, timeline};
  Requests requests{args, environment.clock};
  Epochs epochs{args.steps_per_epoch};
  Window window;
  SteadyMeter steady{*timeline};
  ContentionWatch contention;
  DataPathWatch data_path;
  AttentionShapes attention_shapes;
  std::shared_ptr<JobFlops> flops = std::make_shared<JobFlops>();
  std::unique_ptr<Peers> peers = make_peers();
  StepWatchers watchers;
  StepInsight step_insight;
  Checkpoint current_checkpoint;
  CheckpointPaths checkpoint_paths;
  std::vector<std::shared_ptr<void>> held;
  Context context = make_context(window.logs, RecordKind::train);

  Context make_context(Logs& logs, RecordKind kind) {
    return {args, state, requests.own(), logs, kind, environment, *this};
  }

  void plan_steps(std::int64_t total) {
    state.max_steps = total;
    apply_ratios(args, total);
  }

  /// Refuses arguments that this run could only ignore.
  void check_the_plan() const {
    if (const auto interval = interval_by_ratio(args); interval && !state.max_steps) {
      fail("Run",
           "{} is a fraction of the run, whose length is unknown; set max_steps, or steps_per_epoch for a Trainer, or "
           "call plan_steps() before begin()",
           *interval);
    }
    if (args.save_strategy == IntervalStrategy::best && !folder.expects_checkpoints()) {
      fail("Run", "save_strategy best needs a torchtally::Checkpoints, which knows the best; make one before begin()");
    }
  }

  std::filesystem::path checkpoint() override {
    if (current_checkpoint.wait_until_complete) {
      const TimeScope scope = time(Phase::checkpoint);
      current_checkpoint.wait_until_complete();
    }
    return current_checkpoint.folder;
  }

  [[nodiscard]] TimeLedger ledger() const override { return timeline->ledger(); }
  [[nodiscard]] std::optional<SteadyTimes> steady_times() const override { return timeline->steady_times(); }
  [[nodiscard]] double now() const override { return environment.clock(); }
  TimeScope time(Phase phase) override { return Timeline::scope(timeline, Accounts::of(phase)); }
  TimeScope time(StepPart part) override { return Timeline::scope(timeline, Accounts::of(part)); }
  TimeScope time(std::string_view work) override { return Timeline::scope(timeline, timeline->accounts().of(work)); }
  TimeScope time_part(StepPart part, DeviceUse use) override {
    return Timeline::scope(timeline, Accounts::of(part), use);
  }
  TimeScope time_callback(std::string_view name) override {
    return Timeline::scope(timeline, timeline->accounts().of_callback(name));
  }
  TimeScope time_sealed(std::string_view name) override {
    return Timeline::sealed_scope(timeline, timeline->accounts().of_callback(name));
  }
  void observe_spans(std::shared_ptr<SpanObserver> observer) override { timeline->observe(std::move(observer)); }

  std::shared_ptr<OperatorCounter> count_operators() override {
    std::shared_ptr<OperatorCounter> counter = environment.device->make_operator_counter();
    if (counter) timeline->steer(counter);
    return counter;
  }

  void watch_steps(std::shared_ptr<StepWatcher> watcher) override { watchers.add(std::move(watcher)); }
  StepInsight& insight() override { return step_insight; }
  [[nodiscard]] Span current_span() const override { return timeline->current_span(); }
  [[nodiscard]] SecondsByName step_parts() const override { return timeline->step_parts(); }
  [[nodiscard]] const Aggregate& step_loss() const override { return window.tallies.step_loss(); }

  void hold_until_over(std::shared_ptr<void> object) override { held.push_back(std::move(object)); }
  [[nodiscard]] const Attachments& attachments() const override { return registered->attachments; }
  void warn(const std::string& message) override { warnings->add(message); }
  [[nodiscard]] std::int64_t history_bytes() const override { return feed->publisher().history_bytes(); }
  [[nodiscard]] std::shared_ptr<SystemFeed> system_feed() const override { return system_feed_; }
  [[nodiscard]] std::shared_ptr<JobFlops> job_flops() const override { return flops; }
  const std::filesystem::path& output_dir() override { return folder.path(); }
  [[nodiscard]] const Branch& branch() const override { return folder.branch(); }
  [[nodiscard]] bool has_evaluated_this_step() const override { return window.records.eval_records > 0; }
  void mute_trackers() override { feed->publisher().mute(); }

  void expect_checkpoints() override {
    folder.expect_checkpoints();
    checkpoint_paths.own_folder = folder.path();
  }
  [[nodiscard]] Branch branch_to_search() const override {
    return environment.group->rank() == 0 ? folder.branch() : Branch{};
  }
  void find_best_checkpoint_by(std::function<std::optional<std::filesystem::path>()> find) override {
    checkpoint_paths.find_the_best = std::move(find);
  }

  void filter_tracked_records(RecordFilter filter, const nlohmann::json& monitor) override {
    if (!monitor.is_null()) folder.note_monitor(monitor);
    feed->publisher().add_filter(std::move(filter));
  }

  void add_companion(std::weak_ptr<RunCompanion> companion) override { companions_.push_back(std::move(companion)); }

  void tell(void (RunCompanion::*event)()) const {
    for (const auto& each : companions_) {
      if (const auto companion = each.lock()) (*companion.*event)();
    }
  }

  void hold_until_saved(std::shared_ptr<void> object) override {
    held_until_saved_.push_back(object);
    hold_until_over(std::move(object));
  }

  [[nodiscard]] std::vector<std::shared_ptr<void>> guards_of_a_save() const override {
    std::vector<std::shared_ptr<void>> guards{folder.share_lock()};
    for (const auto& object : held_until_saved_) guards.push_back(object.lock());
    return guards;
  }

 private:
  std::unique_ptr<Peers> make_peers() {
    if (environment.group->size() == 1) return std::make_unique<Peers>(window);
    return std::make_unique<RankPeers>(*environment.group, window, requests, timeline, flops);
  }

  std::shared_ptr<SystemFeed> system_feed_ = FeedTarget::feed_for(feed);
  std::vector<std::weak_ptr<RunCompanion>> companions_;
  std::vector<std::weak_ptr<void>> held_until_saved_;
};

}  // namespace torchtally::detail
