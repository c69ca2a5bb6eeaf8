#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace torchtally {
namespace detail {
class Timeline;
}  // namespace detail

/// Books the time until it is destroyed. Run::time() and Context::time() make one. Scopes nest, and the innermost gets
/// the time. A scope may outlive its Run, and then does nothing.
class [[nodiscard]] TimeScope {
 public:
  TimeScope(TimeScope&&) noexcept = default;  ///< Takes the booking over. The old scope then does nothing.
  TimeScope& operator=(TimeScope&&) = delete;
  /// Ends the booking.
  ~TimeScope() {
    if (timeline_) leave_(*timeline_, id_);
  }

 private:
  friend class detail::Timeline;
  using Leave = void (*)(detail::Timeline&, std::uint64_t);  // So that this header needs nothing of the timeline.
  TimeScope(std::shared_ptr<detail::Timeline> timeline, Leave leave, std::uint64_t id)
      : timeline_(std::move(timeline)), leave_(leave), id_(id) {}

  std::shared_ptr<detail::Timeline> timeline_;
  Leave leave_;
  std::uint64_t id_;
};

}  // namespace torchtally
