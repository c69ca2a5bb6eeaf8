#pragma once

#include "torchtally/core/callback.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/type_name.hpp"

namespace torchtally {

TORCHTALLY_INLINE std::string Callback::name() const { return detail::type_name(typeid(*this)); }

TORCHTALLY_INLINE nlohmann::json Callback::save_state() const { return nullptr; }

}  // namespace torchtally
