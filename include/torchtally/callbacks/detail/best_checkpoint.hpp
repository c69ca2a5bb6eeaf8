#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/best_figures.hpp"
#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/figures/library_keys.hpp"
#include "torchtally/detail/formats/checkpoint_owner.hpp"
#include "torchtally/detail/support/arguments.hpp"

namespace torchtally::detail {

/// Asks for a save whenever an evaluation gives the best metric_for_best_model so far.
class BestCheckpoint final : public Callback {
 public:
  [[nodiscard]] bool fires_last() const override { return true; }
  [[nodiscard]] std::string name() const override { return "BestCheckpoint"; }

  void on_evaluate(Context& ctx) override {
    if (is_the_evaluation_on_start(ctx.args, ctx.state.global_step)) return;
    const Rule rule{ctx.args.metric_for_best_model, ctx.args.greater_is_better};
    Evaluation now{ctx.state.global_step, numbers_in(ctx.logs)};
    remember(now, /*is_saved=*/ctx.state.last_checkpoint_step == now.step);
    if (rule.figure_of(now) == nullptr) warn_of_absence(ctx, now);
    if (!rule.prefers(now, best_)) return;
    best_ = std::move(now);
    ctx.control.should_save = true;
  }

  void on_save(Context& ctx) override {
    if (!saved_.empty() && saved_.back().step == ctx.state.global_step) last_is_saved_ = true;
  }

  void on_log(Context& ctx) override {
    if (ctx.record_kind != RecordKind::summary || !best_) return;
    const Figure* figure = Rule{ctx.args.metric_for_best_model, std::nullopt}.figure_of(*best_);
    if (figure != nullptr) write_best_figures(ctx.logs, best_->step, best_->figures, *figure);
  }

  [[nodiscard]] std::optional<std::int64_t> step() const { return best_ ? std::optional{best_->step} : std::nullopt; }
  void forget() { best_.reset(); }

  /// A checkpoint of this run's branch: in its own folder, or where the checkpoints that it resumed from are.
  [[nodiscard]] std::optional<std::filesystem::path> find_step(std::int64_t step, RunServices& run) const {
    std::vector places{checkpoints::folder_for(run.output_dir(), step)};
    if (resumed_from_ && resumed_from_->first == step) places.push_back(resumed_from_->second);
    for (const std::string& folder : folders_) places.push_back(checkpoints::folder_for(folder, step));
    for (const std::filesystem::path& place : places) {
      if (checkpoints::is_on(run.branch_to_search(), place, step)) return checkpoints::without_last_slash(place);
    }
    return std::nullopt;
  }
  [[nodiscard]] std::optional<std::filesystem::path> find(RunServices& run) const {
    return best_ ? find_step(best_->step, run) : std::nullopt;
  }

  void note_resume(std::int64_t step, const std::filesystem::path& checkpoint) { resumed_from_ = {step, checkpoint}; }
  /// Where a run that resumed into a new folder has left its earlier checkpoints. The latest is searched first.
  void add_earlier_folder(const std::filesystem::path& folder) {
    std::erase(folders_, folder.string());
    folders_.insert(folders_.begin(), folder.string());
  }

  /// The steps that reconsider() asks about.
  [[nodiscard]] std::vector<std::int64_t> steps_in_question() const {
    std::vector<std::int64_t> steps;
    for (const Evaluation& each : with_the_best()) steps.push_back(each.step);
    return steps;
  }

  /// After a resume, chooses anew if the metric has changed, or if a best that is to be loaded is gone. `arguments` are
  /// the saved ones, and `still_there` the steps that have a checkpoint.
  void reconsider(const Context& ctx, const nlohmann::json& arguments, const std::vector<std::int64_t>& still_there) {
    const bool was_given = arguments.contains("greater_is_better");
    const Rule then{arguments.value("metric_for_best_model", ""),
                    was_given ? std::optional{arguments.at("greater_is_better").get<bool>()} : std::nullopt};
    const Rule now{ctx.args.metric_for_best_model, ctx.args.greater_is_better};
    if (!best_) return;
    if (best_->figures.front().first.empty()) best_->figures.front().first = then.key();
    const auto is_there = [&](std::int64_t step) { return std::ranges::count(still_there, step) > 0; };
    const bool has_changed = then.key() != now.key() || then.rises != now.rises;
    if (!has_changed && (!ctx.args.load_best_model_at_end || is_there(best_->step))) return;
    const std::string cause =
        has_changed
            ? "the best checkpoint is now chosen by another metric"
            : fmt::format("the best checkpoint, of step {}, is not beside the one that was loaded", best_->step);
    const std::vector<Evaluation> candidates = with_the_best();
    best_.reset();
    for (const Evaluation& each : candidates) {
      if (is_there(each.step) && now.prefers(each, best_)) best_ = each;
    }
    ctx.warn(fmt::format("[Checkpoints] {}, so it is chosen anew among those that are left and those to come", cause));
  }

