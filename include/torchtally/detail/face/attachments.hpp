#pragma once

#include <memory>
#include <type_traits>
#include <typeinfo>
#include <utility>
#include <vector>

namespace torchtally::detail {

/// A pointer that owns nothing.
template <class T>
std::shared_ptr<T> borrow(T& object) {
  return {std::shared_ptr<void>{}, std::addressof(object)};
}

/// Borrows an lvalue and owns an rvalue.
template <class T>
std::shared_ptr<std::remove_reference_t<T>> borrow_or_own(T&& object) {
  if constexpr (std::is_lvalue_reference_v<T>) {
    return borrow(object);
  } else {
    return std::make_shared<T>(std::forward<T>(object));
  }
}

/// Objects by their type, one of each. The key is the type of a pointer to the object, which keeps const apart.
class Attachments {
 public:
  void borrow(const std::type_info& pointer_type, const void* object);
  void set(const std::type_info& pointer_type, std::shared_ptr<const void> object);
  void add_all(const Attachments& other);
  /// Null if there is none.
  [[nodiscard]] void* find(const std::type_info& pointer_type) const;

 private:
  struct Attached {
    const std::type_info* type;
    std::shared_ptr<const void> object;
  };

  std::vector<Attached> objects_;
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/attachments.ipp"
#endif
