if(NOT TORCHTALLY_WITH_TORCH)
  return()
endif()
add_library(package_stand_in MODULE package_stand_in.cpp)
set_target_properties(package_stand_in PROPERTIES
  PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand_ins")

if(TORCHTALLY_SANITIZE)
  # Where a thread of ours, or of autograd, shares memory with the training thread.
  torchtally_add_tests(torch_tests
    counting_test.cpp missed_flops_test.cpp parallel_test.cpp prefetch_test.cpp resume_test.cpp)
  torchtally_use_torch(torch_tests)
  add_dependencies(torch_tests package_stand_in)
  target_sources(torch_tests PRIVATE openmp_leak.cpp)
  set_source_files_properties(openmp_leak.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
  return()
endif()

torchtally_add_tests(torch_tests)
target_link_libraries(torch_tests PRIVATE finetune_gpt2)
torchtally_use_torch(torch_tests)
add_dependencies(torch_tests package_stand_in)
target_sources(torch_tests PRIVATE without_torch.cpp)
set_source_files_properties(without_torch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

# LibTorch's headers change with NDEBUG, which the other tests leave off unless the build type sets it.
add_executable(counting_with_ndebug counting_with_ndebug.cpp)
target_link_libraries(counting_with_ndebug PRIVATE torchtally::torchtally)
target_compile_definitions(counting_with_ndebug PRIVATE NDEBUG)
add_test(NAME "operators are counted and recorded with NDEBUG" COMMAND counting_with_ndebug)
