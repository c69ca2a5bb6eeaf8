torchtally_add_tests(tracking_tests)
if(TARGET torchtally::curl)
  target_link_libraries(tracking_tests PRIVATE CURL::libcurl)
else()
  message(STATUS "torchtally: without libcurl, the tests of the MLflow and Aim trackers are skipped")
  set_source_files_properties(mlflow_refusals_test.cpp servers_test.cpp
    TARGET_DIRECTORY tracking_tests PROPERTIES HEADER_FILE_ONLY ON)
endif()
