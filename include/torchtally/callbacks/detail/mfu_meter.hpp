#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <exception>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/callbacks/detail/counted_steps.hpp"
#include "torchtally/callbacks/detail/mfu_figures.hpp"
#include "torchtally/callbacks/detail/mfu_formula.hpp"
#include "torchtally/callbacks/mfu_options.hpp"
#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/detail/ranks/job_flops.hpp"

namespace torchtally::detail {

/// The work of Mfu: it adds up a run's FLOPs, and knows when the sum cannot be trusted.
class MfuMeter {
 public:
  [[nodiscard]] const MfuOptions& options() const { return options_; }
  void set_options(const MfuOptions& options) {
    validate(options);
    options_ = options;
    run_.figures.set_options(options);
  }

  void begin(const Context& ctx) {
    run_ = {};
    run_.figures.set_options(options_);
    const std::optional<double> earlier = std::exchange(loaded_total_, std::nullopt);
    run_.total = ctx.state.resumed ? earlier : 0;
    if (ctx.group.size() > 1) run_.job = services_of(ctx).job_flops();
    if (ctx.state.resumed && earlier) run_.source = loaded_source_;
    if (options_.num_params && !attention_flops_per_token(options_) &&
        (options_.num_layers || options_.num_attention_heads || options_.attention_head_size)) {
      ctx.warn(
          "[Mfu] attention is left out: it needs all of num_layers, num_attention_heads, attention_head_size and "
          "sequence_length");
    }
    ThreadNotes::of_this_thread().recomputes = false;
    if (!has_formula(options_) || (!options_.dtype && !options_.peak_flops)) start_counting(ctx);
  }

  void add_micro_batch(const Context& ctx) {
    const Counts& counts = ctx.state.micro_batch_counts;
    const double counted_before = sum_of(run_.products);
    if (run_.counter) run_.products = run_.counter->flops();
    if (run_.incomplete) return;

    const bool had_no_batch = run_.job && !counts.samples && !counts.tokens && sum_of(run_.products) == counted_before;
    if (had_no_batch && !counts.flops && run_.source == "reported") return;

    if (counts.flops) {
      add(*counts.flops, "reported");
    } else if (const auto by_formula = formula_flops(options_, counts)) {
      add(*by_formula, "formula");
    } else if (counts_operators()) {
      add(sum_of(run_.products) - counted_before, "counted");
      if (const auto names = run_.counter->uncounted(); !names.empty()) {
        give_up(ctx, fmt::format("there is no count for {}; add one with register_flop_count (0 for a light operator), "
                                 "or report Counts::flops",
                                 fmt::join(names, ", ")));
      }
    } else if (counts.samples || counts.tokens || counts.tokens_with_padding) {
      give_up(ctx, what_is_lacking());
    }
  }

  void end_step(const Context& ctx) {
    add_micro_batch(ctx);
    std::optional<double> flops = std::exchange(run_.step, std::nullopt);
    if (counts_operators()) run_.counted.add(ctx, *run_.counter, flops.value_or(0));
    give_up_if_in_doubt(ctx, Doubt::Level::certain);
    add_recomputed();
    if (ctx.state.counts.samples != 0) run_.has_trained = true;
    if (run_.job) flops = flops.value_or(0);  // A rank may have had no batch.
    if (!flops) give_up(ctx, what_is_lacking());
    if (!flops || run_.incomplete) return;
    if (run_.job) {
      run_.job->step = flops;
    } else if (run_.total) {
      *run_.total += *flops;
    }
    if (run_.past_first_step) {
      run_.steady += *flops;
    } else if (*flops > 0 && !ctx.device.is_capturing()) {
      run_.figures.find_peaks(ctx, run_.products);
    }
    if (has_formula(options_)) count_only_for_hfu(ctx);
    run_.past_first_step = true;
  }

  /// A doubt that is not certain has not gone with the sums of a step.
  void share_doubt(Context& ctx) const {
    if (ctx.record_kind == RecordKind::summary && is_in_doubt(Doubt::Level::likely)) ctx.logs.add_max(doubt_key, 1);
  }

  void log(Context& ctx) {
    if (ctx.logs.erase(doubt_key) && !is_in_doubt(Doubt::Level::likely))
      give_up(ctx, "another rank's count misses work");
    follow_the_job(ctx);
    if (ctx.record_kind == RecordKind::summary) {
      write_summary(ctx);
    } else if (const auto times = ctx.steady_times()) {
      if (!run_.logged) ctx.logs["first_step_time"] = times->first_step;
      run_.logged = true;
      if (!is_in_doubt(Doubt::Level::possible)) write_rates(ctx, *times, run_.at_last_record);
      run_.at_last_record = sums_at(*times);
    }
  }

  void stop_counting() { run_.counter.reset(); }

  void log_failure(Context& ctx) {
    run_.counter.reset();
    follow_the_job(ctx);
    write_summary(ctx);
  }

  [[nodiscard]] nlohmann::json save() const {
    if (!total() || run_.incomplete || is_in_doubt(Doubt::Level::likely)) return nullptr;
    return {{"total_flops", *total()}, {"source", run_.source}};
  }
  void load(const nlohmann::json& state) {
    loaded_total_ = state.at("total_flops").get<double>();
    loaded_source_ = state.value("source", "");
  }

 private:
  static constexpr const char* doubt_key = "flops_in_doubt";

