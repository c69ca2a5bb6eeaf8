# A user's program that is built with -ffast-math. It needs a linker that can choose between two definitions.
if(NOT LINUX OR TORCHTALLY_SANITIZE OR TORCHTALLY_COVERAGE)
  return()
endif()

# The engine takes a minute to optimize, so it comes from the compiled library. The program's own bodies come first.
add_executable(fast_math fast_math.cpp)
target_link_libraries(fast_math PRIVATE torchtally::core_compiled)
target_link_options(fast_math PRIVATE LINKER:--allow-multiple-definition)
add_test(NAME "a program that is built with fast-math behaves as one without" COMMAND fast_math)

# Here the flag reaches all of the library, and fmt too, which is header-only as with LibTorch's wheels.
add_executable(fast_math_header_only EXCLUDE_FROM_ALL fast_math.cpp)
target_link_libraries(fast_math_header_only PRIVATE torchtally::core)
target_compile_definitions(fast_math_header_only PRIVATE FMT_HEADER_ONLY=1)

foreach(target IN ITEMS fast_math fast_math_header_only)
  target_include_directories(${target} PRIVATE ..)
  target_compile_options(${target} PRIVATE -O2 -ffast-math)
endforeach()
