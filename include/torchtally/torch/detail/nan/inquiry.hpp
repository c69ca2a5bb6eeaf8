#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <exception>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"
#include "torchtally/detail/figures/nonfinite_origin.hpp"
#include "torchtally/torch/detail/face/model.hpp"

namespace torchtally::detail::nan_trace {

inline constexpr const char* account = "NanTrace";

/// Lower for a source that says more. One rank's input may be another rank's fault.
inline std::ptrdiff_t vagueness(const NonFiniteOrigin& origin) {
  namespace source = nonfinite_source;
  constexpr std::array order{source::operation, source::batch, source::own_code, source::number,
                             source::input,     source::state, source::weight};
  return std::ranges::find(order, origin.source) - order.begin();
}

/// Of the exception that is being handled.
inline std::string first_line_of_the_error() {
  const std::string message = message_of(std::current_exception());
  return message.substr(0, message.find('\n'));
}

/// One run's search for the origin: what has been found, and whether to look further.
class Inquiry {
 public:
  /// A check of every operator is slow, so it goes on for so many steps in a row, and so many times in a run.
  static constexpr int steps_to_check = 20;
  static constexpr int most_rounds = 3;

  /// What NanTrace was given.
  std::optional<ModelHandle> model;

  [[nodiscard]] const std::optional<NonFiniteOrigin>& origin() const { return origin_; }
  [[nodiscard]] bool is_open() const { return is_open_; }
  [[nodiscard]] bool checks_the_next_step() const { return is_open_ && steps_left_ > 0; }

  /// Starts with what a resumed run had found, if anything.
  void begin(const Context& ctx, std::optional<NonFiniteOrigin> earlier) {
    if (!earlier) return;
    is_open_ = !is_conclusive(*earlier);
    publish(ctx, std::move(*earlier));
  }

  /// It warns of `found` unless something as good is known already.
  void report(const Context& ctx, NonFiniteOrigin found) {
    if (is_conclusive(found)) is_open_ = false;
    if (origin_ && vagueness(found) >= vagueness(*origin_)) return;
    if (origin_ && origin_->step && origin_->step != found.step) {
      const bool is_spoilt = found.source == nonfinite_source::weight;
      found.add_note(fmt::format("Step {} was not finite either, and could not be traced{}.", *origin_->step,
                                 is_spoilt ? "; its update is likely to have spoilt the weight" : ""));
    }
    ctx.warn("[NanTrace] " + origin_text(found));
    publish(ctx, std::move(found));
  }

  /// Asks for a round of checked steps, unless one is under way.
  void check_the_next_steps() {
    if (steps_left_ == 0) steps_left_ = steps_to_check;
  }

  void end_checked_step() {
    --steps_left_;
    if (steps_left_ > 0) return;
    ++rounds_;
    if (rounds_ == most_rounds) is_open_ = false;
  }

  void close() { is_open_ = false; }

  /// Call it while handling an exception.
  void give_up(const Context& ctx) {
    close();
    ctx.warn("[NanTrace] it has failed, and checks no more steps: " + first_line_of_the_error());
  }

 private:
  /// State that the step function changes may show more in a later step.
  static bool is_conclusive(const NonFiniteOrigin& origin) {
    return origin.source != nonfinite_source::unknown && origin.source != nonfinite_source::state;
  }

  void publish(const Context& ctx, NonFiniteOrigin found) {
    services_of(ctx).insight().nonfinite_origin = found.to_logs();
    origin_ = std::move(found);
  }

  std::optional<NonFiniteOrigin> origin_;
  bool is_open_ = true;
  int steps_left_ = 0;
  int rounds_ = 0;
};

}  // namespace torchtally::detail::nan_trace
