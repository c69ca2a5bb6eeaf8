#pragma once

#include <cstdint>
#include <exception>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "torchtally/core/callback.hpp"

namespace torchtally {

namespace detail {
class TraceEvents;
}  // namespace detail

/// Which steps Trace covers, and where it writes.
struct TraceOptions {
  /// The first step in the trace, counted from 1.
  std::int64_t first_step = 1;
  /// How many steps the trace covers. At least 1.
  std::int64_t steps = 10;
  /// The file to write or replace. If empty, it is trace.json in `output_dir`.
  std::filesystem::path path{};
};

/// Writes the phases, callbacks and named work of some steps as a trace that Perfetto opens.
///
///     trainer.add_callback(tt::Trace{{.first_step = 100, .steps = 5}});
///
/// If the run also has a Profile, the trace has the operators of those steps too. The trace is cut off, with a warning,
/// at 100 MiB a rank. With several ranks, add a Trace on each; rank 0 writes one file for all.
class Trace : public Callback {
 public:
  /// Throws an InputError if `first_step` or `steps` is below 1.
  explicit Trace(TraceOptions options = {});

  /// Starts collecting, unless the run resumes past those steps. Warns if there is no path and no `output_dir`.
  void on_train_begin(Context& ctx) override;
  /// Writes the file with the first record after those steps, or else with the summary. A failed write is a warning.
  void on_log(Context& ctx) override;
  /// Writes what rank 0 has collected so far.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// Gives "Trace".
  [[nodiscard]] std::string name() const override;

 private:
  [[nodiscard]] bool is_past(std::int64_t step) const;
  std::string close(const Context& ctx);
  void write(const Context& ctx, std::vector<std::string> ranks) const;

  TraceOptions options_;
  std::filesystem::path file_;
  std::shared_ptr<detail::TraceEvents> events_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/trace.ipp"
#endif
