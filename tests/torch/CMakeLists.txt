if(NOT TORCHTALLY_WITH_TORCH)
  return()
endif()
if(TORCHTALLY_SANITIZE)
  # Where a thread of ours, or of autograd, shares memory with the training thread.
  torchtally_add_tests(torch_tests counting_test.cpp parallel_test.cpp prefetch_test.cpp resume_test.cpp)
  torchtally_use_torch(torch_tests)
  target_sources(torch_tests PRIVATE openmp_leak.cpp)
  set_source_files_properties(openmp_leak.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
  return()
endif()

torchtally_add_tests(torch_tests)
torchtally_use_torch(torch_tests)
target_sources(torch_tests PRIVATE without_torch.cpp)
set_source_files_properties(without_torch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

# LibTorch's headers change with NDEBUG, which the other tests leave off unless the build type sets it.
add_executable(counting_with_ndebug counting_with_ndebug.cpp)
target_link_libraries(counting_with_ndebug PRIVATE torchtally::torchtally)
target_compile_definitions(counting_with_ndebug PRIVATE NDEBUG)
add_test(NAME "operators are counted with NDEBUG" COMMAND counting_with_ndebug)
