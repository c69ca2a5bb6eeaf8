#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "torchtally/core/ledger.hpp"
#include "torchtally/core/resume_point.hpp"
#include "torchtally/core/state.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/figures/counts.hpp"
#include "torchtally/detail/figures/exact_json.hpp"
#include "torchtally/detail/figures/tally.hpp"
#include "torchtally/detail/folder/manifest.hpp"
#include "torchtally/detail/formats/branch.hpp"
#include "torchtally/detail/media/media_json.hpp"
#include "torchtally/detail/ranks/rank_figures.hpp"
#include "torchtally/detail/run/epochs.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stored_json.hpp"
#include "torchtally/detail/time/phases.hpp"

namespace torchtally::detail {

/// All that Run::save_state() stores.
struct SavedRun {
  EpochPosition epoch{};
  double epoch_fraction = 0;
  std::int64_t checkpoints = 0;
  Tally run{};
  Tally window{};
  /// The run's working time when the window opened.
  double window_start = 0;
  Logs window_logs{};
  TimeLedger time{};
  SecondsByName step_parts{};
  SecondsByName callback_times{};
  /// By name, in the order of registration.
  std::vector<std::pair<std::string, nlohmann::json>> callbacks{};
  /// What was asked for, and not yet done.
  Control requests{};
  /// Its time is not stored, as the ledger has it.
  ResumePoint records{};
  double lost_time = 0;
  /// Empty where nothing was written or tracked.
  std::string run_id{};
  LossShare loss_share{};
  Branch branch{};
  /// The aggregates of the windows before this one. A state of torchtally 0.1.0 has none.
  std::optional<Logs> earlier_logs{};
};

namespace saved_run {

inline constexpr int format = 1;

/// Calls visit(name, field) for each plain field.
template <class Saved, class Visitor>
void for_each_field(Saved& saved, const Visitor& visit) {
  visit("/epoch/counted", saved.epoch.counted);
  visit("/epoch/open", saved.epoch.open);
  visit("/epoch/done", saved.epoch.done);
  visit("/epoch/steps_into", saved.epoch.steps_into);
  visit("/epoch/value", saved.epoch_fraction);
  visit("/checkpoints", saved.checkpoints);
  visit("/window/start", saved.window_start);
  const auto visit_tally = [&](const std::string& name, auto& tally) {
    visit(name + "/steps", tally.steps);
    visit(name + "/padding", tally.padding);
    visit(name + "/positions", tally.positions);
    visit(name + "/empty_steps", tally.empty_steps);
    visit(name + "/steps_with_loss", tally.steps_with_loss);
    visit(name + "/nonfinite_steps", tally.nonfinite_steps);
    visit(name + "/loss_sum", tally.loss_sum);
    for_each_count([&](const char* count, auto& field) { visit(name + "/counts/" + count, field); }, tally.counts);
  };
  visit_tally("/totals", saved.run);
  visit_tally("/window", saved.window);
  for (std::size_t phase = 0; phase < phase_names.size(); ++phase) {
    visit("/time/" + std::string{phase_names.at(phase)}, saved.time.*phase_members.at(phase));
  }
  visit("/time/named", saved.time.named);
  visit("/time/step_parts", saved.step_parts);
  visit("/callbacks", saved.callbacks);
  visit("/requests/stop", saved.requests.should_stop);
  visit("/requests/stop_reason", saved.requests.stop_reason);
  visit("/requests/log", saved.requests.should_log);
  visit("/requests/evaluate", saved.requests.should_evaluate);
  visit("/records_of_step/train", saved.records.train_records);
  visit("/records_of_step/eval", saved.records.eval_records);
  visit("/lost_time", saved.lost_time);
  visit("/run_id", saved.run_id);
}

inline nlohmann::json write(const SavedRun& saved) {
  nlohmann::json json{{"format", format}};
  for_each_field(saved, [&](const std::string& name, const auto& field) {
    nlohmann::json& stored = json[nlohmann::json::json_pointer{name}];
    if constexpr (requires { field.has_value(); }) {
      if (field) stored = *field;
    } else {
      stored = field;
    }
  });
  json["window"]["logs"] = logs_to_json(saved.window_logs);
  if (!media_of(saved.window_logs).empty()) json["window"]["media"] = media_to_json(saved.window_logs);
  if (saved.earlier_logs) json["totals"]["logs"] = logs_to_json(*saved.earlier_logs);
  json["time"]["by_callback"] = saved.callback_times;
  if (saved.loss_share.steps > 0) json["loss_share"] = saved.loss_share;
  if (saved.branch.is_known()) json["branch"] = saved.branch.to_json();
  if (saved.run.first_nonfinite_step) json["totals"]["first_nonfinite_step"] = *saved.run.first_nonfinite_step;
  wrap_state(json["callbacks"]);
  change_leaves(json, wrap_non_finite);
  return json;
}

/// The runtime is taken from today's date, which must stay one that clocks can hold.
inline void check_times(const SavedRun& saved) {
  const auto check = [](std::string_view place, double seconds) {
    constexpr double thirty_years = 1e9;
    if (is_within(seconds, 0, thirty_years)) return;
    fail("Run", "the saved state is damaged at {}: expected 0 to {} seconds, got {}", place, thirty_years, seconds);
  };
  for (const auto& entry : saved.time.named) check("/time/named", entry.second);
  for (const auto& entry : saved.step_parts) check("/time/step_parts", entry.second);
  for (const auto& entry : saved.callback_times) check("/time/by_callback", entry.second);
  check("/time", saved.time.total());
  check("/window/start", saved.window_start);
  check("/lost_time", saved.lost_time);
}

/// A fault is a DamagedField.
inline void read_fields(const Stored<nlohmann::json>& stored, SavedRun& saved) {
  for_each_field(saved, [&]<class Field>(const std::string& name, Field& field) {
    const Stored place = stored[name];
    if constexpr (std::is_same_v<Field, std::optional<std::int64_t>>) {
      field = place.as_total();
    } else if constexpr (std::is_same_v<Field, std::int64_t>) {
      const bool is_total = place.is_present() && (name.ends_with("/padding") || name.ends_with("/positions"));
      field = is_total ? place.as_total().value_or(0) : place.template as<Field>();
    } else {
      field = place.template as<Field>();
    }
    if (place.json().is_number() && !name.ends_with("/loss_sum")) {
      place.require(place.template as<double>() >= 0, "a number of at least 0");
    }
  });
  saved.callback_times = stored["time/by_callback"].value_or(SecondsByName{});
  saved.window_logs = stored["window/logs"].read_with(logs_from_json);
  read_media(stored["window/media"], saved.window_logs);
  if (stored["totals/logs"].is_present()) saved.earlier_logs = stored["totals/logs"].read_with(logs_from_json);
  if (!saved.earlier_logs && saved.run.steps == saved.window.steps) saved.earlier_logs.emplace();
  saved.loss_share = stored["loss_share"].value_or(LossShare{});
  stored["run_id"].require(saved.run_id.empty() || is_run_id(saved.run_id), "24 hexadecimal digits");
  saved.run.first_nonfinite_step = stored["totals/first_nonfinite_step"].as<std::optional<std::int64_t>>();
  saved.branch = Branch::from_json(stored["branch"]);
  if (!saved.branch.is_known() && !saved.run_id.empty()) saved.branch = Branch{}.continued_by(saved.run_id);
  // Only the run's tokens_with_padding is checked for overflow, so no other sum of positions may exceed it.
  const std::int64_t most = std::max(saved.run.counts.tokens_with_padding.value_or(0), largest_count);
  for (const char* name : {"totals/padding", "totals/positions", "window/padding", "window/positions"}) {
    stored[name].require(stored[name].as_total() <= most, "at most the run's tokens_with_padding");
  }
}

inline SavedRun read(nlohmann::json json) {
  if (!json.is_object() || !json.contains("format")) {
    fail("Run", "load_state needs the object that save_state() gave, got {} with no 'format'", json.type_name());
  }
  if (json["format"] != format) {
    fail("Run", "the saved state has format {}, and this version reads format {}", dump(json["format"]), format);
  }
  SavedRun saved;
  try {
    unwrap_state(json);
    read_fields(Stored{json}, saved);
  } catch (const DamagedField& error) {
    fail("Run", "the saved state is damaged at {}", error.what());
  } catch (const nlohmann::json::exception& error) {  // From a non-finite number's tag.
    fail("Run", "the saved state is damaged at /: {}", printable(error.what()));
  }
  for (std::int64_t* count : {&saved.records.train_records, &saved.records.eval_records}) {
    *count = std::clamp<std::int64_t>(*count, 0, ResumePoint{}.train_records);
  }
  check_times(saved);
  saved.records.time = saved.time.total();
  return saved;
}

/// One rank's state, from those of all the ranks that there were. If their number has changed, the first rank takes
/// over whatever they had not yet combined.
inline SavedRun read_for_rank(const nlohmann::json& states, std::size_t rank, std::size_t ranks) {
  SavedRun own = read(states.at(rank < states.size() ? rank : 0));
  if (states.size() == ranks) return own;
  own.loss_share = {.steps = own.loss_share.steps};
  own.window_logs.clear();
  if (own.earlier_logs) own.earlier_logs->clear();
  for (std::size_t earlier = 0; rank == 0 && earlier < states.size(); ++earlier) {
    const SavedRun other = read(states[earlier]);
    own.loss_share.merge(other.loss_share);
    if (own.earlier_logs && other.earlier_logs) merge_aggregates(*own.earlier_logs, *other.earlier_logs);
    if (earlier == 0) {
      own.window_logs = other.window_logs;
    } else {
      merge_aggregates(own.window_logs, other.window_logs);
    }
  }
  return own;
}

}  // namespace saved_run
}  // namespace torchtally::detail
