#pragma once

#include <utility>

#include "torchtally/detail/face/attachments.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally::detail {

TORCHTALLY_INLINE void Attachments::borrow(const std::type_info& pointer_type, const void* object) {
  set(pointer_type, {std::shared_ptr<void>{}, object});
}

TORCHTALLY_INLINE void Attachments::set(const std::type_info& pointer_type, std::shared_ptr<const void> object) {
  std::erase_if(objects_, [&](const Attached& attached) { return *attached.type == pointer_type; });
  objects_.push_back({&pointer_type, std::move(object)});
}

TORCHTALLY_INLINE void Attachments::add_all(const Attachments& other) {
  for (const auto& [type, object] : other.objects_) set(*type, object);
}

TORCHTALLY_INLINE void* Attachments::find(const std::type_info& pointer_type) const {
  for (const auto& [type, object] : objects_) {
    if (*type == pointer_type) return const_cast<void*>(object.get());  // The key says whether it is const.
  }
  return nullptr;
}

}  // namespace torchtally::detail
