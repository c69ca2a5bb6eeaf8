#pragma once

// The waterfall in plain words, and what the page says of a run that has no finding.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/train_output.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/summary_text.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/report/detail/page_rows.hpp"

namespace torchtally::detail {

/// The page has room for more words than the printed summary.
struct RowCaption {
  std::string_view name;
  std::string_view title;
  std::string_view meaning;
};

/// A row of an unknown kind goes by its own name.
inline RowCaption caption_of(const StepProfile::Share& row) {
  static constexpr std::array<RowCaption, 12> known{{
      {"products_at_peak", "This run's MFU", "the model's FLOPs, at the peak"},
      {"products", "Products", "matrix products, convolutions, attention"},
      {"products_below_peak", "Products below the peak", "matrix products, convolutions, attention"},
      {"memory_bound_operators", "Memory-bound operators", "activations, norms, sums, copies"},
      {"recomputation", "Recomputation", "forward passes that are run again"},
      {"optimizer", "Optimizer", "updating the weights"},
      {"page_faults", "Page faults", "getting fresh memory from the system"},
      {"framework", "Framework", "between operators: autograd, your code"},
      {"communication", "Communication", "between the ranks"},
      {"data", "Data", "waiting for the next batch"},
      {"other_work", "Other work", "named work between steps"},
      {"stalls", "Stalls", "in steps that were not recorded"},
  }};
  for (const RowCaption& caption : known) {
    if (caption.name == row.name) return caption;
  }
  return {row.name, row.name, ""};
}

/// Null if nothing is lost. The first row is the useful work, and no loss.
inline const StepProfile::Share* largest_loss(const std::vector<StepProfile::Share>& waterfall) {
  if (waterfall.size() < 2) return nullptr;
  const auto largest = std::ranges::max_element(waterfall.begin() + 1, waterfall.end(), {},
                                                [](const StepProfile::Share& row) { return as_amount(row.share); });
  return as_amount(largest->share) > 0 ? &*largest : nullptr;
}

inline bool starts_at_the_peak(const std::vector<StepProfile::Share>& waterfall) {
  return !waterfall.empty() && waterfall.front().name == "products_at_peak";
}

/// The whole, then each loss, then what is left. Each bar reaches "from" one share of the whole "to" another.
inline nlohmann::json waterfall_to_page(const TrainOutput& output, const std::vector<StepProfile::Share>& waterfall) {
  if (waterfall.empty()) return nullptr;
  std::vector<nlohmann::json> rows;
  const auto add = [&](const char* kind, const RowCaption& caption, const StepProfile::Share& row, double to) {
    rows.push_back({{"kind", kind},
                    {"title", caption.title},
                    {"meaning", caption.meaning},
                    {"from", bar_length(to - as_amount(row.share), 1)},
                    {"to", bar_length(to, 1)},
                    {"share", format_percent(row.share)},
                    {"step", format_duration(per_step(row.seconds, output))},
                    {"run", format_duration(row.seconds)}});
  };

  StepProfile::Share whole{.share = 1};
  for (const StepProfile::Share& row : waterfall) whole.seconds += row.seconds;
  const bool has_peak = starts_at_the_peak(waterfall);
  const std::string peak = output.metrics.contains("peak_flops") ? peak_text(output.metrics) : "";
  add("whole", has_peak ? RowCaption{"", "The peak", peak} : RowCaption{"", "Working time", "no peak is known"}, whole,
      1);
  const StepProfile::Share* largest = largest_loss(waterfall);
  double level = 1;
  for (auto row = waterfall.begin() + 1; row != waterfall.end(); ++row) {
    add(&*row == largest ? "largest" : "loss", caption_of(*row), *row, level);
    level -= as_amount(row->share);
  }
  add("left", caption_of(waterfall.front()), waterfall.front(), as_amount(waterfall.front().share));

  nlohmann::json page = rows_within(std::move(rows), 20'000);
  page["title"] = has_peak ? "Where the rest of the peak went" : "Where a step's time went";
  return page;
}

inline std::optional<double> mfu_of_run(const TrainOutput& output) {
  if (const auto mfu = output.metrics.number("mfu")) return mfu;
  if (output.profile && starts_at_the_peak(output.profile->waterfall)) return output.profile->waterfall.front().share;
  return output.metrics.number("train_mfu");
}

/// A tone and a text. A run that is far below its peak is told where to look next.
inline std::array<std::string, 2> notice_without_findings(const TrainOutput& output) {
  constexpr double low_mfu = 0.25;
  const double mfu = mfu_of_run(output).value_or(low_mfu);
  if (!is_above(low_mfu, mfu)) return {"good", "The run's numbers show nothing to fix."};

  const std::string start = fmt::format("No single fault stands out, but MFU is only {}. ", format_percent(mfu));
  if (const StepProfile::Share* loss = output.profile ? largest_loss(output.profile->waterfall) : nullptr) {
    return {"warn", start + fmt::format("The waterfall's largest loss is \"{}\", with {} of the working time.",
                                        caption_of(*loss).title, format_percent(loss->share))};
  }
  if (!output.status) return {"warn", start + "With tt::Profile, a run shows where the rest went once it has ended."};
  return {"warn", start + "Add tt::Profile to the run's callbacks to see where the rest of the peak goes."};
}

}  // namespace torchtally::detail
