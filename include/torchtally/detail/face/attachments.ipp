#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "torchtally/core/footprint.hpp"
#include "torchtally/detail/face/attachments.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/figures/footprint_sum.hpp"

namespace torchtally::detail {

inline bool is_a_footprint(const std::type_info& pointer_type) {
  return pointer_type == typeid(ModelFootprint*) || pointer_type == typeid(const ModelFootprint*);
}

TORCHTALLY_INLINE void Attachments::borrow(const std::type_info& pointer_type, const void* object, bool is_training) {
  set(pointer_type, {std::shared_ptr<void>{}, object}, is_training);
}

TORCHTALLY_INLINE void Attachments::set(const std::type_info& pointer_type, std::shared_ptr<const void> object,
                                        bool is_training) {
  if (is_a_footprint(pointer_type)) {
    const void* model = model_of(*static_cast<const ModelFootprint*>(object.get()));
    if (has_served_ && !is_training) footprints_.clear();
    has_served_ = has_served_ && is_training;
    add_footprint({&pointer_type, std::move(object), model}, is_training);
    return;
  }
  std::erase_if(objects_, [&](const Attached& attached) { return *attached.type == pointer_type; });
  objects_.push_back({&pointer_type, std::move(object)});
}

TORCHTALLY_INLINE void Attachments::add_all(const Attachments& other) {
  std::atomic_ref{other.has_served_}.store(true);  // Runs on several threads may share one set-up.
  for (const Attached& attached : other.objects_) set(*attached.type, attached.object);
  for (const Attached& footprint : other.footprints_) add_footprint(footprint, /*is_training=*/false);
}

TORCHTALLY_INLINE void* Attachments::find(const std::type_info& pointer_type) const {
  const auto object_of = [](const Attached& attached) {
    return const_cast<void*>(attached.object.get());  // The key says whether it is const.
  };
  for (const Attached& attached : objects_) {
    if (*attached.type == pointer_type) return object_of(attached);
  }
  if (footprints_.size() == 1 && *footprints_.front().type == pointer_type) return object_of(footprints_.front());
  return is_a_footprint(pointer_type) ? footprint_sum_.get() : nullptr;
}

TORCHTALLY_INLINE void Attachments::add_footprint(Attached footprint, bool is_training) {
  std::erase_if(footprints_, [&](const Attached& earlier) {
    const bool is_outdated = is_training && footprint.model != nullptr && earlier.model == footprint.model;
    return is_outdated || earlier.object == footprint.object;
  });
  footprints_.push_back(std::move(footprint));
  Footprints all;
  for (const Attached& each : footprints_) all.push_back(std::static_pointer_cast<const ModelFootprint>(each.object));
  footprint_sum_ = all.size() > 1 ? std::make_shared<ModelFootprint>(sum_of(all)) : nullptr;
}

}  // namespace torchtally::detail
