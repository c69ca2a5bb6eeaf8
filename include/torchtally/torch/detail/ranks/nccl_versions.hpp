#pragma once

#include <fmt/format.h>

#include <compare>
#include <optional>
#include <string>

#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

/// NCCL's structs change with its minor version, and not with a patch.
struct NcclVersion {
  int major = 0;
  int minor = 0;

  /// From NCCL_VERSION_CODE or ncclGetVersion().
  static NcclVersion of_code(int code) { return {code / 10000, code / 100 % 100}; }
  [[nodiscard]] std::string text() const { return fmt::format("{}.{}", major, minor); }
  auto operator<=>(const NcclVersion&) const = default;
};

/// The options of c10d's backend hold a struct of NCCL's, so a program and LibTorch must have read the same nccl.h.
/// NCCL itself takes the structs of its earlier versions.
inline void check_nccl_versions(NcclVersion header, NcclVersion of_libtorch, std::optional<NcclVersion> loaded) {
  if (header != of_libtorch) {
    fail("Job",
         "the program was compiled with the nccl.h of NCCL {}, but LibTorch with that of {}; put the folder of that "
         "nccl.h (a wheel's nvidia/nccl/include) first on the include path, or name it in TORCHTALLY_NCCL_HEADERS",
         header.text(), of_libtorch.text());
  }
  if (loaded && *loaded < header) {
    fail("Job", "the program was compiled for NCCL {}, but has loaded NCCL {}; check LD_LIBRARY_PATH and LD_PRELOAD",
         header.text(), loaded->text());
  }
}

}  // namespace torchtally::detail
