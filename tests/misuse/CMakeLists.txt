# Each file compiles as it is. With MISUSE defined it must not, and must give every diagnostic that it expects.
function(torchtally_add_misuse name)
  foreach(target ${name}_used_well ${name}_misused)
    add_library(${target} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
    target_link_libraries(${target} PRIVATE torchtally::core_compiled)
    if(ARGN STREQUAL "TORCH")
      torchtally_use_torch(${target} -Og)
    endif()
  endforeach()
  set_target_properties(${name}_used_well PROPERTIES EXCLUDE_FROM_ALL FALSE)
  set_target_properties(${name}_misused PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  target_compile_definitions(${name}_misused PRIVATE MISUSE)
  add_test(NAME "misuse of ${name} does not compile"
    COMMAND "${CMAKE_COMMAND}" "-DBUILD=${PROJECT_BINARY_DIR}" -DTARGET=${name}_misused
      "-DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${name}.cpp" -P "${CMAKE_CURRENT_SOURCE_DIR}/expect_errors.cmake")
  set_tests_properties("misuse of ${name} does not compile" PROPERTIES RESOURCE_LOCK build_folder)
endfunction()

torchtally_add_misuse(hooks)
if(TORCHTALLY_WITH_TORCH)
  torchtally_add_misuse(trainer TORCH)
endif()
