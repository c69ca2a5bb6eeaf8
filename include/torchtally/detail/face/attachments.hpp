#pragma once

#include <cstdlib>
#include <memory>
#include <string>
#include <type_traits>
#include <typeindex>
#include <typeinfo>
#include <unordered_map>
#include <utility>

#if __has_include(<cxxabi.h>)
#include <cxxabi.h>
#endif

namespace torchtally::detail {

inline std::string type_name(const std::type_info& type) {
#if __has_include(<cxxabi.h>)
  int status = 0;
  const std::unique_ptr<char, void (*)(void*)> readable{abi::__cxa_demangle(type.name(), nullptr, nullptr, &status),
                                                        std::free};
  if (readable) return readable.get();
#endif
  return type.name();
}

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

/// Objects by their type, one of each.
class Attachments {
 public:
  template <class T>
  void set(std::shared_ptr<T> object) {
    // Keyed by the pointer type, which keeps const apart.
    objects_.insert_or_assign(typeid(T*), std::const_pointer_cast<std::remove_const_t<T>>(std::move(object)));
  }

  void add_all(const Attachments& other) {
    for (const auto& [type, object] : other.objects_) objects_.insert_or_assign(type, object);
  }

  template <class T>
  [[nodiscard]] T* find() const {
    auto found = objects_.find(typeid(T*));
    if (found == objects_.end()) found = objects_.find(typeid(std::remove_const_t<T>*));
    return found != objects_.end() ? static_cast<T*>(found->second.get()) : nullptr;
  }

 private:
  std::unordered_map<std::type_index, std::shared_ptr<void>> objects_;
};

}  // namespace torchtally::detail
