#pragma once

#include <cstdio>
#include <exception>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/boxed.hpp"
#include "torchtally/detail/face/device_use.hpp"

namespace torchtally {

namespace detail {
struct Pace;
struct Progress;
class ShownKeys;
}  // namespace detail

/// Where ProgressBar writes, how often, and what.
struct ProgressBarOptions {
  /// Where the line cannot be redrawn in place, the seconds to wait between two lines. The wait is shorter early in a
  /// run. At least 0.
  double plain_interval = 30;
  /// The stream to write to. It must not be null, and must stay open until the run is over.
  std::FILE* stream = stderr;
  /// Keys of train or eval records whose latest values the line shows. If it is empty and the run has no loss, the line
  /// shows the first few keys that your own code logs.
  std::vector<std::string> keys{};
};

/// Shows a run's progress, from rank 0.
///
///     [########------------] step 131/320  loss 2.234  13.0k tokens/s  MFU 52.9%  226 MiB  11.8 s left
///
/// On a terminal it redraws one line, at most ten times a second. Through a pipe, under Slurm or with TERM=dumb it
/// prints plain lines.
///
/// It never waits for the device, nor for the stream's reader: a line that cannot be written at once is dropped.
class ProgressBar : public Callback, public detail::HostOnly {
 public:
  /// Throws an InputError if `plain_interval` is negative or NaN, if `stream` is null, or if a key is empty or
  /// reserved.
  explicit ProgressBar(const ProgressBarOptions& options = {});

  /// On a terminal, draws the first line.
  void on_train_begin(Context& ctx) override;
  /// Times the step, and shows a line if one is due. The speed is that of about the last minute.
  void on_step_end(Context& ctx) override;
  /// Takes the loss, the keys, the MFU and the peak memory from a train record.
  void on_log(Context& ctx) override;
  /// Takes `eval_loss` and the keys from the record, and times the evaluation for the estimate of the time left.
  void on_evaluate(Context& ctx) override;
  /// Times the save for the estimate of the time left.
  void on_save(Context& ctx) override;
  /// Shows a last line, which stays. Warns of each of `keys` that no record had.
  void on_train_end(Context& ctx) override;
  /// Erases the line from a terminal, to make room for the error.
  void on_exception(Context& ctx, std::exception_ptr error) override;

  /// True, so that the line can show what other callbacks write.
  [[nodiscard]] bool fires_last() const override { return true; }
  /// Gives "ProgressBar".
  [[nodiscard]] std::string name() const override;
  /// Saves the recent times of steps, evaluations and saves, and the latest values of `keys`.
  [[nodiscard]] nlohmann::json save_state() const override;
  /// With these times, a resumed run knows its time left from the start.
  void load_state(const nlohmann::json& state) override;

 private:
  struct ThisRun;

  void show(const Context& ctx);
  [[nodiscard]] static bool logs_seldom(const Context& ctx);
  [[nodiscard]] detail::Progress progress(const Context& ctx) const;

  ProgressBarOptions options_;
  detail::Boxed<detail::Pace> pace_;
  detail::Boxed<detail::ShownKeys> keys_;
  detail::Boxed<ThisRun> run_;
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/callbacks/progress_bar.ipp"
#endif
