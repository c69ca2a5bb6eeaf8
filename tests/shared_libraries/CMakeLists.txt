# Two shared libraries in one process, each with a copy of torchtally that the other cannot see.
if(NOT TORCHTALLY_WITH_TORCH OR TORCHTALLY_SANITIZE)
  return()
endif()

add_library(training_library OBJECT training_library.cpp)
target_link_libraries(training_library PRIVATE torchtally::compiled)
set_target_properties(training_library PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

foreach(library IN ITEMS first_training_library second_training_library)
  add_library(${library} MODULE)
  target_link_libraries(${library} PRIVATE training_library torchtally::compiled)
  target_link_options(${library} PRIVATE LINKER:--exclude-libs,ALL)  # Hides the compiled library's symbols too.
endforeach()

find_package(Threads REQUIRED)
add_executable(two_libraries two_libraries.cpp)
target_compile_features(two_libraries PRIVATE cxx_std_20)
target_link_libraries(two_libraries PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(two_libraries first_training_library second_training_library)

foreach(order IN ITEMS "in turn" "at once")
  set(name "two shared libraries count operators, starting ${order}")
  add_test(NAME "${name}"
    COMMAND two_libraries $<TARGET_FILE:first_training_library> $<TARGET_FILE:second_training_library> "${order}")
  set_tests_properties("${name}" PROPERTIES TIMEOUT 300)
endforeach()
