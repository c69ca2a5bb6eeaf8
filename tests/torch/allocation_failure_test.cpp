#include "torchtally/torch/allocation_failure.hpp"

#include <torch/torch.h>
#include <catch2/catch_test_macros.hpp>

#include <cstdint>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>

namespace allocation_failure_tests {

TEST_CASE("an allocation failure is told from other errors") {
  const auto cause_in = [](const auto& action) {
    try {
      action();
    } catch (...) {
      return torchtally::allocation_failure(std::current_exception()).value_or("another error");
    }
    return std::string{"no error"};
  };
  CHECK(cause_in([] { return torch::empty({std::int64_t{1} << 56}); }).find("allocate") != std::string::npos);
  CHECK(cause_in([] { throw std::bad_alloc{}; }) == std::bad_alloc{}.what());
  CHECK(cause_in([] { return torch::empty({-1}); }) == "another error");
  CHECK(cause_in([] { throw std::runtime_error{"out of memory"}; }) == "another error");
  CHECK_FALSE(torchtally::allocation_failure(nullptr));
}

}  // namespace allocation_failure_tests
