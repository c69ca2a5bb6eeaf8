# The readers and the stand-in drivers are Linux's.
if(NOT LINUX)
  return()
endif()

torchtally_add_tests(tracking_tests)

# A stand-in has the real library's soname. Once a test has loaded it by path, a search by that name finds it.
function(add_stand_in target source soname)
  add_library(${target} MODULE ${source})
  set_target_properties(${target} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand_ins")
  target_compile_features(${target} PRIVATE cxx_std_20)
  target_link_options(${target} PRIVATE "LINKER:-soname,${soname}")
  # As with the real driver, the library calls it with ints where the header has enums.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
  add_dependencies(tracking_tests ${target})
endfunction()

add_stand_in(cuda_stand_in driver_stand_in.cpp libcuda.so.1)
add_stand_in(hip_stand_in driver_stand_in.cpp libamdhip64.so.6)

find_path(NVML_INCLUDE_DIR nvml.h REQUIRED PATH_SUFFIXES targets/x86_64-linux/include targets/sbsa-linux/include)
add_stand_in(nvml_stand_in nvml_stand_in.cpp libnvidia-ml.so.1)
add_stand_in(old_nvml_stand_in nvml_stand_in.cpp libnvidia-ml.so.old)
target_compile_definitions(old_nvml_stand_in PRIVATE OLD_DRIVER)
foreach(target IN ITEMS nvml_stand_in old_nvml_stand_in)
  target_include_directories(${target} SYSTEM PRIVATE "${NVML_INCLUDE_DIR}")
  target_link_libraries(${target} PRIVATE torchtally::core_compiled)
endforeach()

# For tests/interop/test_system.py.
add_executable(known_load EXCLUDE_FROM_ALL known_load.cpp)
target_link_libraries(known_load PRIVATE torchtally::core_compiled)
add_dependencies(interop_programs known_load)
