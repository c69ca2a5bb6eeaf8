#pragma once

#include <memory>
#include <utility>

namespace torchtally::detail {

/// A member that behaves as a T would, where the header only declares T. It is never empty, not even after a move.
template <class T>
class Boxed {
 public:
  /// Only this needs T's definition.
  template <class... Args>
  explicit Boxed(std::in_place_t /*tag*/, Args&&... args)
      : copy_([](const T& other) { return std::make_shared<T>(other); }),
        move_([](T& other) { return std::make_shared<T>(std::move(other)); }),
        assign_([](T& target, T& other) { target = std::move(other); }),
        value_(std::make_shared<T>(std::forward<Args>(args)...)) {}

  Boxed(const Boxed& other)
      : copy_(other.copy_), move_(other.move_), assign_(other.assign_), value_(copy_(*other.value_)) {}
  Boxed(Boxed&& other) noexcept
      : copy_(other.copy_), move_(other.move_), assign_(other.assign_), value_(move_(*other.value_)) {}
  Boxed& operator=(Boxed other) noexcept {  // NOLINT(performance-unnecessary-value-param): its T is moved from.
    assign_(*value_, *other.value_);        // In place, so that references into the T stay good.
    return *this;
  }
  ~Boxed() = default;

  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return value_.get(); }
  const T* operator->() const { return value_.get(); }

 private:
  std::shared_ptr<T> (*copy_)(const T&);
  std::shared_ptr<T> (*move_)(T&);
  void (*assign_)(T&, T&);
  std::shared_ptr<T> value_;  // Never shared. Unlike a unique_ptr, it can delete a T that is not defined.
};

}  // namespace torchtally::detail
