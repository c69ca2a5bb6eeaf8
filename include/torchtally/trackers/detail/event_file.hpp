#pragma once

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/formats/crc32c.hpp"
#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/trackers/detail/text.hpp"

// TensorBoard's event files: protobuf messages, each framed by its length and two checksums.
namespace torchtally::detail::tfevents {

using Json = nlohmann::json;

inline std::uint32_t masked_crc(std::string_view data) { return std::rotr(crc32c(data), 15) + 0xA282EAD8U; }

/// A protobuf message, written field by field.
class Message {
 public:
  Message& integer(unsigned field, std::int64_t value) {
    varint(field << 3U);
    varint(static_cast<std::uint64_t>(value));
    return *this;
  }
  Message& float64(unsigned field, double value) {
    varint((field << 3U) | 1U);
    bytes_ += little_endian(std::bit_cast<std::uint64_t>(value));
    return *this;
  }
  Message& float32(unsigned field, float value) {
    varint((field << 3U) | 5U);
    bytes_ += little_endian(std::bit_cast<std::uint32_t>(value));
    return *this;
  }
  /// A reader refuses the whole message for one string that is not UTF-8.
  Message& text(unsigned field, std::string_view value) { return delimited(field, valid_utf8(value)); }
  Message& message(unsigned field, const Message& value) { return delimited(field, value.bytes_); }

  [[nodiscard]] const std::string& bytes() const { return bytes_; }

 private:
  Message& delimited(unsigned field, std::string_view value) {
    varint((field << 3U) | 2U);
    varint(value.size());
    bytes_ += value;
    return *this;
  }
  void varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes_ += static_cast<char>(value | 0x80U);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

inline std::string framed(const Message& event) {
  const std::string length = little_endian(std::uint64_t{event.bytes().size()});
  return length + little_endian(masked_crc(length)) + event.bytes() + little_endian(masked_crc(event.bytes()));
}

inline std::string version_event(double time) { return framed(Message{}.float64(1, time).text(3, "brain.Event:2")); }

/// Tells a reader to forget the points at `step` and later. It ignores the first such event of a folder.
inline std::string restart_event(double time, std::int64_t step) {
  return framed(Message{}.float64(1, time).integer(2, step).message(7, Message{}.integer(1, 1)));
}

inline std::string summary_event(double time, std::int64_t step, const Message& summary) {
  return framed(Message{}.float64(1, time).integer(2, step).message(5, summary));
}

inline void add_scalar(Message& summary, std::string_view tag, double value) {
  const bool too_large = is_above(std::abs(value), std::numeric_limits<float>::max());
  const double held = too_large ? std::copysign(infinity(), value) : value;
  summary.message(1, Message{}.text(1, tag).float32(2, static_cast<float>(held)));
}

/// The text page renders Markdown, so the text goes in as a code block and shows as it is.
inline void add_text(Message& summary, std::string_view tag, std::string_view text) {
  constexpr int string_type = 7;
  std::string block = "    ";
  for (const char letter : text) {
    block += letter;
    if (letter == '\n' || letter == '\r') block += "    ";
  }
  const Message tensor = Message{}.integer(1, string_type).message(2, {}).text(8, block);
  const Message metadata = Message{}.message(1, Message{}.text(1, "text"));
  summary.message(1, Message{}.text(1, tag).message(8, tensor).message(9, metadata));
}

/// Fills the run's row of the HParams page from a flat object.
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
  const Message plugin = Message{}.text(1, "hparams").message(2, Message{}.message(3, session));
  summary.message(1, Message{}.text(1, "_hparams_/session_start_info").message(9, Message{}.message(1, plugin)));
}

}  // namespace torchtally::detail::tfevents
