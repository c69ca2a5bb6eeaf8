# The model alone, which needs only LibTorch and torchtally.
add_library(finetune_gpt2 STATIC gpt2.cpp gpt2_config.cpp)
target_include_directories(finetune_gpt2 PUBLIC .)
torchtally_use_torch(finetune_gpt2 -O3)  # GCC vectorizes GELU's loops only from this level.
if(torchtally_chooses_levels)
  set_source_files_properties(gpt2_config.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)  # It runs once.
endif()

add_library(finetune_train STATIC exported_model.cpp gpt2_model.cpp train.cpp)
target_link_libraries(finetune_train PUBLIC finetune_gpt2 finetune_input)
torchtally_use_torch(finetune_train -O1)
set_target_properties(finetune_train PROPERTIES UNITY_BUILD ON)  # Most of a file's time goes to its headers.

# Apart from MPI, whose flags do not match the precompiled header.
add_library(finetune_backends OBJECT "${PROJECT_BINARY_DIR}/empty.cpp")
set_source_files_properties("${PROJECT_BINARY_DIR}/empty.cpp" PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
torchtally_use_torch(finetune_backends -Og)
target_link_libraries(finetune_backends PRIVATE
  $<TARGET_NAME_IF_EXISTS:torchtally::gloo> $<TARGET_NAME_IF_EXISTS:torchtally::nccl>)

add_executable(finetune main.cpp)
target_link_libraries(finetune PRIVATE finetune_train finetune_input finetune_backends
  $<TARGET_NAME_IF_EXISTS:torchtally::mpi>)
add_dependencies(programs finetune)
