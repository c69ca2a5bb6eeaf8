// The one way in which tests fork and signal.

#include "support/child_process.hpp"

#include <catch2/catch_test_macros.hpp>
#include <stdexcept>

namespace child_process_tests {

TEST_CASE("a test's child process cannot be signalled once it is reaped") {
  support::ChildProcess child{[] { throw std::runtime_error{"on purpose"}; }};
  CHECK(child.wait() == 1);
  CHECK_THROWS_AS(child.send(0), std::logic_error);
  CHECK_THROWS_AS(child.wait(), std::logic_error);
}

}  // namespace child_process_tests
