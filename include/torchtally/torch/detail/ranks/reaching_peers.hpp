#pragma once

#include <exception>
#include <string>
#include <string_view>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

/// c10d's messages go on with a stack trace.
inline std::string first_line_of(std::string_view message) { return printable(message.substr(0, message.find('\n'))); }

[[noreturn]] inline void fail_to_reach_peers(int rank, std::string_view reason) {
  fail<PeerLostError>("C10dGroup", "rank {} cannot reach the others: {}", rank, first_line_of(reason));
}

/// Whatever c10d throws, the others cannot be reached.
template <class Action>
auto reaching_peers(int rank, const Action& action) {
  try {
    return action();
  } catch (const InputError&) {
    throw;
  } catch (const PeerLostError&) {
    throw;
  } catch (const std::exception& error) {
    fail_to_reach_peers(rank, error.what());
  }
}

}  // namespace torchtally::detail
