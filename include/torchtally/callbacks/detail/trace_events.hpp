#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/core/ledger.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally::detail {

/// One rank's spans, as the events of Chrome's trace format: the steps on one track, and their parts on another.
class TraceEvents final : public SpanObserver {
 public:
  static constexpr std::size_t most_bytes = std::size_t{100} << 20U;

  TraceEvents(std::int64_t first_step, std::int64_t steps, int rank)
      : first_step_(first_step), steps_(steps), rank_(rank) {}

  void on_span(const Span& span) noexcept override {
    if (is_closed_ || span.step < first_step_ || span.step - first_step_ >= steps_) return;
    try {
      is_cut_ = is_cut_ || text_.size() > most_bytes;
      if (is_cut_ || span.seconds <= 0) return;
      if (span.step != step_) {
        end_step();
        step_ = span.step;
        step_start_ = span.start;
      }
      const std::string_view phase = span.phase ? phase_names.at(static_cast<std::size_t>(*span.phase)) : "work";
      step_end_ = span.start + span.seconds;
      add(1, phase, span.name.empty() ? phase : span.name, span.start, step_end_);
    } catch (const std::exception&) {
      is_cut_ = true;
    }
  }

  [[nodiscard]] bool is_cut() const { return is_cut_; }

  /// Events with commas between them; empty if there are none.
  std::string close() {
    is_closed_ = true;
    end_step();
    if (text_.empty()) return "";
    constexpr const char* label = R"({{"ph":"M","pid":{},"tid":{},"name":"{}_name","args":{{"name":"{}"}}}})";
    return fmt::format(label, rank_, 0, "process", fmt::format("rank {}", rank_)) + ",\n" +
           fmt::format(label, rank_, 0, "thread", "steps") + ",\n" + fmt::format(label, rank_, 1, "thread", "phases") +
           std::exchange(text_, {});
  }

 private:
  void end_step() {
    if (step_ > 0) add(0, "steps", fmt::format("step {}", step_), step_start_, step_end_);
    step_ = 0;
  }

  /// Both ends are rounded to whole nanoseconds, or neighbours could overlap.
  void add(int track, std::string_view category, std::string_view name, double start, double end) {
    const auto first = static_cast<double>(std::llround(start * 1e9));
    const auto last = static_cast<double>(std::llround(end * 1e9));
    text_ += fmt::format(
        ",\n{{\"ph\":\"X\",\"pid\":{},\"tid\":{},\"ts\":{:.3f},\"dur\":{:.3f},\"cat\":\"{}\",\"name\":", rank_, track,
        first / 1e3, (last - first) / 1e3, category);
    append_json_string(text_, name);
    text_ += '}';
  }

  std::int64_t first_step_;
  std::int64_t steps_;
  int rank_;
  std::string text_;
  std::int64_t step_ = 0;
  double step_start_ = 0;
  double step_end_ = 0;
  bool is_cut_ = false;
  bool is_closed_ = false;
};

}  // namespace torchtally::detail