  struct ThisRun {
    std::shared_ptr<OperatorCounter> counter{};
    FlopsByPrecision products{};  // The counter's last reading.
    std::optional<double> step{};
    std::optional<double> total{};  // With several ranks, that of earlier attempts alone.
    std::shared_ptr<JobFlops> job{};
    double steady = 0;
    double recomputed = 0;  // The counter's last reading.
    double steady_recomputed = 0;
    FlopSums at_last_record{};
    CountedSteps counted{};
    MfuFigures figures{};
    std::string source{};
    bool past_first_step = false;
    bool has_trained = false;  // In a step that the loop did not skip, by reporting 0 samples.
    bool logged = false;
    bool incomplete = false;
  };

  [[nodiscard]] std::optional<double> total() const {
    const double of_the_job = run_.job ? run_.job->total : 0;
    return run_.total && !is_nan(of_the_job) ? std::optional{*run_.total + of_the_job} : std::nullopt;
  }

  void start_counting(const Context& ctx) {
    try {
      run_.counter = ctx.count_operators();
      if (counts_operators()) CountedSteps::begin(*run_.counter);
    } catch (const std::exception& error) {
      ctx.warn(fmt::format("[Mfu] operators cannot be counted: {}", error.what()));
    }
  }

  /// A formula needs a counter only to see the precision, and for the work that is recomputed.
  void count_only_for_hfu(const Context& ctx) {
    const bool recomputes = run_.recomputed > 0 || ThreadNotes::of_this_thread().recomputes;
    if (recomputes && !run_.counter && !run_.past_first_step) start_counting(ctx);
    if (!recomputes && sum_of(run_.products) > 0) run_.counter.reset();
  }

  void add_recomputed() {
    if (!run_.counter) return;
    const double before = run_.recomputed;
    run_.recomputed = CountedSteps::recomputed_flops(*run_.counter);
    const double of_the_step = run_.counter->uncounted().empty() ? run_.recomputed - before : not_a_number();
    if (run_.job) run_.job->step_recomputed = of_the_step;
    if (run_.past_first_step) run_.steady_recomputed += of_the_step;
  }

  void follow_the_job(const Context& ctx) {
    if (!run_.job) return;
    if (is_nan(run_.job->total)) give_up(ctx, "another rank has no Mfu, or could not count its work");
    run_.steady = run_.job->total - run_.job->first_step.value_or(0);
    run_.steady_recomputed = run_.job->steady_recomputed;
  }

  void add(double flops, std::string_view source) {
    run_.step = run_.step.value_or(0) + flops;
    if (flops > 0 && run_.source != source) run_.source = run_.source.empty() ? source : "mixed";
  }

  [[nodiscard]] std::string_view what_is_lacking() const {
    if (options_.flops_per_sample) return "flops_per_sample needs Counts::samples from every step";
    if (has_formula(options_)) return "every step must report tokens, or samples with sequence_length set";
    return "operators cannot be counted without tt::environment(device); pass that, num_params or Counts::flops";
  }

  /// Once some work has gone uncounted, every figure would be too low.
  void give_up(const Context& ctx, std::string_view why) {
    if (!run_.incomplete) ctx.warn(fmt::format("[Mfu] MFU is absent: {}", why));
    run_.incomplete = true;
    run_.counter.reset();
  }

  [[nodiscard]] bool counts_operators() const { return run_.counter && !has_formula(options_); }
  [[nodiscard]] bool is_in_doubt(Doubt::Level least) const { return run_.counted.doubt().level >= least; }

  void give_up_if_in_doubt(const Context& ctx, Doubt::Level least) {
    if (is_in_doubt(least)) give_up(ctx, run_.counted.doubt().why);
  }

  [[nodiscard]] FlopSums sums_at(const SteadyTimes& times) const {
    return {run_.steady, times.working, run_.products, run_.steady_recomputed};
  }

  void write_rates(Context& ctx, const SteadyTimes& times, const FlopSums& start) {
    if (run_.incomplete) return;
    if (run_.source.empty() && (run_.has_trained || ctx.record_kind == RecordKind::summary)) {
      ctx.warn(
          "[Mfu] MFU is absent: the steps so far ran no matrix product or convolution that could be seen; for compiled "
          "code, report Counts::flops; for a closure that an optimizer calls, book it as StepPart::forward");
    }
    if (run_.steady > 0) run_.figures.write_rates(ctx, times, sums_at(times), start);
  }

  void write_summary(Context& ctx) {
    give_up_if_in_doubt(ctx, Doubt::Level::likely);
    const auto times = ctx.steady_times();
    if (times) write_rates(ctx, *times, {});
    ctx.logs["device_name"] = ctx.device.name();
    ctx.logs["device_count"] = ctx.group.size();
    if (run_.past_first_step || sum_of(run_.products) > 0) run_.figures.write_precision(ctx, run_.products);
    if (run_.incomplete || run_.source.empty()) return;
    ctx.logs["padding_flops_fraction"] = run_.counted.padding_fraction();
    ctx.logs["total_flops"] = total();
    ctx.logs["flops_source"] = run_.source;
    if (times) run_.figures.write_peak(ctx, run_.products);
  }

  MfuOptions options_;
  ThisRun run_;
  std::optional<double> loaded_total_;
  std::string loaded_source_;
};

}  // namespace torchtally::detail
