find_package(Catch2 3 QUIET)
if(NOT TARGET Catch2::Catch2WithMain OR NOT TARGET CLI11::CLI11)
  message(FATAL_ERROR "torchtally's tests need Catch2 3 and CLI11 2. Install them, or set BUILD_TESTING to OFF.")
endif()
include(Catch)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/bin")

# clang-tidy looks for these above the file that it is given, and CMake writes that file for each suite.
if(NOT PROJECT_BINARY_DIR STREQUAL PROJECT_SOURCE_DIR)
  configure_file(../.clang-tidy ../.clang-tidy COPYONLY)
  configure_file(.clang-tidy .clang-tidy COPYONLY)
endif()

# Compile definitions would not match the precompiled header, so paths reach the tests through a header.
configure_file(support/paths.hpp.in generated/support/paths.hpp)
add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE . "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_link_libraries(test_support INTERFACE torchtally::core_compiled)

# Adds the files named, or else the calling folder's *_test.cpp files, to a program, which folders may share. Its files
# are compiled as one, as most of the time goes to the headers that they have in common.
function(torchtally_add_tests target)
  set(sources ${ARGN})
  if(NOT sources)
    file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  endif()
  if(TARGET ${target})
    target_sources(${target} PRIVATE ${sources})
    return()
  endif()
  add_executable(${target} ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${target} PRIVATE test_support Catch2::Catch2WithMain)
  # A test may ask for more memory than there is, which the address sanitizer would take for a fault.
  catch_discover_tests(${target} DISCOVERY_MODE PRE_TEST
    PROPERTIES TIMEOUT 300 ENVIRONMENT ASAN_OPTIONS=allocator_may_return_null=1)
endfunction()

# Each folder says for itself whether it needs LibTorch.
file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER suites EXCLUDE REGEX "/(consumers|cuda)/CMakeLists.txt$")  # Projects of their own.
if(TORCHTALLY_SANITIZE STREQUAL "thread")
  # The others start no thread that these do not.
  list(FILTER suites INCLUDE REGEX "/(callbacks|core|system|trackers)/CMakeLists.txt$")
elseif(TORCHTALLY_SANITIZE)
  # These show how the library is built and how fast it is.
  list(FILTER suites EXCLUDE REGEX "/(architecture|benchmarks|misuse|released)/CMakeLists.txt$")
endif()
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory("${folder}")
endforeach()
