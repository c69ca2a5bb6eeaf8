#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/folder/names.hpp"
#include "torchtally/detail/folder/output_folder.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/json.hpp"

namespace torchtally {

struct TraceOptions {
  /// Counted from 1.
  std::int64_t first_step = 1;
  std::int64_t steps = 10;
  /// By default trace.json in output_dir.
  std::filesystem::path path{};
};

namespace detail {

/// One rank's spans, as the events of Chrome's trace format: the steps on one track, and their parts on another.
class TraceEvents final : public SpanObserver {
 public:
  static constexpr std::size_t most_bytes = std::size_t{100} << 20U;

  TraceEvents(TraceOptions options, int rank) : options_(std::move(options)), rank_(rank) {}

  void on_span(const Span& span) noexcept override {
    if (is_closed_ || span.step < options_.first_step || span.step - options_.first_step >= options_.steps) return;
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
    if (step_ > 0) add(0, "steps", fmt::format("step {}", std::exchange(step_, 0)), step_start_, step_end_);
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

  TraceOptions options_;
  int rank_;
  std::string text_;
  std::int64_t step_ = 0;
  double step_start_ = 0;
  double step_end_ = 0;
  bool is_cut_ = false;
  bool is_closed_ = false;
};

}  // namespace detail

/// Writes the phases and callbacks of some steps as a trace for Perfetto, with the first record after them or else at
/// the end. With several ranks, each needs it, and the one file has them all.
class Trace : public Callback {
 public:
  explicit Trace(TraceOptions options = {}) : options_(std::move(options)) {
    if (options_.first_step < 1 || options_.steps < 1) {
      detail::fail("Trace", "first_step and steps must be at least 1, got {} and {}", options_.first_step,
                   options_.steps);
    }
  }

  [[nodiscard]] std::string name() const override { return "Trace"; }

  void on_train_begin(Context& ctx) override {
    events_.reset();
    if (options_.path.empty() && ctx.args.output_dir.empty()) {
      ctx.warn("[Trace] there is no trace, as it has no path and the run no output_dir");
    } else if (!is_past(ctx.state.global_step + 1)) {
      events_ = std::make_shared<detail::TraceEvents>(options_, ctx.group.rank());
      ctx.observe_spans(events_);
    }
  }

  void on_log(Context& ctx) override {
    if (events_ && (is_past(ctx.state.global_step) || ctx.record_kind == RecordKind::summary)) {
      write(ctx, detail::Gatherer{ctx.group}.texts(close(ctx)));
    }
  }

  void on_exception(Context& ctx, std::exception_ptr /*error*/) override {
    if (events_) write(ctx, {close(ctx)});
  }

 private:
  [[nodiscard]] bool is_past(std::int64_t step) const { return step - options_.first_step >= options_.steps; }

  std::string close(const Context& ctx) {
    if (events_->is_cut()) ctx.warn("[Trace] the trace is cut off at its limit of 100 MiB a rank; choose fewer steps");
    return std::exchange(events_, nullptr)->close();
  }

  void write(const Context& ctx, std::vector<std::string> ranks) const {
    if (ctx.group.rank() != 0) return;
    std::erase(ranks, "");
    if (ranks.empty()) {
      ctx.warn(fmt::format("[Trace] there is no trace, as the run did not reach step {}", options_.first_step));
      return;
    }
    try {
      const auto path = options_.path.empty() ? ctx.args.output_dir / detail::trace_file_name : options_.path;
      detail::replace_file(path, [&](detail::File& file) {
        std::string_view before = "{\"traceEvents\":[\n";
        for (const std::string& events : ranks) {
          file.write(std::exchange(before, ",\n"));
          file.write(events);
        }
        file.write("\n]}\n");
      });
    } catch (const IoError& error) {
      ctx.warn(error.what());
    }
  }

  TraceOptions options_;
  std::shared_ptr<detail::TraceEvents> events_;
};

}  // namespace torchtally
