#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

/// A figure that runs are compared by.
struct MainFigure {
  enum class Kind : std::uint8_t {
    /// The steps of one run show its noise.
    steady_rate,
    /// Only repeats show its noise.
    timing,
    /// It does not depend on the clock.
    untimed,
    /// It tells how the run went, and is no result.
    circumstance
  };
  const char* key;
  std::string (*format)(double);
  Kind kind = Kind::timing;
};

inline constexpr std::array main_figures{
    MainFigure{"steady_tokens_per_second", format_count, MainFigure::Kind::steady_rate},
    MainFigure{"steady_samples_per_second", format_count, MainFigure::Kind::steady_rate},
    MainFigure{"steady_steps_per_second", format_count, MainFigure::Kind::steady_rate},
    MainFigure{"step_time_p50", format_duration},
    MainFigure{"step_time_p95", format_duration},
    MainFigure{"settling_steps", format_count, MainFigure::Kind::circumstance},
    MainFigure{"train_runtime", format_duration},
    MainFigure{"goodput", format_percent},
    MainFigure{"flops_per_second", format_flop_rate},
    MainFigure{"peak_flops", format_flop_rate},
    MainFigure{"mfu", format_percent},
    MainFigure{"hfu", format_percent},
    MainFigure{"cpu_contention", format_percent, MainFigure::Kind::circumstance},
    MainFigure{"cpu_slowdown", format_percent, MainFigure::Kind::circumstance},
    MainFigure{"model_load_time", format_duration},
    MainFigure{"gpu_memory_peak_gib", format_gib, MainFigure::Kind::untimed},
    MainFigure{"gpu_memory_rise_gib", format_gib, MainFigure::Kind::untimed},
    MainFigure{"cpu_memory_peak_gib", format_gib, MainFigure::Kind::untimed},
    MainFigure{"cpu_memory_rise_gib", format_gib, MainFigure::Kind::untimed},
    MainFigure{"training_loss", format_number, MainFigure::Kind::untimed},
    MainFigure{"eval_loss", format_number, MainFigure::Kind::untimed}};

}  // namespace torchtally::detail
