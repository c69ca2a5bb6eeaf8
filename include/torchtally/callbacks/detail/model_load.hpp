#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/callbacks/detail/load_reading.hpp"

namespace torchtally::detail {

struct LoadParts {
  double read = 0;
  double convert = 0;
  double build = 0;
};

struct LoadSources {
  std::int64_t storage = 0;
  std::int64_t page_cache = 0;
};

/// All that was measured of bringing one model into memory, in one call of measure() or in several.
struct ModelLoad {
  double seconds = 0;
  double fixed_seconds = 0;
  /// The part of `seconds` in which the loader did not sleep.
  double busy_seconds = 0;
  /// The size of the model's weights, as far as they were seen.
  std::int64_t weight_bytes = 0;
  /// The size that ModelLoadTimer::bytes() counts.
  std::optional<std::int64_t> stated_bytes{};
  OwnReading own{};
  std::optional<ReadCounters> counters{};

  void add(const ModelLoad& other) {
    seconds += other.seconds;
    fixed_seconds += other.fixed_seconds;
    busy_seconds += other.busy_seconds;
    weight_bytes += other.weight_bytes;
    stated_bytes = std::max(stated_bytes, other.stated_bytes);
    own.add(other.own);
    if (counters && other.counters) {
      counters->requested += other.counters->requested;
      counters->fetched += other.counters->fetched;
    } else {
      counters.reset();
    }
  }

  [[nodiscard]] std::optional<std::int64_t> model_bytes() const {
    return weight_bytes > 0 ? weight_bytes : stated_bytes;
  }

  /// The load as it would be from a file that holds every weight once, in the model's own type.
  [[nodiscard]] MeasuredLoad from_saved_weights() const {
    const std::int64_t to_read = is_read_by_us() && weight_bytes > 0 ? weight_bytes : own.model_bytes;
    const double total = parts_by_our_notes().build + own.seconds_for_plain(to_read);
    return {.seconds = total, .bytes = model_bytes(), .fixed_seconds = std::min(fixed_seconds, total)};
  }

  /// Absent if another loader read the weights, as its reading cannot be told from its building.
  [[nodiscard]] std::optional<LoadParts> parts() const {
    if (!is_read_by_us()) return std::nullopt;
    return parts_by_our_notes();
  }

  [[nodiscard]] std::optional<LoadSources> sources() const {
    if (!is_read_by_us()) return sources_of_another_loader();
    if (!own.cached_bytes) return sources_by_counters(own.file_bytes);
    return LoadSources{.storage = own.file_bytes - *own.cached_bytes, .page_cache = *own.cached_bytes};
  }

 private:
  /// False too if the thread read enough besides to have filled most of the weights that our loader did not.
  [[nodiscard]] bool is_read_by_us() const {
    if (own.tensors == 0) return false;
    constexpr std::int64_t headers_and_settings = std::int64_t{1} << 20U;
    const std::int64_t unfilled = weight_bytes - own.model_bytes;
    const std::int64_t besides = counters ? counters->requested - own.requested_bytes : 0;
    return unfilled <= weight_bytes / 10 || besides <= std::max(headers_and_settings, unfilled / 3);
  }

  /// The notes are on the steady clock, and `seconds` may be on a clock of the user's.
  [[nodiscard]] LoadParts parts_by_our_notes() const {
    const double ours = std::min(own.seconds, seconds);
    const double convert = std::min(own.convert_seconds, ours);
    return {.read = ours - convert, .convert = convert, .build = seconds - ours};
  }

  [[nodiscard]] std::optional<LoadSources> sources_of_another_loader() const {
    // Even a file of half precision has half of the model's bytes. With less, the loader mapped it, or used threads.
    const std::int64_t size = model_bytes().value_or(0);
    if (!counters || size == 0 || counters->requested < size / 2) return std::nullopt;
    return sources_by_counters(counters->requested);
  }

  [[nodiscard]] std::optional<LoadSources> sources_by_counters(std::int64_t bytes) const {
    if (!counters) return std::nullopt;
    const std::int64_t storage = std::min(counters->fetched, bytes);
    // Reading the page cache never sleeps. A loader that slept may have waited for a file system that counts nothing.
    const bool has_slept = busy_seconds < 0.75 * seconds;
    if (has_slept && storage < bytes / 10) return std::nullopt;
    return LoadSources{.storage = storage, .page_cache = bytes - storage};
  }
};

}  // namespace torchtally::detail
