#pragma once

// A core is slower while its other hardware thread is at work, or while its clock is lowered. The kernel's totals show
// neither, and a virtual machine does not even know whose thread that is. So a fixed piece of work is timed now and
// then.

#include <algorithm>
#include <cstdint>
#include <optional>

namespace torchtally::detail {

/// Some 5 microseconds of additions that keep all of a core's integer units busy. False where there is no such code.
inline bool run_integer_burst() {
#if defined(__x86_64__) && defined(__GNUC__)
  std::int64_t rounds = 2048;
  asm volatile(
      ".p2align 6\n.Ladd%=:\n.rept 4\n.irp name,r8,r9,r10,r11,rsi,rdi,rdx,rcx\n"
      "add {%%|}\\name, {%%|}\\name\n.endr\n.endr\ndec %0\njnz .Ladd%=\n"
      : "+a"(rounds)
      :
      : "cc", "memory", "r8", "r9", "r10", "r11", "rsi", "rdi", "rdx", "rcx");
  return true;
#else
  return false;
#endif
}

class CoreSpeed {
 public:
  /// Times a burst, unless the last was less than 10 ms ago.
  template <class Now, class Burst>
  void look(const Now& now, const Burst& burst) {
    constexpr double interval = 0.01;
    if (now() < next_look_ || !burst()) return;  // This burst only brings the code into the cache.
    const double start = now();
    burst();
    const double seconds = now() - start;
    next_look_ = start + interval;
    if (seconds > 0) add(seconds);
  }

  /// How much of its best speed the core lacked on average, as a fraction. Absent with fewer than five bursts.
  [[nodiscard]] std::optional<double> slowdown() const {
    if (count_ < 5) return std::nullopt;
    return std::max(0.0, 1 - (quickest_ * static_cast<double>(count_) / seconds_));
  }

 private:
  void add(double seconds) {
    // Sharing a core at most halves its speed. A burst that takes far longer than another was interrupted.
    constexpr double interrupted = 2.5;
    if (count_ > 0 && seconds > interrupted * quickest_) return;
    if (count_ == 1 && quickest_ > interrupted * seconds) count_ = 0;
    quickest_ = count_ > 0 ? std::min(quickest_, seconds) : seconds;
    seconds_ = (count_ > 0 ? seconds_ : 0) + seconds;
    ++count_;
  }

  double next_look_ = 0;
  double quickest_ = 0;
  double seconds_ = 0;
  std::int64_t count_ = 0;
};

}  // namespace torchtally::detail
