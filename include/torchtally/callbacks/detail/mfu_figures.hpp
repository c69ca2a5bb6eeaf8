#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <numeric>
#include <optional>
#include <string_view>

#include "torchtally/callbacks/detail/mfu_peaks.hpp"
#include "torchtally/callbacks/mfu_options.hpp"
#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/system/peaks.hpp"

namespace torchtally::detail {

inline double sum_of(const FlopsByPrecision& flops) { return std::accumulate(flops.begin(), flops.end(), 0.0); }

/// A run's work at some moment. All but the products are sums since the first step.
struct FlopSums {
  double flops = 0;
  double working = 0;
  FlopsByPrecision products{};
  double recomputed = 0;
};

/// Sets one run's FLOPs against the time and the device's peak, and writes the figures.
class MfuFigures {
 public:
  void set_options(const MfuOptions& options) { options_ = options; }

  /// Does any measuring now, so that it falls before the steady times begin.
  void find_peaks(const Context& ctx, const FlopsByPrecision& products) {
    peak_for(products, ctx);
    peaks_.slow_precision(precisions_used(products), ctx);
  }

  /// `start` is where the record's window begins.
  void write_rates(Context& ctx, const SteadyTimes& times, const FlopSums& now, const FlopSums& start) {
    const double flops = now.flops - start.flops;
    const double seconds = now.working - start.working;
    if (flops > 0) {
      const FlopsByPrecision mix = mix_between(start.products, now.products);
      ctx.logs["flops_per_second"] = per_second(std::optional{flops}, seconds);
      write_share(ctx, "mfu", flops, seconds, mix);
      const double recomputed = now.recomputed - start.recomputed;
      // That option has put an estimate of this work into the formula.
      if (is_above(recomputed, 0) && !options_.add_rematerialization) {
        write_share(ctx, "hfu", flops + recomputed, seconds, mix);
      }
    }
    write_share(ctx, "train_step_mfu", now.flops, times.step, now.products);
    write_share(ctx, "train_mfu", now.flops, times.wall, now.products);
  }

  void write_precision(Context& ctx, const FlopsByPrecision& products) {
    const FlopsByPrecision mix = precisions_used(products);
    if (sum_of(mix) == 0) return;
    ctx.logs["flops_precision"] = names_of(mix);
    const std::optional<Precision> slow = peaks_.slow_precision(mix, ctx);
    if (!slow) return;
    ctx.logs["slow_precision"] = to_string(*slow);
    if (!options_.peak_flops) ctx.logs["peak_flops_fp32"] = peaks_.fp32_peak(ctx);
  }

  void write_peak(Context& ctx, const FlopsByPrecision& products) {
    const std::optional<double> peak = peak_for(products, ctx);
    if (!peak) return;
    ctx.logs["peak_flops"] = peak;
    ctx.logs["peak_flops_source"] = options_.peak_flops ? "given" : peaks_.source();
    if (!options_.peak_flops) ctx.logs["peak_flops_precision"] = peaks_.precisions();
    ctx.logs["peak_flops_bf16"] = listed_peak_flops(ctx.device.name(), Precision::bf16);
  }

 private:
  /// Where no product was counted in between, it is the mix of those before.
  static FlopsByPrecision mix_between(const FlopsByPrecision& start, const FlopsByPrecision& now) {
    FlopsByPrecision mix = now;
    for (std::size_t precision = 0; precision < mix.size(); ++precision) mix.at(precision) -= start.at(precision);
    return sum_of(mix) > 0 ? mix : now;
  }

  /// What the products ran in; where none was counted, the options' word for it.
  [[nodiscard]] FlopsByPrecision precisions_used(const FlopsByPrecision& products) const {
    return sum_of(products) == 0 && options_.dtype ? all_in(*options_.dtype) : products;
  }

  std::optional<double> peak_for(FlopsByPrecision mix, const Context& ctx) {
    if (options_.peak_flops) return options_.peak_flops;
    if (options_.dtype) mix = all_in(*options_.dtype);
    if (sum_of(mix) > 0) return peaks_.peak_for(mix, ctx);
    ctx.warn("[Mfu] MFU is absent: no product was seen, so the precision is unknown; set dtype or peak_flops");
    return std::nullopt;
  }

  void write_share(Context& ctx, std::string_view key, double flops, double seconds, const FlopsByPrecision& mix) {
    const std::optional<double> peak = peak_for(mix, ctx);
    if (!peak || seconds <= 0) return;
    const double share = flops / (seconds * ctx.group.size() * *peak);
    ctx.logs[key] = share;
    if (!is_above(share, 1) || warned_above_one_) return;
    warned_above_one_ = true;
    ctx.warn(fmt::format("[Mfu] {} is {:.3g}, above 1: the FLOPs are too high, or the peak of {:.4g} FLOP/s too low",
                         key, share, *peak));
  }

  MfuOptions options_;
  DevicePeaks peaks_;
  bool warned_above_one_ = false;
};

}  // namespace torchtally::detail
