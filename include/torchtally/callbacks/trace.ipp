#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/trace_events.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/folder/own_files.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/file.hpp"

namespace torchtally {

TORCHTALLY_INLINE Trace::Trace(TraceOptions options) : options_(std::move(options)) {
  if (options_.first_step < 1 || options_.steps < 1) {
    detail::fail("Trace", "first_step and steps must be at least 1, got {} and {}", options_.first_step,
                 options_.steps);
  }
}

TORCHTALLY_INLINE void Trace::on_train_begin(Context& ctx) {
  events_.reset();
  if (options_.path.empty() && ctx.args.output_dir.empty()) {
    ctx.warn("[Trace] there is no trace, as it has no path and the run no output_dir");
  } else if (!is_past(ctx.state.global_step + 1)) {
    events_ = std::make_shared<detail::TraceEvents>(options_.first_step, options_.steps, ctx.group.rank());
    ctx.observe_spans(events_);
    detail::services_of(ctx).insight().observers.push_back(events_);
    if (!options_.path.empty()) file_ = std::filesystem::absolute(options_.path);  // The working folder may change.
  }
}

TORCHTALLY_INLINE void Trace::on_log(Context& ctx) {
  if (events_ && (is_past(ctx.state.global_step) || ctx.record_kind == RecordKind::summary)) {
    write(ctx, detail::Gatherer{ctx.group}.texts(close(ctx)));
  }
}

TORCHTALLY_INLINE void Trace::on_exception(Context& ctx, std::exception_ptr /*error*/) {
  if (events_) write(ctx, {close(ctx)});
}

TORCHTALLY_INLINE std::string Trace::name() const { return "Trace"; }

TORCHTALLY_INLINE bool Trace::is_past(std::int64_t step) const { return step - options_.first_step >= options_.steps; }

TORCHTALLY_INLINE std::string Trace::close(const Context& ctx) {
  if (events_->is_cut()) ctx.warn("[Trace] the trace is cut off at its limit of 100 MiB a rank; choose fewer steps");
  return std::exchange(events_, nullptr)->close();
}

TORCHTALLY_INLINE void Trace::write(const Context& ctx, std::vector<std::string> ranks) const {
  if (ctx.group.rank() != 0) return;
  std::erase(ranks, "");
  if (ranks.empty()) {
    ctx.warn(fmt::format("[Trace] there is no trace, as the run did not reach step {}", options_.first_step));
    return;
  }
  try {
    const auto path =
        file_.empty() ? detail::place_for(detail::services_of(ctx).output_dir(), detail::trace_file_name) : file_;
    detail::replace_file(path, [&](detail::File& file) {
      std::string_view before = "{\"traceEvents\":[\n";
      for (const std::string& events : ranks) {
        file.write(before);
        file.write(events);
        before = ",\n";
      }
      file.write("\n]}\n");
    });
  } catch (const IoError& error) {
    ctx.warn(error.what());
  }
}

}  // namespace torchtally
