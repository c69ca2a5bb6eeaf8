torchtally_add_tests(run_tests)
if(TARGET torchtally_command)
  add_dependencies(run_tests torchtally_command)
endif()

# For tests/interop/test_report.py.
add_executable(eventful_run EXCLUDE_FROM_ALL eventful_run.cpp)
target_link_libraries(eventful_run PRIVATE torchtally::core_compiled)
add_dependencies(interop_programs eventful_run)

# For tests/interop/test_media.py.
add_executable(pictured_run EXCLUDE_FROM_ALL pictured_run.cpp)
target_link_libraries(pictured_run PRIVATE test_support)
add_dependencies(interop_programs pictured_run)
