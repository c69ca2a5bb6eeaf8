#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace torchtally {
namespace detail {

class Timeline;

/// All that a TimeScope needs of the timeline.
class ScopeStack {
 public:
  virtual ~ScopeStack() = default;
  virtual void leave(std::uint64_t scope) = 0;
};

}  // namespace detail

/// Books the time until it is destroyed. Run::time() and Context::time() make one. Scopes nest, and the innermost gets
/// the time. A scope may outlive its Run, and then does nothing.
class [[nodiscard]] TimeScope {
 public:
  TimeScope(TimeScope&&) noexcept = default;
  TimeScope& operator=(TimeScope&&) = delete;
  ~TimeScope() {
    if (stack_) stack_->leave(id_);
  }

 private:
  friend class detail::Timeline;
  TimeScope(std::shared_ptr<detail::ScopeStack> stack, std::uint64_t id) : stack_(std::move(stack)), id_(id) {}

  std::shared_ptr<detail::ScopeStack> stack_;
  std::uint64_t id_;
};

}  // namespace torchtally
