# finetune's command line, config and data. They need no LibTorch, so their tests also run under the sanitizers.

# An object library, because a linker drops from an archive the files that only register a component.
add_library(finetune_input OBJECT batches.cpp data_file.cpp dataset.cpp export_notes.cpp model_folder.cpp options.cpp
  queries.cpp replaced_files.cpp setup.cpp token_row.cpp)
target_include_directories(finetune_input PUBLIC ..)
target_link_libraries(finetune_input PUBLIC torchtally::core_compiled PRIVATE CLI11::CLI11)
set_target_properties(finetune_input PROPERTIES UNITY_BUILD ON)  # Most of a file's time goes to its headers.
if(torchtally_chooses_levels)
  set_source_files_properties(batches.cpp dataset.cpp token_row.cpp PROPERTIES COMPILE_OPTIONS -O2)
  set_source_files_properties(setup.cpp PROPERTIES COMPILE_OPTIONS -O1)  # For the report of a long run.
endif()
target_link_libraries(finetune_input PRIVATE
  $<TARGET_NAME_IF_EXISTS:torchtally::yaml> $<TARGET_NAME_IF_EXISTS:torchtally::curl>)
