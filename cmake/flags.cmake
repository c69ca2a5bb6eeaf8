# How torchtally's own build compiles everything. A project that depends on torchtally gets none of this.

set(TORCHTALLY_SANITIZE "" CACHE STRING "Sanitizers for the project's own programs, such as address,undefined")
option(TORCHTALLY_COVERAGE "Count which lines of include/ are run, with GCC" OFF)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE_PROGRAM}")
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wnon-virtual-dtor)
# Half a GB more for each job spares GCC most garbage collection, a twelfth of its time. clang-tidy, whose build has no
# precompiled header, refuses the flag.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
  add_compile_options(--param=ggc-min-heapsize=2097152)
endif()
if(TORCHTALLY_SANITIZE)
  add_compile_options(-fsanitize=${TORCHTALLY_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${TORCHTALLY_SANITIZE})
  set(CMAKE_UNITY_BUILD ON)  # Or each file instruments the same inline functions again.
endif()
if(TORCHTALLY_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic -fprofile-filter-files=include/torchtally/)
  add_link_options(--coverage)
endif()

# With no build type, each target is optimized only as far as its use repays the time to compile it.
set(torchtally_chooses_levels OFF)
if(NOT CMAKE_BUILD_TYPE AND NOT TORCHTALLY_SANITIZE AND NOT TORCHTALLY_COVERAGE)
  set(torchtally_chooses_levels ON)
endif()
