#pragma once

#include <array>
#include <string_view>

#include "torchtally/core/ledger.hpp"

namespace torchtally::detail {

/// Among the callbacks' times, but a cost that a process pays once.
inline constexpr std::string_view peak_measurement_account = "measuring the peak";

inline double seconds_measuring_the_peak(const SecondsByName& callback_times) {
  const auto found = callback_times.find(peak_measurement_account);
  return found != callback_times.end() ? found->second : 0;
}

/// In the order of Phase.
inline constexpr std::array<double TimeLedger::*, phase_names.size()> phase_members{
    &TimeLedger::data,       &TimeLedger::step,      &TimeLedger::evaluate,
    &TimeLedger::checkpoint, &TimeLedger::callbacks, &TimeLedger::other};

}  // namespace torchtally::detail
