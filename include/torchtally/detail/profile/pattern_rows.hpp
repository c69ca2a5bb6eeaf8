#pragma once

// What each kind of avoidable work costs in a fitted step, and what its fix would save.

#include <algorithm>
#include <cctype>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/step_profile.hpp"
#include "torchtally/detail/profile/profile_rows.hpp"

namespace torchtally::detail::profile {

class PatternRows {
 public:
  PatternRows(const FittedStep& step, const Pace& pace, const Roofline& roofline)
      : step_(&step), working_(pace.working()), roofline_(roofline) {
    add_copies();
    add_attention("unfused_attention", Mark::attention);
    add_attention("attention_fallback", Mark::attention_fallback);
    add_whole("tiny_operators", Mark::loop);
    add_whole("waiting_loop", Mark::waiting_loop);
    add_idle_time();
    add_unfused_adam();
    add_page_faults();
    add_fp64();
    add_slowest_operator();
    add_overhead();
  }

  /// For a run of so many steps.
  [[nodiscard]] std::vector<StepProfile::Pattern> rows(double steps) const {
    std::vector<StepProfile::Pattern> rows = rows_;
    for (StepProfile::Pattern& row : rows) {
      row.seconds *= steps;
      row.gain_seconds *= steps;
    }
    std::ranges::stable_sort(rows, std::ranges::greater{}, &StepProfile::Pattern::gain_seconds);
    return rows;
  }

 private:
  using Sites = std::vector<FittedSite>;
  using Filter = std::function<bool(const FittedSite&)>;
  using Measure = std::function<double(const FittedSite&)>;

  static Sites select(Sites sites, const Filter& is_wanted) {
    std::erase_if(sites, std::not_fn(is_wanted));
    return sites;
  }
  static Filter has(Mark mark) {
    return [mark](const FittedSite& each) { return each.site.mark == mark; };
  }
  static Filter is_named(std::string name) {
    return [wanted = std::move(name)](const FittedSite& each) { return each.site.name == wanted; };
  }
  static double sum(const Sites& sites, const Measure& measure = &FittedSite::seconds) {
    double total = 0;
    for (const FittedSite& each : sites) total += measure(each);
    return total;
  }
  static double calls_of(const FittedSite& each) { return each.work.calls; }
  static double without_faults(const FittedSite& each) { return each.work.seconds; }

  static std::string largest(const Sites& sites, std::string Site::* field, const Measure& measure) {
    std::map<std::string, double> sums;
    for (const FittedSite& each : sites) sums[each.site.*field] += measure(each);
    return largest_of(sums);
  }

  /// Names the module that has the most of `measure`, its operator that has, and the line of that operator that has.
  void add(const char* name, const Sites& sites, double seconds, double gain,
           const Measure& measure = &FittedSite::seconds) {
    if (sites.empty()) return;
    const std::string module = largest(sites, &Site::module, measure);
    const Sites own = select(sites, [&](const FittedSite& each) { return each.site.module == module; });
    const std::string operator_name = largest(own, &Site::name, measure);
    const std::string line = largest(select(own, is_named(operator_name)), &Site::line, measure);
    rows_.push_back({name, operator_name, module, sum(sites, calls_of), seconds, std::max(gain, 0.0), line});
  }

  /// Most models need a few copies. Those that stand out are in a kind of module that spends 4% of the step on them.
  void add_copies() {
    const auto kind_of = [](const FittedSite& each) {
      std::string kind = each.site.module;
      std::erase_if(kind, [](unsigned char letter) { return std::isdigit(letter) != 0; });
      return kind;
    };
    const Sites copies = select(step_->kernels, has(Mark::copy));
    std::map<std::string, double> by_kind;
    for (const FittedSite& each : copies) by_kind[kind_of(each)] += each.seconds();
    const Sites many =
        select(copies, [&](const FittedSite& each) { return by_kind[kind_of(each)] >= 0.04 * working_; });
    add("copies", many, sum(many), sum(many));
  }

  /// A fused kernel keeps the scores in the cache. It still needs the products, and the exponentials of the softmax in
  /// both passes.
  void add_attention(const char* name, Mark mark) {
    const Sites all = select(step_->kernels, has(mark));
    const Sites passes = select(all, [](const FittedSite& each) { return each.work.flops == 0; });
    const Sites products = select(all, [](const FittedSite& each) { return each.work.flops > 0; });
    const Sites softmax = select(passes, [](const FittedSite& each) { return each.site.name.ends_with("softmax"); });
    const double seconds = sum(all) + sum(select(step_->overheads, has(mark)));
    add(name, passes, seconds, seconds - sum(products, without_faults) - sum(softmax, without_faults));
  }

