# A program of its own, as the fake accelerator must be there before LibTorch starts its backward threads.
if(NOT TORCHTALLY_WITH_TORCH OR TORCHTALLY_SANITIZE)
  return()
endif()
torchtally_add_tests(accelerator_tests)
torchtally_use_torch(accelerator_tests)
