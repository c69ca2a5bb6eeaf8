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

add_executable(count_flops EXCLUDE_FROM_ALL count_flops.cpp)
torchtally_use_torch(count_flops -Og)
add_dependencies(interop_programs count_flops)
