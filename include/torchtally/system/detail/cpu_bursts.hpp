#pragma once

// What one core can compute, from bursts of independent multiply-adds. A burst is so short that some run undisturbed on
// the busiest machine. It is written in assembly, so that no compiler flag changes it.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/core/environment.hpp"
#include "torchtally/system/detail/cpu_units.hpp"

namespace torchtally::detail {

/// Some 5 microseconds of arithmetic on one unit.
struct Burst {
  Precision precision = Precision::fp32;
  double flops = 0;
  std::function<void()> run{};
};

#if defined(__x86_64__) && defined(__GNUC__)

inline constexpr std::int64_t burst_rounds = 2048;

// A round has an instruction on each of the 16 registers, which hides its latency. The registers hold zeros, which are
// never denormal and raise no flag. `{a|b}` is a in AT&T's syntax, and b in Intel's.
#define TORCHTALLY_BURST(before, round, after)                                                                     \
  [] {                                                                                                             \
    std::int64_t rounds = burst_rounds;                                                                            \
    asm volatile(before "\n.p2align 6\n.Lburst%=:\n" round "dec %0\njnz .Lburst%=\n" after                         \
                 : "+r"(rounds)                                                                                    \
                 :                                                                                                 \
                 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                                          \
  }
#define TORCHTALLY_ON_EACH(numbers, instruction) ".irp n," numbers "\n" instruction "\n.endr\n"
#define TORCHTALLY_ON_ALL(instruction) TORCHTALLY_ON_EACH("0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", instruction)
#define TORCHTALLY_IN_TURN(first, second) \
  TORCHTALLY_ON_EACH("0,1,2,3,4,5,6,7", first) TORCHTALLY_ON_EACH("8,9,10,11,12,13,14,15", second)
#define TORCHTALLY_TWO(kind) " {%%|}" kind "\\n, {%%|}" kind "\\n"
#define TORCHTALLY_THREE(kind) TORCHTALLY_TWO(kind) ", {%%|}" kind "\\n"
#define TORCHTALLY_AVX_BURST(round) TORCHTALLY_BURST("vzeroall", round, "vzeroupper")

/// The widest unit for fp32, and those for bf16 and int8 that the CPU has.
inline std::vector<Burst> bursts_for(const CpuUnits& units) {
  std::vector<Burst> bursts;
  const auto add = [&](Precision precision, double flops_an_instruction, void (*run)()) {
    bursts.push_back({precision, flops_an_instruction * 16 * burst_rounds, run});
  };
  if (units.avx512) {
    add(Precision::fp32, 32, TORCHTALLY_AVX_BURST(TORCHTALLY_ON_ALL("vfmadd231ps" TORCHTALLY_THREE("zmm"))));
  } else if (units.fma) {
    add(Precision::fp32, 16, TORCHTALLY_AVX_BURST(TORCHTALLY_ON_ALL("vfmadd231ps" TORCHTALLY_THREE("ymm"))));
  } else if (units.avx) {
    add(Precision::fp32, 8,
        TORCHTALLY_AVX_BURST(TORCHTALLY_IN_TURN("vmulps" TORCHTALLY_THREE("ymm"), "vaddps" TORCHTALLY_THREE("ymm"))));
  } else {
    add(Precision::fp32, 4,
        TORCHTALLY_BURST(TORCHTALLY_ON_ALL("xorps" TORCHTALLY_TWO("xmm")),
                         TORCHTALLY_IN_TURN("mulps" TORCHTALLY_TWO("xmm"), "addps" TORCHTALLY_TWO("xmm")), ""));
  }
  if (units.avx512_bf16) {
    add(Precision::bf16, 64, TORCHTALLY_AVX_BURST(TORCHTALLY_ON_ALL("vdpbf16ps" TORCHTALLY_THREE("zmm"))));
  }
  if (units.avx512_vnni) {
    add(Precision::int8, 128, TORCHTALLY_AVX_BURST(TORCHTALLY_ON_ALL("vpdpbusd" TORCHTALLY_THREE("zmm"))));
  }
  return bursts;
}

#undef TORCHTALLY_AVX_BURST
#undef TORCHTALLY_THREE
#undef TORCHTALLY_TWO
#undef TORCHTALLY_IN_TURN
#undef TORCHTALLY_ON_ALL
#undef TORCHTALLY_ON_EACH
#undef TORCHTALLY_BURST

#else

inline std::vector<Burst> bursts_for(const CpuUnits& /*units*/) { return {}; }

#endif

/// The best FLOP/s of each burst, in 20 ms for all; 0 for a precision without one. Absent if the clock is too coarse.
inline std::optional<FlopsByPrecision> best_rates(const std::vector<Burst>& bursts, const Clock& clock) {
  constexpr int fewest_turns = 10;  // Even if others took the core for all of the time.
  const double deadline = clock() + 0.02;
  FlopsByPrecision best{};
  for (int turn = 0; turn < fewest_turns || clock() < deadline; ++turn) {
    for (const Burst& burst : bursts) {
      const double start = clock();
      burst.run();
      const double seconds = clock() - start;
      if (seconds <= 0) return std::nullopt;
      double& rate = best.at(static_cast<std::size_t>(burst.precision));
      rate = std::max(rate, burst.flops / seconds);
    }
  }
  return best;
}

}  // namespace torchtally::detail
