#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <iterator>
#include <optional>
#include <string>
#include <vector>

#include "torchtally/callbacks/detail/shown_keys.hpp"
#include "torchtally/detail/support/columns.hpp"
#include "torchtally/detail/support/os/streams.hpp"
#include "torchtally/detail/support/os/terminal.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/detail/support/stderr_queue.hpp"
#include "torchtally/detail/support/terminal.hpp"
#include "torchtally/detail/support/units.hpp"

namespace torchtally::detail {

struct Progress {
  std::int64_t step = 0;
  std::optional<std::int64_t> max_steps{};
  std::optional<double> loss{};
  std::optional<double> eval_loss{};
  std::optional<double> tokens_per_second{};
  std::optional<double> steps_per_second{};
  std::optional<double> mfu{};
  std::optional<double> memory_gib{};
  std::optional<double> seconds_left{};
  /// Further fields, each a key with its value, and how many of them matter as much as the loss.
  std::vector<std::string> keys{};
  std::size_t main_keys = 0;

  /// Call it once the losses are set. The loop's own keys stand in for a loss, and give way before chosen keys would.
  void add_keys(const ShownKeys& shown) {
    if (loss && !shown.are_chosen()) return;
    keys = shown.fields();
    main_keys = shown.are_chosen() ? keys.size() : 2;
    if (shown.has("loss")) loss.reset();
    if (shown.has("eval_loss")) eval_loss.reset();
  }
};

/// With `columns`, the fields that matter least give way until it fits.
inline std::string progress_fields(const Progress& progress, std::size_t columns = std::string::npos) {
  struct Field {
    int rank;
    std::string text;
  };
  std::vector<Field> fields{{0, fmt::format("step {}", progress.step)}};
  if (progress.max_steps) fields[0].text += fmt::format("/{}", *progress.max_steps);
  const auto add = [&](int rank, const char* before, std::optional<double> value, std::string (*format)(double),
                       const char* after) {
    if (value) fields.push_back({rank, before + format(*value) + after});
  };
  add(2, "loss ", progress.loss, format_number, "");
  for (std::size_t key = 0; key < progress.keys.size(); ++key) {
    fields.push_back({key < progress.main_keys ? 1 : 5, progress.keys[key]});
  }
  add(8, "eval ", progress.eval_loss, format_number, "");
  add(4, "", progress.tokens_per_second, format_count, " tokens/s");
  if (!progress.tokens_per_second) add(4, "", progress.steps_per_second, format_count, " steps/s");
  add(6, "MFU ", progress.mfu, format_percent, "");
  add(7, "", progress.memory_gib, format_gib, "");
  add(3, "", progress.seconds_left, format_duration, " left");
  for (;;) {
    std::string line;
    for (const Field& field : fields) line.append(line.empty() ? "" : "  ").append(field.text);
    if (columns_of(line) <= columns) return line;
    if (fields.size() == 1) return line.substr(0, columns);
    const auto least = std::ranges::max_element(fields.rbegin(), fields.rend(), {}, &Field::rank);
    fields.erase(std::next(least).base());
  }
}

/// Exactly `columns` wide, with a bar where there is room.
inline std::string progress_line(const Progress& progress, std::size_t columns, bool in_color) {
  std::string line = progress_fields(progress, columns);
  const std::size_t room = columns - columns_of(line);
  line.append(room, ' ');
  // In coarse sizes, so that it does not twitch as the figures change.
  const std::size_t cells = room < 3 ? 0 : std::min<std::size_t>((room - 3) / 10 * 10, 40);
  if (cells == 0 || !(progress.max_steps > 0)) return line;
  const double done = std::min(1.0, static_cast<double>(progress.step) / static_cast<double>(*progress.max_steps));
  const auto full = static_cast<std::size_t>(done * static_cast<double>(cells));
  line.resize(line.size() - cells - 3);
  return fmt::format("[{}{}{}{}] {}", in_color ? "\x1b[32m" : "", std::string(full, '#'), in_color ? "\x1b[0m" : "",
                     std::string(cells - full, '-'), line);
}

/// Shows progress on a stream: in place on a terminal, and elsewhere as plain lines. It drops what it cannot write at
/// once.
class ProgressDisplay {
 public:
  explicit ProgressDisplay(std::FILE* stream) : stream_(stream) {}

  [[nodiscard]] bool is_in_place() const { return is_in_place_; }

  /// A line that fills the row leaves the cursor about to wrap, so whatever anyone else prints begins on a new row.
  void show(const Progress& progress, bool is_last = false) const {
    if (!is_in_place_) {
      write(progress_fields(progress) + '\n');
      return;
    }
    const int columns = platform::terminal_columns(stream_).value_or(0);
    const std::string line = progress_line(progress, columns > 0 ? static_cast<std::size_t>(columns) : 80, in_color_);
    write('\r' + line + (is_last ? "\n" : ""));
    status_line_is_shown = !is_last;
  }

  void erase() const {
    if (is_in_place_ && status_line_is_shown.exchange(false)) write(erase_line);
  }

 private:
  void write(const std::string& text) const {
    const bool is_behind_warnings = !StderrQueue::of_process().send() && stream_ == stderr;
    if (!is_behind_warnings) platform::write_at_once(stream_, text);
  }

  std::FILE* stream_;
  bool is_in_place_ = platform::terminal_columns(stream_) && environment_variable("TERM") != "dumb" &&
                      environment_variable("SLURM_JOB_ID").empty();
  bool in_color_ = environment_variable("NO_COLOR").empty();
};

}  // namespace torchtally::detail