  [[nodiscard]] nlohmann::json save_state() const override {
    if (!best_) return {};
    return {{"best", *best_}, {"saved", saved_}, {"folders", folders_}};
  }

  void load_state(const nlohmann::json& state) override {
    if (!state.contains("best")) {  // torchtally 0.1.0 saved one figure, which reconsider() gives its name.
      best_ = {state.at("step").get<std::int64_t>(), {{"", state.at("value").get<double>()}}};
      return;
    }
    best_ = state.at("best").get<Evaluation>();
    if (best_->figures.empty()) best_.reset();
    state.at("saved").get_to(saved_);
    state.at("folders").get_to(folders_);
  }

 private:
  using Figure = EvaluationFigure;

  struct Evaluation {
    std::int64_t step = 0;
    std::vector<Figure> figures{};
    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Evaluation, step, figures)
  };

  struct Rule {
    Rule(const std::string& given, std::optional<bool> greater)
        : metric(given.empty() ? "loss" : given), rises(greater_is_better(metric, greater)) {}

    [[nodiscard]] std::string key() const { return as_eval_key(metric); }

    [[nodiscard]] const Figure* figure_of(const Evaluation& evaluation) const {
      for (const std::string& name : {metric, "eval_" + metric}) {
        const auto found = std::ranges::find(evaluation.figures, name, &Figure::first);
        if (found != evaluation.figures.end()) return &*found;
      }
      return nullptr;
    }

    [[nodiscard]] bool prefers(const Evaluation& one, const std::optional<Evaluation>& other) const {
      const Figure* own = figure_of(one);
      if (own == nullptr || is_nan(own->second)) return false;
      const Figure* bar = other ? figure_of(*other) : nullptr;
      return bar == nullptr || (rises ? is_above(own->second, bar->second) : is_above(bar->second, own->second));
    }

    std::string metric;
    bool rises;
  };

  static void warn_of_absence(const Context& ctx, const Evaluation& evaluation) {
    constexpr std::size_t most = 10;
    std::vector<std::string> keys;
    for (const Figure& figure : evaluation.figures) {
      if (!is_library_key(figure.first)) keys.push_back(figure.first);
    }
    if (keys.size() > most) {
      keys.resize(most);
      keys.emplace_back("and more");
    }
    const std::string& given = ctx.args.metric_for_best_model;
    const std::string metric = given.empty() ? "by default 'eval_loss'" : fmt::format("'{}'", given);
    const std::string choice = keys.empty() ? "" : fmt::format("; it has {}", fmt::join(keys, ", "));
    ctx.warn(
        fmt::format("[Checkpoints] metric_for_best_model is {}, which the evaluation does not have{}", metric, choice));
  }

  void remember(const Evaluation& evaluation, bool is_saved) {
    constexpr std::size_t most = 100;
    if (!last_is_saved_) saved_.pop_back();
    if (saved_.size() >= most) saved_.erase(saved_.begin());
    saved_.push_back(evaluation);
    last_is_saved_ = is_saved;
  }

  [[nodiscard]] std::vector<Evaluation> with_the_best() const {
    std::vector<Evaluation> all = saved_;
    if (best_) all.insert(all.begin(), *best_);
    return all;
  }

  std::optional<Evaluation> best_;
  /// The newest evaluations at whose step a checkpoint was saved, and the last one, whose save may still come.
  std::vector<Evaluation> saved_;
  bool last_is_saved_ = true;
  std::vector<std::string> folders_;
  std::optional<std::pair<std::int64_t, std::filesystem::path>> resumed_from_;
};

}  // namespace torchtally::detail
