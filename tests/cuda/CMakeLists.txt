# A project of its own, for ./run compat cuda: torchtally and finetune against PyPI's CUDA wheel, on the stand-in of null/.
cmake_minimum_required(VERSION 3.25)
project(torchtally_on_null_cuda LANGUAGES CXX)
cmake_path(SET root NORMALIZE "${PROJECT_SOURCE_DIR}/../..")
cmake_path(GET root PARENT_PATH root)

include("${root}/cmake/flags.cmake")
set(torchtally_chooses_levels OFF)  # No kernel computes, so only the time to compile counts.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")  # For ccache.
  add_compile_options(-fclang-abi-compat=17)  # Later versions spell some templates of LibTorch 2.11 otherwise than GCC.
endif()

include(wheel.cmake)
foreach(component IN ITEMS YAML CURL MPI GLOO)
  set(TORCHTALLY_WITH_${component} OFF)
endforeach()
add_subdirectory("${root}" torchtally)
include("${root}/cmake/development.cmake")

find_package(CLI11 2 REQUIRED)
add_subdirectory("${root}/examples/finetune/input" finetune_input)
add_subdirectory("${root}/examples/finetune" finetune)
set_target_properties(finetune_input PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_subdirectory(null)

# clang-tidy looks for its settings above the file that it is given, and CMake writes that file for each program.
configure_file("${root}/.clang-tidy" .clang-tidy COPYONLY)
configure_file(../.clang-tidy CMakeFiles/cuda_tests.dir/.clang-tidy COPYONLY)
configure_file(null/.clang-tidy null/.clang-tidy COPYONLY)

block()
  set(PROJECT_SOURCE_DIR "${root}")
  configure_file(../support/paths.hpp.in generated/support/paths.hpp)
endblock()

enable_testing()
find_package(Catch2 3 REQUIRED)
include(Catch)
file(GLOB tests CONFIGURE_DEPENDS *_test.cpp)
add_executable(cuda_tests ${tests})
set_target_properties(cuda_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(cuda_tests PRIVATE .. "${PROJECT_BINARY_DIR}/generated")
# The stand-in comes first, so that its functions hide those of NVIDIA's libraries. So does the standard library, as
# the wheel exports a std::filesystem::remove_all that crashes. finetune has to do without that help.
target_link_options(cuda_tests PRIVATE -lstdc++)
target_link_libraries(cuda_tests PRIVATE null_cuda finetune_train finetune_input torchtally::nccl Catch2::Catch2WithMain)
torchtally_use_torch(cuda_tests)
add_dependencies(cuda_tests finetune)
catch_discover_tests(cuda_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 ENVIRONMENT OMP_NUM_THREADS=1)

# With gpu_check's parts, this also tests finetune: both kinds of model, LoRA, evaluation, a signal and a resume.
add_subdirectory(../gpu gpu)
add_test(NAME "gpu-check is rehearsed, and shows no value or speed"
  COMMAND "${CMAKE_COMMAND}" -E env "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:null_cuda>" LD_PRELOAD=libcuda.so.1 OMP_NUM_THREADS=1
    "${site_packages}/../../../bin/python" -B "${root}/tests/gpu/runner/main.py" --rehearse --time-factor 10
    --programs "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" --results "${PROJECT_BINARY_DIR}/rehearsal")
set_tests_properties("gpu-check is rehearsed, and shows no value or speed" PROPERTIES TIMEOUT 600 COST 100
  PASS_REGULAR_EXPRESSION "mean nothing.*Failed parts: none"
  FAIL_REGULAR_EXPRESSION "\n(measured|met|MISSED) | within |there is no GPU|no CUDA headers")
