# Helpers for torchtally's own programs and tests, which all use the compiled mode.

# What ./run build builds, and what only ./run interop or ./run bench needs.
add_custom_target(programs)
add_custom_target(interop_programs)
add_custom_target(benchmarks)

function(torchtally_optimize target level)
  if(torchtally_chooses_levels)
    target_compile_options(${target} PRIVATE ${level})
  endif()
endfunction()

# GCC uses a header precompiled at -O2 at a lower level only with the x86 flags that -O2 implies.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag("-munroll-only-small-loops -mvzeroupper" HAS_X86_TUNING_FLAGS)

# Gives a target the one precompiled header of LibTorch. That header holds none of the project's own, so an edit never
# rebuilds it. A lower level than -O2 may follow, for code that is slow to compile and spends its time in LibTorch.
function(torchtally_precompile_torch target)
  if(TORCHTALLY_SANITIZE)
    return()  # Only two files include LibTorch there.
  endif()
  target_precompile_headers(${target} REUSE_FROM torch_headers)
  target_compile_options(${target} PRIVATE -fPIC)  # As the compiled library has it, and so the header.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  set(level ${ARGN})
  if(level AND HAS_X86_TUNING_FLAGS AND torchtally_chooses_levels AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    target_compile_options(${target} PRIVATE ${level} -munroll-only-small-loops -mvzeroupper)
    # At -Og, GCC loses track of which alternative a std::variant holds.
    target_compile_options(${target} PRIVATE $<$<STREQUAL:${level},-Og>:-Wno-maybe-uninitialized>)
  else()
    torchtally_optimize(${target} -O2)
  endif()
endfunction()

# Links a target to torchtally with LibTorch. A level may follow, as above. Tests get -Og.
function(torchtally_use_torch target)
  target_link_libraries(${target} PRIVATE torchtally::compiled)
  if(target MATCHES "_tests$")
    torchtally_precompile_torch(${target} -Og)
  else()
    torchtally_precompile_torch(${target} ${ARGN})
  endif()
endfunction()

# At -O2, the two libraries would be more than half of the time to build the demo.
torchtally_optimize(torchtally_core_compiled -O1)
if(TORCHTALLY_WITH_TORCH)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/empty.cpp" CONTENT "")
  add_library(torch_headers OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/empty.cpp")
  target_link_libraries(torch_headers PRIVATE torchtally::torchtally)
  target_compile_options(torch_headers PRIVATE -fPIC)
  torchtally_optimize(torch_headers -O2)
  target_precompile_headers(torch_headers PRIVATE <torch/torch.h> <fmt/format.h> <nlohmann/json.hpp>)
  torchtally_precompile_torch(torchtally_compiled -O1)
endif()
