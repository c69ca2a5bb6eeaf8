#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/rule_condition.hpp"
#include "torchtally/callbacks/rules.hpp"
#include "torchtally/detail/face/any_number.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/detail/support/stop.hpp"
#include "torchtally/detail/support/words.hpp"

namespace torchtally {

/// One rule, and how far it has got in this run.
struct Rules::Watch {
  struct Progress {
    std::int64_t streak = 0;
    bool seen = false;
    bool warned = false;
  };

  Rule rule;
  detail::RuleCondition condition;
  std::string label;
  Progress progress{};

  [[nodiscard]] std::string state_key() const {
    const std::string key =
        fmt::format("{}, {}, {}", label, rule.patience, rule_action_names.at(static_cast<std::size_t>(rule.then)));
    return nlohmann::json::parse(detail::dump(key));  // As a file gives it back, if it is not UTF-8.
  }

  void check(Context& ctx) {
    const std::string& key = condition.key();
    const std::optional<double> value = ctx.logs.number(key);
    if (!value) return;
    progress.seen = true;
    const std::optional<bool> holds = condition.holds_for(*value);
    if (!holds) {
      ctx.warn(fmt::format(R"([Rules] {} skips records where {} is NaN; "{} == nan" acts on those)", label, key, key));
      return;
    }
    progress.streak = *holds ? progress.streak + 1 : 0;
    if (progress.streak < rule.patience) return;
    progress.streak = 0;
    act(*value, ctx);
  }

  void act(double value, Context& ctx) {
    const auto event = [&] {
      return fmt::format("{}: {} was {:.6g} at step {}", label, condition.key(), detail::AnyNumber{value},
                         ctx.state.global_step);
    };
    switch (rule.then) {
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
        if (!progress.warned) ctx.warn("[Rules] " + event());
        progress.warned = true;
        break;
    }
  }
};

TORCHTALLY_INLINE Rules::Rules(std::initializer_list<Rule> rules) : Rules(std::vector<Rule>{rules}) {}

TORCHTALLY_INLINE Rules::Rules(const std::vector<Rule>& rules) : watches_(std::in_place) {
  for (const Rule& rule : rules) {
    if (rule.patience < 1) detail::fail("Rules", "patience must be at least 1, got {}", rule.patience);
    const std::string_view when = detail::without_blanks(rule.when);
    watches_->push_back({.rule = rule,
                         .condition = detail::RuleCondition{when},
                         .label = rule.name.empty() ? fmt::format(R"(rule "{}")", when)
                                                    : fmt::format(R"(rule "{}" ({}))", rule.name, when)});
  }
}

TORCHTALLY_INLINE void Rules::on_train_begin(Context& ctx) {
  other_keys_.clear();
  if (ctx.state.resumed) return;
  for (Watch& watch : *watches_) watch.progress = {};
}

TORCHTALLY_INLINE void Rules::on_log(Context& ctx) {
  if (ctx.record_kind == RecordKind::train) check_record(ctx);
}

TORCHTALLY_INLINE void Rules::on_evaluate(Context& ctx) { check_record(ctx); }

TORCHTALLY_INLINE void Rules::on_train_end(Context& ctx) {
  for (Watch& watch : *watches_) {
    // A key that only the summary has comes in time for a warning, and for nothing else.
    if (!watch.progress.seen && watch.rule.then == RuleAction::warn && watch.rule.patience == 1) watch.check(ctx);
    if (watch.progress.seen) continue;
    const std::string nearest = detail::nearest_word(watch.condition.key(), other_keys_);
    ctx.warn(fmt::format(R"([Rules] {} was never checked: no train or eval record had a number under "{}"{})",
                         watch.label, watch.condition.key(),
                         nearest.empty() ? "" : fmt::format(R"(; the nearest key is "{}")", nearest)));
  }
}

TORCHTALLY_INLINE std::string Rules::name() const { return "Rules"; }

TORCHTALLY_INLINE nlohmann::json Rules::save_state() const {
  nlohmann::json state = nlohmann::json::object();
  for (const Watch& watch : *watches_) {
    const auto& [streak, seen, warned] = watch.progress;
    state[watch.state_key()] = {{"streak", streak}, {"seen", seen}, {"warned", warned}};
  }
  return state;
}

TORCHTALLY_INLINE void Rules::load_state(const nlohmann::json& state) {
  for (Watch& watch : *watches_) {
    watch.progress = {};
    const auto saved = state.find(watch.state_key());
    if (saved == state.end()) continue;
    watch.progress = {.streak = std::min(detail::count_from_json(saved->at("streak")), watch.rule.patience - 1),
                      .seen = saved->at("seen"),
                      .warned = saved->at("warned")};
  }
}

TORCHTALLY_INLINE void Rules::check_record(Context& ctx) {
  for (Watch& watch : *watches_) watch.check(ctx);
  if (std::ranges::all_of(*watches_, [](const Watch& watch) { return watch.progress.seen; })) return;
  constexpr std::size_t most_keys = 1000;
  for (const auto& [key, value] : ctx.logs) {
    if (other_keys_.size() < most_keys && !value.text()) other_keys_.insert(key);
  }
}

}  // namespace torchtally
