#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/ledger.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// One rank's spans, as the events of Chrome's trace format: the steps on one track, their parts on another, and the
/// operators on a track for each thread.
class TraceEvents final : public SpanObserver, public OperatorObserver {
 public:
  static constexpr std::size_t most_bytes = std::size_t{100} << 20U;

  TraceEvents(std::int64_t first_step, std::int64_t steps, int rank)
      : first_step_(first_step), steps_(steps), rank_(rank) {}

  void on_span(const Span& span) noexcept override {
    if (!covers(span.step)) return;
    try {
      is_cut_ = is_cut_ || bytes() > most_bytes;
      if (is_cut_) return;
      if (span.seconds > 0) add_span(span);
      if (span.phase == Phase::callbacks && span.name == profile_account) {
        origins_.try_emplace(span.step, span.start + span.seconds);
        place_waiting_operators(span.step);
      }
    } catch (const std::exception&) {
      is_cut_ = true;
    }
  }

  [[nodiscard]] std::optional<std::int64_t> first_wanted(std::int64_t step) const override {
    const std::int64_t wanted = std::max(step, first_step_);
    return covers(wanted) && !is_cut() ? std::optional{wanted} : std::nullopt;
  }

  void on_operators(std::int64_t step, std::span<const OperatorSpan> operators) noexcept override {
    if (!covers(step)) return;
    try {
      for (const OperatorSpan& call : operators) {
        lacks_operators_ = lacks_operators_ || bytes() > most_bytes_with_operators;
        if (is_cut()) return;
        add_operator(step, call);
      }
    } catch (const std::exception&) {
      lacks_operators_ = true;
    }
  }

  [[nodiscard]] bool is_cut() const { return is_cut_ || lacks_operators_; }

  /// Events with commas between them; empty if there are none.
  std::string close() {
    is_closed_ = true;
    end_step();
    origins_.clear();
    waiting_.clear();
    if (text_.empty()) return "";
    std::string labels = label(steps_track, "process", fmt::format("rank {}", rank_));
    labels += ",\n" + label(steps_track, "thread", "steps");
    labels += ",\n" + label(phases_track, "thread", "phases");
    for (const int thread : threads_) {
      const std::string name = thread == 0 ? "operators" : fmt::format("operators of thread {}", thread);
      labels += ",\n" + label(first_operator_track + thread, "thread", name);
    }
    return labels + std::exchange(text_, {});
  }

 private:
  static constexpr int steps_track = 0;
  static constexpr int phases_track = 1;
  static constexpr int first_operator_track = 2;
  /// One step's operators could fill the whole trace. This leaves room for the phases of the steps that follow.
  static constexpr std::size_t most_bytes_with_operators = most_bytes / 10 * 9;
  /// More than an event takes beside its description, in the text or while it waits.
  static constexpr std::size_t bytes_of_placing = 128;

  /// Its times count from the origin of its step.
  struct OperatorEvent {
    int thread;
    double start;
    double end;
    std::string description;
  };

  [[nodiscard]] bool covers(std::int64_t step) const {
    return !is_closed_ && step >= first_step_ && step - first_step_ < steps_;
  }

  [[nodiscard]] std::size_t bytes() const { return text_.size() + waiting_bytes_; }

  [[nodiscard]] std::string label(int track, std::string_view kind, std::string_view name) const {
    return fmt::format(R"({{"ph":"M","pid":{},"tid":{},"name":"{}_name","args":{{"name":"{}"}}}})", rank_, track, kind,
                       name);
  }

  /// The members of an event that say what it is.
  static std::string describe(std::string_view category, std::string_view name) {
    std::string text = fmt::format(R"("cat":"{}","name":)", category);
    append_json_string(text, name);
    return text;
  }

  static std::string describe(const OperatorSpan& call) {
    std::string arguments;
    const auto add_argument = [&](std::string_view key, std::string_view text) {
      if (text.empty()) return;
      arguments += fmt::format(R"({}"{}":)", arguments.empty() ? "" : ",", key);
      append_json_string(arguments, text);
    };
    add_argument("module", call.module);
    add_argument("line", call.line);
    add_argument("shapes", call.shapes);
    return fmt::format(R"({},"args":{{{}}})", describe("operator", call.name), arguments);
  }

  void add_span(const Span& span) {
    if (span.step != step_) {
      end_step();
      step_ = span.step;
      step_start_ = span.start;
    }
    const std::string_view phase = span.phase ? phase_names.at(static_cast<std::size_t>(*span.phase)) : "work";
    step_end_ = span.start + span.seconds;
    add(phases_track, span.start, step_end_, describe(phase, span.name.empty() ? phase : span.name));
  }

  void end_step() {
    if (step_ > 0) add(steps_track, step_start_, step_end_, describe("steps", fmt::format("step {}", step_)));
    step_ = 0;
  }

  /// On an accelerator, the span that gives a step's origin may come after the step's operators.
  void add_operator(std::int64_t step, const OperatorSpan& call) {
    if (!is_finite(call.start) || !is_finite(call.seconds) || call.seconds < 0) return;
    OperatorEvent event{call.thread, call.start, call.start + call.seconds, describe(call)};
    if (const auto origin = origins_.find(step); origin != origins_.end()) {
      place(event, origin->second);
      return;
    }
    waiting_bytes_ += event.description.size() + bytes_of_placing;
    waiting_[step].push_back(std::move(event));
  }

  void place_waiting_operators(std::int64_t step) {
    const auto waiting = waiting_.extract(step);
    if (waiting.empty()) return;
    for (const OperatorEvent& event : waiting.mapped()) {
      waiting_bytes_ -= event.description.size() + bytes_of_placing;
      place(event, origins_.at(step));
    }
  }

  void place(const OperatorEvent& event, double origin) {
    threads_.insert(event.thread);
    add(first_operator_track + event.thread, origin + event.start, origin + event.end, event.description);
  }

  /// Both ends are rounded to whole nanoseconds, or neighbours could overlap.
  void add(int track, double start, double end, std::string_view description) {
    const auto first = static_cast<double>(std::llround(start * 1e9));
    const auto last = static_cast<double>(std::llround(end * 1e9));
    text_ += fmt::format(",\n{{\"ph\":\"X\",\"pid\":{},\"tid\":{},\"ts\":{:.3f},\"dur\":{:.3f},{}}}", rank_, track,
                         first / 1e3, (last - first) / 1e3, description);
  }

  std::int64_t first_step_;
  std::int64_t steps_;
  int rank_;
  std::string text_;
  std::int64_t step_ = 0;
  double step_start_ = 0;
  double step_end_ = 0;
  std::map<std::int64_t, double> origins_;  // By step: the runtime from which the times of its operators count.
  std::map<std::int64_t, std::vector<OperatorEvent>> waiting_;  // By step, until its origin is known.
  std::size_t waiting_bytes_ = 0;
  std::set<int> threads_;
  bool is_cut_ = false;
  bool lacks_operators_ = false;
  bool is_closed_ = false;
};

}  // namespace torchtally::detail
