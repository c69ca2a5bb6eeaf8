#pragma once

#include <memory>
#include <typeinfo>
#include <vector>

namespace torchtally::detail {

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
