# The C++ sides of the comparisons with Python. Only ./run interop builds them.
if(TARGET torchtally::curl)
  add_executable(tracked_run EXCLUDE_FROM_ALL tracked_run.cpp)
  target_link_libraries(tracked_run PRIVATE torchtally::core_compiled CURL::libcurl)
  add_dependencies(interop_programs tracked_run)
endif()

if(NOT TORCHTALLY_WITH_TORCH OR TORCHTALLY_SANITIZE)
  return()
endif()

add_executable(safetensors_peer EXCLUDE_FROM_ALL safetensors_peer.cpp)
torchtally_use_torch(safetensors_peer -Og)
add_dependencies(interop_programs safetensors_peer)

add_executable(train_script EXCLUDE_FROM_ALL train_script.cpp)
torchtally_use_torch(train_script -Og)
add_dependencies(interop_programs train_script)

add_executable(exported_peer EXCLUDE_FROM_ALL exported_peer.cpp)
torchtally_use_torch(exported_peer -Og)
add_dependencies(interop_programs exported_peer)

add_executable(everyday_peer EXCLUDE_FROM_ALL everyday_peer.cpp)
torchtally_use_torch(everyday_peer -Og)
add_dependencies(interop_programs everyday_peer)
