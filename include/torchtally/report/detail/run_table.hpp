#pragma once

// The runs of a sweep, one row each.

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/report/detail/main_figures.hpp"
#include "torchtally/report/detail/run_group.hpp"
#include "torchtally/report/detail/run_settings.hpp"
#include "torchtally/trackers/detail/text.hpp"

namespace torchtally::detail {

class RunTable {
 public:
  /// A flat object, which lacks what the run lacks.
  using Row = nlohmann::json;

  /// Of two things with one name, the first wins: the summary, the last train record, then the settings.
  void add(const StoredRun& run, const std::string& folder) {
    Row& row = rows_.emplace_back(Row::object());
    put(row, "run", run.name);
    put(row, "folder", folder);
    put(row, "status", run.status());
    put(row, "global_step", run.output.global_step);
    if (!can_be_judged(run)) put(row, "failure", cause_of_failure(run));
    for (const auto& [key, value] : run.output.metrics) put(row, key, value);
    for (const Curve& curve : run.curves.all()) {
      // A main figure that the summary withholds must not come back from the last record.
      if (curve.kind == RecordKind::train && main_figure(curve.key) == nullptr) put(row, curve.key, Value{curve.last});
    }
    for (const auto& [key, value] : run.curves.texts()) put(row, key, value);
    for (const auto& setting : settings_.emplace_back(settings_of(run)).items())
      put(row, setting.key(), setting.value());
  }

  /// Runs that share a name go by their folders.
  void tell_names_apart() {
    std::multiset<nlohmann::json> names;
    for (const Row& row : rows_) names.insert(row.at("run"));
    for (Row& row : rows_) {
      if (names.count(row.at("run")) > 1) row["run"] = row.at("folder");
    }
  }

  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] const std::vector<std::string>& all_columns() const { return columns_; }

  /// What a terminal has room for: the settings that differ, and the figures that decide most sweeps.
  [[nodiscard]] std::vector<std::string> main_columns() const {
    std::vector<std::string> columns{"run", "status", "global_step"};
    for (const std::string& name : names_that_differ(settings_)) {
      if (name != "batch.flops_per_step" && differs_where_it_is_known(name)) columns.push_back(name);
    }
    const auto add_first_of = [&](const auto& keys) {
      const auto key = std::ranges::find_if(keys, [this](const char* each) { return known_.contains(each); });
      if (key != keys.end()) columns.emplace_back(*key);
    };
    add_first_of(steady_rate_keys);
    add_first_of(std::array{"steady_rate_margin"});
    add_first_of(std::array{"mfu"});
    add_first_of(std::array{"gpu_memory_peak_gib", "cpu_memory_peak_gib"});
    add_first_of(std::array{"eval_loss", "training_loss"});
    return columns;
  }

  /// A key of the metadata may go without its "metadata.". Absent if no run has the key.
  [[nodiscard]] std::optional<std::string> column_for(const std::string& key) const {
    for (const std::string& name : {key, "metadata." + key}) {
      if (known_.contains(name)) return name;
    }
    return std::nullopt;
  }

  /// Numbers come first, then texts, and last the runs that have NaN or nothing there.
  void sort_by(const std::string& column, bool is_ascending) {
    const auto rank = [](const nlohmann::json& cell) {
      if (cell.is_null() || (cell.is_string() && non_finite_named(cell.get_ref<const std::string&>()))) return 2;
      return cell.is_number() ? 0 : 1;
    };
    std::ranges::stable_sort(rows_, [&](const Row& first, const Row& second) {
      const nlohmann::json& one = member_of(first, column);
      const nlohmann::json& other = member_of(second, column);
      if (rank(one) != rank(other) || rank(one) == 2) return rank(one) < rank(other);
      return is_ascending ? one < other : other < one;
    });
  }

  /// For people: with a unit, and about three digits.
  static std::string readable_cell(const Row& row, const std::string& column) {
    const nlohmann::json& cell = member_of(row, column);
    if (column == "failure") return setting_text(cell).substr(0, setting_text(cell).find("; "));
    if (!cell.is_number()) return setting_text(cell);
    if (const MainFigure* figure = main_figure(column)) return figure->format(cell.get<double>());
    if (column == "steady_rate_margin") return format_percent(cell.get<double>());
    return cell.is_number_float() ? format_number(cell.get<double>()) : dump(cell);
  }

 private:
  static const MainFigure* main_figure(std::string_view key) {
    const auto* found = std::ranges::find_if(main_figures, [&](const MainFigure& each) { return each.key == key; });
    return found != main_figures.end() ? found : nullptr;
  }

  void put(Row& row, const std::string& key, const nlohmann::json& value) {
    row.emplace(key, value);
    if (known_.insert(key).second) columns_.push_back(key);
  }

  /// A run that failed at once has measured nothing, which is no difference in its settings.
  [[nodiscard]] bool differs_where_it_is_known(const std::string& name) const {
    const nlohmann::json* first = nullptr;
    for (const Row& row : rows_) {
      const nlohmann::json& cell = member_of(row, name);
      if (cell.is_null() && row.contains("failure")) continue;
      if (first == nullptr) first = &cell;
      if (!is_the_same_setting(name, *first, cell)) return true;
    }
    return false;
  }

  std::vector<Row> rows_;
  std::vector<nlohmann::json> settings_;
  std::vector<std::string> columns_;
  std::set<std::string> known_;
};

}  // namespace torchtally::detail
