#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string_view>

#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

enum class Stage : std::uint8_t { unbegun, between_steps, in_step, over };

/// Says why a call of Run that needs one stage cannot be made at another, or from a hook.
[[noreturn]] inline void refuse_call(std::string_view call, Stage needed, Stage stage, bool in_hook) {
  constexpr std::array reasons{"before begin()", "outside a step: call step_begin() first",
                               "inside a step: call step_end() first", "after the run has ended or failed"};
  std::string_view reason = reasons.at(static_cast<std::size_t>(stage));
  if (needed == Stage::unbegun && stage != Stage::over) reason = "after begin()";
  if (in_hook) reason = "from a hook: use ctx.control";
  fail<std::logic_error>("Run", "{}() cannot be called {}", call, reason);
}

}  // namespace torchtally::detail
