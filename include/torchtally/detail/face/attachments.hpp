#pragma once

#include <memory>
#include <typeinfo>
#include <vector>

namespace torchtally::detail {

/// Objects by their type, one of each. The key is the type of a pointer to the object, which keeps const apart.
/// ModelFootprints are the exception: several add up, and find() gives their sum.
class Attachments {
 public:
  /// While `is_training`, a footprint replaces those of the same model, whose optimizers may be gone.
  void borrow(const std::type_info& pointer_type, const void* object, bool is_training = false);
  void set(const std::type_info& pointer_type, std::shared_ptr<const void> object, bool is_training = false);
  void add_all(const Attachments& other);
  /// Null if there is none.
  [[nodiscard]] void* find(const std::type_info& pointer_type) const;

 private:
  struct Attached {
    const std::type_info* type;
    std::shared_ptr<const void> object;
    const void* model = nullptr;  // Of a footprint.
  };

  void add_footprint(Attached footprint, bool is_training);

  std::vector<Attached> objects_;
  std::vector<Attached> footprints_;
  /// Once a run has taken the footprints, what they borrow may be gone. So the next footprint replaces them.
  mutable bool has_served_ = false;
  std::shared_ptr<void> footprint_sum_;  // Null unless there are several.
};

}  // namespace torchtally::detail

#ifndef TORCHTALLY_COMPILED
#include "torchtally/detail/face/attachments.ipp"
#endif
