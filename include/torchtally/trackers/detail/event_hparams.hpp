#pragma once

// The run's row on TensorBoard's HParams page.

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/core/tracker.hpp"
#include "torchtally/trackers/detail/event_file.hpp"

namespace torchtally::detail::tfevents {

/// TensorBoard keeps the first status that it reads. So the event with the status has a step past every save, and a
/// resume cuts it off.
inline constexpr std::int64_t closing_step = std::numeric_limits<std::int64_t>::max();

inline void add_to_hparams(Message& summary, std::string_view tag, unsigned field, const Message& content) {
  const Message plugin = Message{}.text(1, "hparams").message(2, Message{}.message(field, content));
  summary.message(1, Message{}.text(1, tag).message(9, Message{}.message(1, plugin)));
}

/// `parameters` is a flat object.
inline void add_hyperparameters(Message& summary, const Json& parameters, double start_time) {
  Message session;
  for (const auto& [name, value] : parameters.items()) {
    Message held;
    if (value.is_boolean()) {
      held.integer(4, value.get<bool>() ? 1 : 0);
    } else if (value.is_number()) {
      held.float64(2, value.get<double>());
    } else {
      held.text(3, plain_text(value));
    }
    session.message(1, Message{}.text(1, name).message(2, held));
  }
  session.float64(5, start_time);
  add_to_hparams(summary, "_hparams_/session_start_info", 3, session);
}

inline void add_status(Message& summary, RunStatus status, double end_time) {
  constexpr int success = 1;
  constexpr int failure = 2;
  const Message end = Message{}.integer(1, status == RunStatus::finished ? success : failure).float64(2, end_time);
  add_to_hparams(summary, "_hparams_/session_end_info", 4, end);
}

/// Names the page's columns. TensorBoard finds them by itself, except for a run that lies in the logdir itself.
inline void add_columns(Message& summary, const Json& parameters, const std::vector<std::string>& metrics) {
  constexpr int text = 1;
  constexpr int boolean = 2;
  constexpr int number = 3;
  Message experiment;
  for (const auto& [name, value] : parameters.items()) {
    const int unless_boolean = value.is_number() ? number : text;
    experiment.message(4, Message{}.text(1, name).integer(4, value.is_boolean() ? boolean : unless_boolean));
  }
  for (const std::string& tag : metrics) experiment.message(5, Message{}.message(1, Message{}.text(2, tag)));
  add_to_hparams(summary, "_hparams_/experiment", 2, experiment);
}

}  // namespace torchtally::detail::tfevents
