#pragma once

// What a load read: by the notes of the library's own loader, and by the kernel's counters.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/callbacks/detail/load_estimate.hpp"
#include "torchtally/detail/support/kernel_text.hpp"
#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/time/load_trace.hpp"

namespace torchtally::detail {

/// The kernel's counts for one thread.
struct ReadCounters {
  /// What calls such as read() gave. A mapped file adds nothing here.
  std::int64_t requested = 0;
  /// What came from storage. Some file systems add nothing here.
  std::int64_t fetched = 0;
};

/// Counts what this thread reads from its construction on.
class ReadMeter {
 public:
  [[nodiscard]] std::optional<ReadCounters> so_far() const { return between(start_, text()); }

  /// From two texts of /proc/thread-self/io. The second counts the reading of the first.
  static std::optional<ReadCounters> between(std::string_view before, std::string_view after) {
    const auto growth = [&](std::string_view key) -> std::optional<std::int64_t> {
      const auto first = kernel_text::field(before, key);
      const auto last = kernel_text::field(after, key);
      if (!first || !last) return std::nullopt;
      return *last - *first;
    };
    const auto requested = growth("rchar");
    const auto fetched = growth("read_bytes");
    if (!requested || !fetched || *requested < std::ssize(before)) return std::nullopt;  // A sandbox gives zeros.
    return ReadCounters{.requested = *requested - std::ssize(before), .fetched = *fetched};
  }

 private:
  static std::string text() { return platform::read_kernel_file("/proc/thread-self/io").value_or(""); }

  std::string start_ = text();
};

/// The sums over what the library's own loader did.
struct OwnReading {
  std::int64_t tensors = 0;
  std::int64_t file_bytes = 0;
  std::int64_t model_bytes = 0;
  std::int64_t requested_bytes = 0;
  std::optional<std::int64_t> cached_bytes = 0;
  /// All of its time, and two parts of that.
  double seconds = 0;
  double convert_seconds = 0;
  double header_seconds = 0;
  /// The timings of plain reads, with what each tensor costs however small it is set apart.
  std::int64_t plain_bytes = 0;
  double plain_seconds = 0;
  double plain_fixed_seconds = 0;

  static OwnReading of(const LoadNotes& notes) {
    OwnReading sum{.requested_bytes = notes.requested_bytes,
                   .seconds = notes.opening_seconds,
                   .header_seconds = notes.opening_seconds - notes.comparing_seconds};
    std::vector<TensorLoad> plain;
    for (const TensorLoad& tensor : notes.tensors) {
      sum.add({.tensors = 1,
               .file_bytes = tensor.bytes,
               .model_bytes = tensor.model_bytes,
               .cached_bytes = tensor.cached_bytes,
               .seconds = tensor.seconds,
               .convert_seconds = tensor.convert_seconds,
               .plain_bytes = tensor.plain_bytes,
               .plain_seconds = tensor.plain_seconds});
      if (tensor.plain_bytes > 0) plain.push_back({.bytes = tensor.plain_bytes, .seconds = tensor.plain_seconds});
    }
    sum.plain_fixed_seconds = cost_of_being_apart(plain);
    return sum;
  }

  void add(const OwnReading& other) {
    tensors += other.tensors;
    file_bytes += other.file_bytes;
    model_bytes += other.model_bytes;
    requested_bytes += other.requested_bytes;
    cached_bytes = sum_if_known(cached_bytes, other.cached_bytes);
    seconds += other.seconds;
    convert_seconds += other.convert_seconds;
    header_seconds += other.header_seconds;
    plain_bytes += other.plain_bytes;
    plain_seconds += other.plain_seconds;
    plain_fixed_seconds += other.plain_fixed_seconds;
  }

  /// What the loader would take for so many bytes that need no converting.
  [[nodiscard]] double seconds_for_plain(std::int64_t bytes) const {
    if (plain_bytes == 0) return seconds;
    const double per_byte = (plain_seconds - plain_fixed_seconds) / static_cast<double>(plain_bytes);
    return header_seconds + plain_fixed_seconds + (per_byte * static_cast<double>(bytes));
  }

 private:
  static std::optional<std::int64_t> sum_if_known(std::optional<std::int64_t> first,
                                                  std::optional<std::int64_t> second) {
    if (!first || !second) return std::nullopt;
    return *first + *second;
  }
};

}  // namespace torchtally::detail