  /// The same work as one operator would take next to nothing.
  void add_whole(const char* name, Mark mark) {
    const Sites calls = select(step_->overheads, has(mark));
    const double seconds = sum(calls) + sum(select(step_->kernels, has(mark)));
    const Sites forward = select(calls, [](const FittedSite& each) { return each.site.stage == Stage::forward; });
    add(name, forward, seconds, seconds, calls_of);
  }

  void add_idle_time() {
    const Sites waits = select(select(step_->overheads, has(Mark::wait)), &FittedSite::is_in_model);
    add("idle_after_waits", waits, sum(waits), sum(waits), calls_of);
  }

  /// LibTorch's Adam and AdamW end in addcdiv_, which moves four tensors of each weight's size. The fused kernel moves
  /// seven in all.
  void add_unfused_adam() {
    const Sites update = select(step_->kernels, [](const FittedSite& each) {
      return each.site.stage == Stage::optimizer && each.site.name.find("norm") == std::string::npos;
    });
    // RMSprop has no div. Adagrad has one for sparse gradients, but no mul_.
    for (const char* sign : {"aten::mul_", "aten::addcdiv_", "aten::addcmul_", "aten::sqrt", "aten::div"}) {
      if (std::ranges::none_of(update, is_named(sign))) return;
    }
    const double seconds = sum(update) + step_->optimizer_overhead;
    const Measure bytes = [](const FittedSite& each) { return each.work.bytes; };
    const double fused_bytes = sum(select(update, is_named("aten::addcdiv_")), bytes) * 7 / 4;
    const double fused = fused_bytes > 0 ? sum(update, without_faults) * fused_bytes / sum(update, bytes) : 0;
    add("unfused_adam", update, seconds, seconds - fused);
  }

  void add_page_faults() {
    const Sites struck = select(step_->kernels, [](const FittedSite& each) { return each.fault_seconds > 0; });
    const double seconds = sum(struck, &FittedSite::fault_seconds);
    add("page_faults", struck, seconds, seconds, &FittedSite::fault_seconds);
  }

  /// In fp32 a CPU has twice the lanes, and there are half the bytes to move.
  void add_fp64() {
    const Sites wide =
        select(step_->kernels, [](const FittedSite& each) { return each.site.precision == Precision::fp64; });
    add("fp64", select(wide, &FittedSite::is_in_model), sum(wide), sum(wide) / 2);
  }

  /// Of those that no other pattern explains, and that are far from the roofline. Products seldom get near the peak.
  void add_slowest_operator() {
    const Sites plain = select(select(step_->kernels, has(Mark::plain)), &FittedSite::is_in_model);
    const Measure least = [&](const FittedSite& each) {
      return roofline_.least_seconds(each.work).value_or(each.work.seconds);
    };
    const Sites slow = select(plain, [&](const FittedSite& each) {
      const bool is_brief = each.work.seconds < 100e-6 * each.work.calls;
      return !is_brief && each.work.seconds > (each.work.flops > 0 ? 12 : 8) * least(each);
    });
    const Measure lost = [&](const FittedSite& each) { return each.work.seconds - least(each); };
    const Sites slowest = select(slow, is_named(largest(slow, &Site::name, lost)));
    add("slow_operator", slowest, sum(slowest), sum(slowest, lost), lost);
  }

  /// What cannot be placed lies after the last call of a micro-batch. A little of that is autograd's and the loop's.
  void add_overhead() {
    const Sites in_model = select(step_->overheads, &FittedSite::is_in_model);
    const double unplaced = std::max(0.0, step_->model_overhead - sum(in_model));
    const bool is_a_pause = unplaced > 10 * least_own_code_seconds;
    Sites pauses = select(in_model, has(Mark::own_code));
    if (is_a_pause) pauses.push_back({{.name = "the end of a micro-batch"}, {.calls = 1, .seconds = unplaced}});
    add("code_between_operators", pauses, sum(pauses), sum(pauses));

    const Sites plain = select(select(step_->kernels, has(Mark::plain)), &FittedSite::is_in_model);
    const double seconds = sum(select(in_model, has(Mark::plain))) + sum(select(plain, &FittedSite::is_tiny)) +
                           (is_a_pause ? 0 : unplaced);
    add("overhead", plain, seconds, seconds, calls_of);
  }

  const FittedStep* step_;
  double working_;
  Roofline roofline_;
  std::vector<StepProfile::Pattern> rows_;  // For one step.
};

}  // namespace torchtally::detail::profile
