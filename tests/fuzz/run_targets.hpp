#pragma once

#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "harness.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/cpu_memory.hpp"
#include "torchtally/callbacks/early_stopping.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/callbacks/rules.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/folder/earlier_attempt.hpp"
#include "torchtally/detail/folder/earlier_media.hpp"
#include "torchtally/detail/folder/metrics_file.hpp"
#include "torchtally/detail/folder/metrics_line.hpp"
#include "torchtally/detail/folder/metrics_reader.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/report/detail/media_page.hpp"
#include "torchtally/report/html_report.hpp"
#include "torchtally/trackers/csv.hpp"
#include "torchtally/trackers/detail/event_cut.hpp"
#include "torchtally/trackers/sync.hpp"

namespace fuzz {

inline std::optional<nlohmann::json> json_in(std::string_view text) {
  return unless_refused([&] { return detail::parse_json("fuzz", "input", text); });
}

inline void add_missing(nlohmann::json& json, const nlohmann::json& defaults) {
  if (!json.is_object() || !defaults.is_object()) return;
  for (const auto& [key, value] : defaults.items()) add_missing(*json.emplace(key, value).first, value);
}

/// A state that is taken is one that a run can go on from, and that is saved again without change.
inline bool run_state(std::string_view input) {
  const auto state = json_in(input);
  if (!state) return false;
  const auto resume = [](const nlohmann::json& from) {
    support::Script script;
    tt::Run run{{.steps_per_epoch = 4, .logging_steps = 1}, script.environment()};
    run.add_callback(tt::Mfu{});
    run.add_callback(tt::CpuMemory{});
    run.add_callback(tt::EarlyStopping{});
    run.add_callback(tt::Rules{{.when = "loss > 1", .patience = 3}});
    run.load_state(from);
    run.begin();
    nlohmann::json saved = nlohmann::json::parse(run.save_state().dump());
    run.epoch_begin();
    script.step(run, 1, 2.0, {.samples = 2, .tokens = 6, .tokens_with_padding = 8, .loss_tokens = 4, .flops = 1e6});
    run.log_evaluation({{"eval_loss", 1.0}});
    run.epoch_end();
    require(run.end().global_step == saved.at("totals").at("steps").get<std::int64_t>() + 1);
    return saved;
  };
  auto first = unless_refused([&] { return resume(*state); });
  if (!first && state->is_object()) {  // Once more, with what it lacks taken from a new run.
    nlohmann::json whole = *state;
    add_missing(whole, tt::Run{}.save_state());
    first = unless_refused([&] { return resume(whole); });
  }
  if (!first) return false;
  auto second = resume(*first);
  for (const char* key : {"callbacks", "records_of_step"}) {  // CpuMemory reads anew, and the counts are capped.
    first->erase(key);
    second.erase(key);
  }
  require(*first == second, nlohmann::json::diff(*first, second).dump());
  return true;
}

/// A condition, and the state that the rule resumes from.
inline bool rules(std::string_view input) {
  const auto [when, state] = halves(input);
  const tt::Rule rule{.when = std::string{when}, .patience = 2, .then = tt::RuleAction::stop};
  const auto callback = unless_refused([&] { return std::make_shared<tt::Rules>(std::vector{rule}); });
  if (!callback) return false;
  support::Script script;
  tt::Run run{{.logging_steps = 1}, script.environment()};
  run.add_callback(*callback);
  if (const auto json = json_in(state)) {
    nlohmann::json saved = run.save_state();
    saved.at("callbacks").at(0).at(1).front() = *json;
    if (!unless_refused([&] { return run.load_state(saved), run.begin(), true; })) return false;
  } else {
    run.begin();
  }
  for (const double loss : {0.0, 5.0, 5.0, std::numeric_limits<double>::quiet_NaN()}) script.step(run, 1, loss);
  run.end();

  tt::Rules again{rule};
  again.load_state(nlohmann::json::parse(detail::dump((*callback)->save_state())));
  require(again.save_state() == (*callback)->save_state());
  return true;
}

/// What a tracker leaves of its file on resuming at step 2, and then writing step 3.
inline std::string after_resume(tt::Tracker& tracker, const char* file, std::string_view content) {
  const fs::path& folder = empty_folder();
  support::write_file(folder / file, content);
  tracker.begin({.args = {.output_dir = folder}, .resumed_step = 2});
  tracker.write({.kind = tt::RecordKind::train, .step = 3, .time = 1.5});
  tracker.flush();
  return support::read_file(folder / file);
}

/// No content stops a resume, and a second one finds nothing more to drop than what the first wrote.
inline bool resumed_metrics(std::string_view input) {
  std::int64_t restored = 0;
  const auto cut_at_step_2 = [&](std::string_view content) {
    const fs::path file = empty_folder() / "metrics.jsonl";
    support::write_file(file, content);
    restored = 0;
    detail::EarlierRecords{file, 2, {}, {}, [&](const tt::Record&) { ++restored; }}.cut();
    return support::read_file(file);
  };
  const std::string kept = cut_at_step_2(input);
  require(restored == std::ranges::count(kept, '\n'), "the history and the file keep the same records");
  require(kept.empty() || kept.ends_with('\n'), kept);
  const std::string jsonl = kept + "{\"kind\":\"train\",\"step\":3,\"time\":1.5}\n";
  require(cut_at_step_2(jsonl) == kept, jsonl);

  tt::CsvTracker table{{.path = scratch_folder() / "metrics.csv"}};
  const std::string csv = after_resume(table, "metrics.csv", input);
  require(after_resume(table, "metrics.csv", csv) == csv, csv);
  return std::ranges::count(jsonl, '\n') > 1 || std::ranges::count(csv, '\n') > 2;
}

/// What is left of an event file is a beginning of it, which a second resume leaves alone.
inline bool resumed_events(std::string_view input) {
  const fs::path path = empty_folder() / "events";
  const auto cut = [&] {
    detail::tfevents::cut_file(path, 1, [](std::int64_t step, double /*time*/) { return step <= 2; });
    return support::read_file(path);
  };
  support::write_file(path, input);
  const std::string kept = cut();
  require(input.starts_with(kept) && cut() == kept);
  return !kept.empty();
}

/// metrics.jsonl, and the run's manifest if there is one.
inline bool synced_metrics(std::string_view input) {
  const fs::path& folder = empty_folder();
  const auto [metrics, manifest] = halves(input);
  if (const std::string first{metrics.substr(0, metrics.find('\n'))}; first.starts_with('{')) {
    const auto read = [](const std::string& line) {
      return detail::to_json_line(detail::record_in(line).value_or(tt::Record{.step = -1}));
    };
    require(read(first) == read(' ' + first), "the shortcut for plain lines agrees with nlohmann's parser");
  }
  support::write_file(folder / "metrics.jsonl", metrics);
  if (!manifest.empty()) support::write_file(folder / detail::manifest_file_name, manifest);
  support::KeepingTracker tracker;
  const auto report = unless_refused([&] { return tt::sync_run(folder, tracker, {.warn = [](const auto&) {}}); });
  require(std::ssize(tracker.records) == (report ? report->delivered : 0));  // All or nothing.
  for (const tt::Record& record : tracker.records) {
    const std::string line = detail::to_json_line(record);
    require(detail::to_json_line(detail::parse_record("fuzz", "line", line, 1)) == line, line);
  }
  return !tracker.records.empty();
}

inline bool reported_run(std::string_view input) {
  const fs::path& folder = empty_folder();
  const auto [metrics, output] = halves(input);
  support::write_file(folder / detail::metrics_file_name, metrics);
  if (!output.empty()) support::write_file(folder / detail::train_output_file_name, output);
  const auto page = unless_refused([&] { return tt::write_report(folder); });
  if (!page) return false;
  const std::string html = support::read_file(*page);
  require(html.find("</script>\n<script>") == html.find("</script"), "only the page itself ends the data");
  return true;
}

/// No line of media.jsonl stops a report or a resume.
inline bool stored_media(std::string_view input) {
  const fs::path& folder = empty_folder();
  support::write_file(folder / detail::media_file_name, input);
  std::vector<std::string> notes;
  const nlohmann::json page = detail::media_to_page(folder, notes);
  for (const std::string& note : notes) require(detail::printable(note) == note, note);
  detail::cut_media(folder, 1, {});
  return notes.empty() && !page.at("image").empty();
}

}  // namespace fuzz
