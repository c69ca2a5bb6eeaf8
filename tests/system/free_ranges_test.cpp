#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cstddef>

#include "torchtally/system/detail/free_ranges.hpp"

TEST_CASE("Freed neighbours serve a larger block, and the smallest range that fits is taken") {
  std::array<std::byte, 100> memory{};
  std::byte* const start = memory.data();
  torchtally::detail::FreeRanges ranges;
  ranges.add(memory);
  for (std::size_t place = 0; place < memory.size(); place += 20) CHECK(ranges.take(20) == start + place);
  CHECK(ranges.take(1) == nullptr);

  ranges.add({start, 20});
  ranges.add({start + 40, 20});
  CHECK(ranges.take(21) == nullptr);
  ranges.add({start + 20, 20});
  ranges.add({start + 80, 20});
  CHECK(ranges.take(10) == start + 80);
  CHECK_FALSE(ranges.remove({start, 20}));
  CHECK(ranges.take(60) == start);
  CHECK(ranges.remove({start + 90, 10}));
  CHECK(ranges.take(1) == nullptr);
}
