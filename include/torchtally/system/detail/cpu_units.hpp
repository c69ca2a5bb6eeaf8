#pragma once

// The arithmetic units of an x86-64 CPU.

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace torchtally::detail {

/// Each is true if the CPU has the instructions, and the operating system keeps their registers.
struct CpuUnits {
  bool avx = false;
  bool fma = false;
  bool avx512 = false;
  bool avx_vnni = false;
  bool avx512_vnni = false;
  bool avx512_bf16 = false;
  bool avx512_fp16 = false;
  bool amx_int8 = false;
  bool amx_bf16 = false;
  bool amx_fp16 = false;
};

/// LibTorch reaches the units for half precisions only through oneDNN.
inline CpuUnits without_half_precisions(CpuUnits units) {
  units.avx512_bf16 = false;
  units.avx512_fp16 = false;
  units.amx_bf16 = false;
  units.amx_fp16 = false;
  return units;
}

/// Less the units for half precisions that a value of ONEDNN_MAX_CPU_ISA switches off. Like oneDNN, this ignores a
/// value that it does not know. The other units stay, as libraries that do not heed the variable use them too.
inline CpuUnits within_onednn_limit(CpuUnits units, std::string limit) {
  for (char& letter : limit) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, std::string_view{limit}) != names.end();
  };
  if (is_one_of({"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI"})) {
    return without_half_precisions(units);
  }
  if (is_one_of({"AVX512_CORE_BF16"})) units.avx512_fp16 = false;
  if (is_one_of({"AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX10_1_512"})) units.amx_bf16 = false;
  if (!units.amx_bf16 || is_one_of({"AVX512_CORE_AMX", "AVX10_1_512_AMX"})) units.amx_fp16 = false;
  return units;
}

#if defined(__x86_64__) && defined(__GNUC__)

struct CpuidAnswer {
  std::uint32_t eax = 0;
  std::uint32_t ebx = 0;
  std::uint32_t ecx = 0;
  std::uint32_t edx = 0;
};

/// Asked directly, as older compilers' __builtin_cpu_supports knows none of the newer units.
inline CpuidAnswer ask_cpuid(std::uint32_t leaf, std::uint32_t subleaf = 0) {
  CpuidAnswer answer;
  asm volatile("cpuid"
               : "=a"(answer.eax), "=b"(answer.ebx), "=c"(answer.ecx), "=d"(answer.edx)
               : "a"(leaf), "c"(subleaf));
  return answer;
}

/// Absent on another architecture.
inline std::optional<CpuUnits> read_cpu_units() {
  const auto has = [](std::uint32_t bits, unsigned bit) { return ((bits >> bit) & 1U) != 0; };
  const CpuidAnswer basic = ask_cpuid(1);
  const CpuidAnswer extended = ask_cpuid(0).eax >= 7 ? ask_cpuid(7) : CpuidAnswer{};
  const CpuidAnswer newest = extended.eax >= 1 ? ask_cpuid(7, 1) : CpuidAnswer{};
  std::uint32_t kept_registers = 0;
  if (has(basic.ecx, 27)) asm volatile("xgetbv" : "=a"(kept_registers) : "c"(0) : "edx");
  const auto keeps = [&](std::uint32_t mask) { return (kept_registers & mask) == mask; };

  const bool avx = keeps(0x6) && has(basic.ecx, 28);
  const bool avx512 = keeps(0xe6) && has(extended.ebx, 16);
  const bool amx = keeps(0x60000);
  return CpuUnits{.avx = avx,
                  .fma = avx && has(basic.ecx, 12),
                  .avx512 = avx512,
                  .avx_vnni = avx && has(newest.eax, 4),
                  .avx512_vnni = avx512 && has(extended.ecx, 11),
                  .avx512_bf16 = avx512 && has(newest.eax, 5),
                  .avx512_fp16 = avx512 && has(extended.edx, 23),
                  .amx_int8 = amx && has(extended.edx, 25),
                  .amx_bf16 = amx && has(extended.edx, 22),
                  .amx_fp16 = amx && has(newest.eax, 21)};
}

inline bool is_amd_with_avx512() {
  constexpr std::uint32_t start_of_authentic_amd = 0x68747541;
  return ask_cpuid(0).ebx == start_of_authentic_amd && read_cpu_units().value_or(CpuUnits{}).avx512;
}

#else

inline bool is_amd_with_avx512() { return false; }
inline std::optional<CpuUnits> read_cpu_units() { return std::nullopt; }

#endif

}  // namespace torchtally::detail
