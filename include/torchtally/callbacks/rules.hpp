#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stop.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally {

enum class RuleAction : std::uint8_t { stop, save, evaluate, warn };
inline constexpr std::array<std::string_view, 4> rule_action_names{"stop", "save", "evaluate", "warn"};

struct Rule {
  /// A logged key, one of < <= > >= == !=, and a number: "loss > 20". "loss == nan" holds for NaN.
  std::string when{};
  /// For how many records in a row `when` must hold. Records without the key do not count.
  std::int64_t patience = 1;
  RuleAction then = RuleAction::warn;
  /// Stands beside `when` in stop_reason and in warnings.
  std::string name{};
};

namespace detail {

class Condition {
 public:
  explicit Condition(std::string_view text) {
    const std::size_t begin = std::min(text.find_first_of("<>=!"), text.size());
    const std::size_t end = std::min(text.find_first_not_of("<>=!", begin), text.size());
    key_ = without_blanks(text.substr(0, begin));
    comparison_ = text.substr(begin, end - begin);
    const std::string number = in_lower_case(without_blanks(text.substr(end)));
    const bool is_equality = comparison_ == "==" || comparison_ == "!=";
    const bool is_order = comparison_ == "<" || comparison_ == "<=" || comparison_ == ">" || comparison_ == ">=";
    const auto threshold = is_equality && (number == "nan" || number == ".nan")
                               ? std::optional{std::numeric_limits<double>::quiet_NaN()}
                               : number_in<double>(number);
    if (key_.empty() || !(is_equality || is_order) || !threshold) {
      fail("Rules", R"(when must be a key, one of < <= > >= == != and a number, such as "loss > 20", got "{}")",
           printable(text.substr(0, 200)));
    }
    threshold_ = *threshold;
  }

  [[nodiscard]] const std::string& key() const { return key_; }

  /// Empty where a NaN leaves the answer open.
  [[nodiscard]] std::optional<bool> holds_for(double value) const {
    const bool equal = value == threshold_ || (std::isnan(value) && std::isnan(threshold_));
    if (comparison_ == "==") return equal;
    if (comparison_ == "!=") return !equal;
    if (std::isnan(value)) return std::nullopt;
    if (equal) return comparison_.ends_with('=');
    return comparison_.starts_with('<') == (value < threshold_);
  }

 private:
  std::string key_;
  std::string comparison_;
  double threshold_ = 0;
};

}  // namespace detail

/// Stops, saves, evaluates or warns when a key of the train or eval records passes a number.
class Rules : public Callback {
 public:
  Rules(std::initializer_list<Rule> rules) : Rules(std::vector<Rule>{rules}) {}
  explicit Rules(const std::vector<Rule>& rules) {
    for (const Rule& rule : rules) {
      if (rule.patience < 1) detail::fail("Rules", "patience must be at least 1, got {}", rule.patience);
      const std::string_view when = detail::without_blanks(rule.when);
      watches_.push_back({.rule = rule,
                          .condition = detail::Condition{when},
                          .label = rule.name.empty() ? fmt::format(R"(rule "{}")", when)
                                                     : fmt::format(R"(rule "{}" ({}))", rule.name, when)});
    }
  }

  void on_train_begin(Context& ctx) override {
    other_keys_.clear();
    if (ctx.state.resumed) return;
    for (Watch& watch : watches_) watch.progress = {};
  }

  void on_log(Context& ctx) override {
    if (ctx.record_kind == RecordKind::train) check_record(ctx);
  }
  void on_evaluate(Context& ctx) override { check_record(ctx); }

  void on_train_end(Context& ctx) override {
    for (Watch& watch : watches_) {
      // A key that only the summary has comes in time for a warning, and for nothing else.
      if (!watch.progress.seen && watch.rule.then == RuleAction::warn && watch.rule.patience == 1) check(watch, ctx);
      if (watch.progress.seen) continue;
      const std::string nearest = detail::nearest_word(watch.condition.key(), other_keys_);
      ctx.warn(fmt::format(R"([Rules] {} was never checked: no train or eval record had a number under "{}"{})",
                           watch.label, watch.condition.key(),
                           nearest.empty() ? "" : fmt::format(R"(; the nearest key is "{}")", nearest)));
    }
  }

  [[nodiscard]] bool fires_last() const override { return true; }
  [[nodiscard]] std::string name() const override { return "Rules"; }

  [[nodiscard]] nlohmann::json save_state() const override {
    nlohmann::json state = nlohmann::json::object();
    for (const Watch& watch : watches_) {
      const auto& [streak, seen, warned] = watch.progress;
      state[state_key(watch)] = {{"streak", streak}, {"seen", seen}, {"warned", warned}};
    }
    return state;
  }

  /// A rule that was added or changed since starts afresh.
  void load_state(const nlohmann::json& state) override {
    for (Watch& watch : watches_) {
      watch.progress = {};
      const auto saved = state.find(state_key(watch));
      if (saved == state.end()) continue;
      watch.progress = {.streak = std::min(detail::count_from_json(saved->at("streak")), watch.rule.patience - 1),
                        .seen = saved->at("seen"),
                        .warned = saved->at("warned")};
    }
  }

 private:
  struct Progress {
    std::int64_t streak = 0;
    bool seen = false;
    bool warned = false;
  };

  struct Watch {
    Rule rule;
    detail::Condition condition;
    std::string label;
    Progress progress{};
  };

  static std::string state_key(const Watch& watch) {
    const std::string key = fmt::format("{}, {}, {}", watch.label, watch.rule.patience,
                                        rule_action_names.at(static_cast<std::size_t>(watch.rule.then)));
    return nlohmann::json::parse(detail::dump(key));  // As a file gives it back, if it is not UTF-8.
  }

  void check_record(Context& ctx) {
    for (Watch& watch : watches_) check(watch, ctx);
    if (std::ranges::all_of(watches_, [](const Watch& watch) { return watch.progress.seen; })) return;
    constexpr std::size_t most_keys = 1000;
    for (const auto& [key, value] : ctx.logs) {
      if (other_keys_.size() < most_keys && !value.text()) other_keys_.insert(key);
    }
  }

  static void check(Watch& watch, Context& ctx) {
    const std::string& key = watch.condition.key();
    const std::optional<double> value = ctx.logs.number(key);
    if (!value) return;
    watch.progress.seen = true;
    const std::optional<bool> holds = watch.condition.holds_for(*value);
    if (!holds) {
      ctx.warn(
          fmt::format(R"([Rules] {} skips records where {} is NaN; "{} == nan" acts on those)", watch.label, key, key));
      return;
    }
    watch.progress.streak = *holds ? watch.progress.streak + 1 : 0;
    if (watch.progress.streak < watch.rule.patience) return;
    watch.progress.streak = 0;
    act(watch, *value, ctx);
  }

  static void act(Watch& watch, double value, Context& ctx) {
    const auto event = [&] {
      return fmt::format("{}: {} was {:.6g} at step {}", watch.label, watch.condition.key(), value,
                         ctx.state.global_step);
    };
    switch (watch.rule.then) {
      case RuleAction::stop:
        detail::stop_for_good(ctx.control, event());
        break;
      case RuleAction::save:
        ctx.control.should_save = true;
        break;
      case RuleAction::evaluate:
        ctx.control.should_evaluate = true;
        break;
      case RuleAction::warn:
        if (!std::exchange(watch.progress.warned, true)) ctx.warn("[Rules] " + event());
        break;
    }
  }

  std::vector<Watch> watches_;
  /// To suggest one to a rule whose key never comes.
  std::set<std::string> other_keys_;
};

}  // namespace torchtally
