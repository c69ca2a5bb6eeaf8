# Builds and runs each released program in compiled mode, and the one that uses every name of 0.1.0 header-only too.

function(add_released_test target)
  add_test(NAME "a released program runs: ${target}" COMMAND ${target} ${ARGN})
  set_tests_properties("a released program runs: ${target}" PROPERTIES TIMEOUT 300)
endfunction()

if(TARGET torchtally::curl AND TARGET torchtally::yaml AND TARGET torchtally::mpi)
  add_executable(released_optional_names 0.1.0/optional_names.cpp)
  target_link_libraries(released_optional_names PRIVATE
    torchtally::core_compiled torchtally::curl torchtally::yaml torchtally::mpi)
  set_target_properties(released_optional_names PROPERTIES UNITY_BUILD ON)
  add_released_test(released_optional_names)
  add_test(NAME "a released program runs under mpirun"
    COMMAND mpirun --allow-run-as-root --oversubscribe -n 2 "$<TARGET_FILE:released_optional_names>" mpi)
else()
  add_test(NAME "a released program with the optional components" COMMAND "${CMAKE_COMMAND}" -E echo "one was not found")
  set_tests_properties("a released program with the optional components" PROPERTIES SKIP_REGULAR_EXPRESSION "not found")
endif()

if(TARGET torchtally::curl)
  add_executable(released_0_2_optional_names 0.2.0/optional_names.cpp)
  target_link_libraries(released_0_2_optional_names PRIVATE torchtally::core_compiled torchtally::curl)
  set_target_properties(released_0_2_optional_names PROPERTIES UNITY_BUILD ON)
  add_released_test(released_0_2_optional_names)
endif()

if(TORCHTALLY_INSTALL)
  add_test(NAME "find_package of each release finds this version" COMMAND "${CMAKE_COMMAND}"
    "-DVERSION=${PROJECT_VERSION}" "-DVERSION_FILE=${PROJECT_BINARY_DIR}/torchtallyConfigVersion.cmake"
    "-DRECIPE=${PROJECT_SOURCE_DIR}/cmake/conda/recipe.yaml" "-DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/package"
    -P "${CMAKE_CURRENT_SOURCE_DIR}/version.cmake")
endif()

if(NOT TORCHTALLY_WITH_TORCH)
  return()
endif()

foreach(program IN ITEMS quickstart own_loop image_classifier gan every_name header_paths)
  add_executable(released_${program} 0.1.0/${program}.cpp)
  torchtally_use_torch(released_${program} -Og)
endforeach()
add_executable(released_every_name_header_only 0.1.0/every_name.cpp)
target_link_libraries(released_every_name_header_only PRIVATE torchtally::torchtally)

foreach(program IN ITEMS quickstart own_loop every_name header_paths every_name_header_only)
  add_released_test(released_${program})
endforeach()

add_executable(released_0_2_new_names 0.2.0/new_names.cpp)
torchtally_use_torch(released_0_2_new_names -Og)
add_released_test(released_0_2_new_names "${CMAKE_CURRENT_SOURCE_DIR}/0.2.0/model.pt2")

# These two take an output folder, which must not hold an earlier run.
set(runs "${CMAKE_CURRENT_BINARY_DIR}/runs")
add_test(NAME "the released programs' folders are cleared" COMMAND "${CMAKE_COMMAND}" -E rm -rf "${runs}")
set_tests_properties("the released programs' folders are cleared" PROPERTIES FIXTURES_SETUP released_runs)
foreach(program IN ITEMS image_classifier gan)
  add_released_test(released_${program} "${runs}/${program}")
  set_tests_properties("a released program runs: released_${program}" PROPERTIES FIXTURES_REQUIRED released_runs)
endforeach()
