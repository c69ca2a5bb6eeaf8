#include "torchtally/system/heap.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <cstring>

#include "support/child_process.hpp"

namespace heap_tests {
namespace {

/// Those of filling a new block that is too large for glibc ever to keep by itself.
long faults_of_a_large_block() {
  constexpr std::size_t bytes = 64 << 20;
  rusage before{};
  rusage after{};
  getrusage(RUSAGE_SELF, &before);
  void* volatile block = std::malloc(bytes);
  std::memset(block, 1, bytes);
  std::free(block);
  getrusage(RUSAGE_SELF, &after);
  return after.ru_minflt - before.ru_minflt;
}

}  // namespace

TEST_CASE("After keep_freed_memory, a large block comes back without page faults") {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(__GLIBC__)
  SKIP("this is not glibc's malloc");
#endif
  // In a child, as it cannot be undone.
  support::ChildProcess child{[] {
    faults_of_a_large_block();
    const long by_default = faults_of_a_large_block();
    const bool accepted = torchtally::keep_freed_memory();
    faults_of_a_large_block();
    _exit(accepted && 10 * faults_of_a_large_block() < by_default ? 0 : 1);
  }};
  CHECK(child.wait() == 0);
}

}  // namespace heap_tests
