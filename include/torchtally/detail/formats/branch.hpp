#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/support/stored_json.hpp"

namespace torchtally::detail {

/// One line through a run's history: the attempts that led here, each up to the step where the next took over. An
/// attempt is what one process did, and has a random id. In the files of torchtally 0.1.0, the run's id stands for it.
class Branch {
 public:
  /// Nothing is known of it, so it holds every checkpoint.
  Branch() = default;

  /// This branch as far as `step`, and from there the attempt `id`. An empty id stands for any attempt.
  [[nodiscard]] Branch continued_by(std::string id, std::int64_t step = 0) const {
    Branch longer = ending_at(step);
    longer.stretches_.push_back({std::move(id)});
    return longer;
  }

  [[nodiscard]] Branch ending_at(std::int64_t step) const {
    Branch shorter = *this;
    if (is_known()) shorter.stretches_.back().last_step = step;
    return shorter;
  }

  [[nodiscard]] bool is_known() const { return !stretches_.empty(); }
  /// Empty if the branch is unknown.
  [[nodiscard]] std::string last_attempt() const { return is_known() ? stretches_.back().id : ""; }

  /// Whether what `attempt` saved at `step` lies on this branch. An empty `attempt` is unknown, and may.
  [[nodiscard]] bool holds(const std::string& attempt, std::int64_t step) const {
    if (!is_known() || attempt.empty()) return true;
    return std::ranges::any_of(stretches_, [&](const Stretch& stretch) {
      return (stretch.id == attempt || stretch.id.empty()) && step <= stretch.last_step.value_or(step);
    });
  }

  [[nodiscard]] nlohmann::json to_json() const {
    nlohmann::json list = nlohmann::json::array();
    for (const Stretch& stretch : stretches_) {
      list.push_back({{"attempt", stretch.id}});
      if (stretch.last_step) list.back()["last_step"] = *stretch.last_step;
    }
    return list;
  }

  /// A fault is a DamagedField.
  static Branch from_json(const Stored<nlohmann::json>& list) {
    Branch branch;
    for (const auto& item : list.items()) {
      branch.stretches_.push_back(
          {item["attempt"].as<std::string>(), item["last_step"].as<std::optional<std::int64_t>>()});
    }
    return branch;
  }

 private:
  struct Stretch {
    std::string id;
    std::optional<std::int64_t> last_step{};
  };

  std::vector<Stretch> stretches_;
};

}  // namespace torchtally::detail
