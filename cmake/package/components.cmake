# The optional components. Linking one compiles a small file into your program, which makes its feature known.

option(TORCHTALLY_WITH_YAML "Provide torchtally::yaml if yaml-cpp is found" ON)
option(TORCHTALLY_WITH_CURL "Provide torchtally::curl if libcurl is found" ON)
option(TORCHTALLY_WITH_MPI "Provide torchtally::mpi if MPI is found" ON)
option(TORCHTALLY_WITH_GLOO "Provide torchtally::gloo if Gloo's headers are found" ON)
option(TORCHTALLY_WITH_NCCL "Provide torchtally::nccl if LibTorch has NCCL and its header is found" ON)

if(TORCHTALLY_WITH_YAML)
  if(NOT TARGET yaml-cpp::yaml-cpp AND NOT TARGET yaml-cpp)
    find_package(yaml-cpp 0.7 QUIET)
  endif()
  if(TARGET yaml-cpp::yaml-cpp)
    torchtally_add_library(yaml SOURCE link_yaml.cpp LINK torchtally::core yaml-cpp::yaml-cpp)
  elseif(TARGET yaml-cpp)  # Before 0.8.
    torchtally_add_library(yaml SOURCE link_yaml.cpp LINK torchtally::core yaml-cpp)
  else()
    torchtally_lacks(yaml "yaml-cpp 0.7 or later")
  endif()
endif()

if(TORCHTALLY_WITH_CURL)
  if(NOT TARGET CURL::libcurl)
    find_package(CURL 7.66 QUIET)
  endif()
  if(TARGET CURL::libcurl)
    torchtally_add_library(curl SOURCE link_curl.cpp LINK torchtally::core CURL::libcurl)
  else()
    torchtally_lacks(curl "libcurl 7.66 or later")
  endif()
endif()

if(TORCHTALLY_WITH_MPI)
  if(NOT TARGET MPI::MPI_CXX)
    find_package(MPI 3 QUIET COMPONENTS CXX)
  endif()
  if(TARGET MPI::MPI_CXX)
    torchtally_add_library(mpi SOURCE link_mpi.cpp LINK torchtally::core MPI::MPI_CXX)
  else()
    torchtally_lacks(mpi "MPI 3, such as Open MPI")
  endif()
endif()

if(NOT TARGET torchtally::torchtally)
  return()
endif()

set(torchtally_definitions "")
foreach(torchtally_part IN ITEMS torch torch_cpu torch_cuda)
  if(TARGET ${torchtally_part})
    get_target_property(torchtally_found ${torchtally_part} INTERFACE_COMPILE_DEFINITIONS)
    list(APPEND torchtally_definitions ${torchtally_found})
  endif()
endforeach()

if(TORCHTALLY_WITH_GLOO)
  find_path(TORCHTALLY_GLOO_HEADERS gloo/rendezvous/store.h HINTS "${TORCH_INSTALL_PREFIX}/include")
  if(TORCHTALLY_GLOO_HEADERS AND "USE_C10D_GLOO" IN_LIST torchtally_definitions)
    # Through a link, as all of /usr/include would break a compiler that has a sysroot of its own.
    file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/torchtally_gloo")
    file(CREATE_LINK "${TORCHTALLY_GLOO_HEADERS}/gloo" "${CMAKE_CURRENT_BINARY_DIR}/torchtally_gloo/gloo" SYMBOLIC)
    torchtally_add_library(gloo SOURCE link_gloo.cpp LINK torchtally::torchtally
      SYSTEM_INCLUDE "${CMAKE_CURRENT_BINARY_DIR}/torchtally_gloo")
  else()
    torchtally_lacks(gloo "a LibTorch with Gloo, and Gloo's headers (libgloo-dev)")
  endif()
endif()

if(TORCHTALLY_WITH_NCCL)
  # It must be the nccl.h that LibTorch was built with, which a wheel has in the package beside it.
  find_path(TORCHTALLY_NCCL_HEADERS nccl.h NO_DEFAULT_PATH
    PATHS "${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include" "${TORCH_INSTALL_PREFIX}/include")
  find_path(TORCHTALLY_NCCL_HEADERS nccl.h)
  if(TORCHTALLY_NCCL_HEADERS AND "USE_C10D_NCCL" IN_LIST torchtally_definitions)
    # The toolkit's folder may have another nccl.h, and comes before any later system folder. So the header
    # is also linked into an ordinary folder, which the compiler searches first.
    file(MAKE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/torchtally_nccl")
    file(CREATE_LINK "${TORCHTALLY_NCCL_HEADERS}/nccl.h" "${CMAKE_CURRENT_BINARY_DIR}/torchtally_nccl/nccl.h" SYMBOLIC)
    torchtally_add_library(nccl SOURCE link_nccl.cpp LINK torchtally::torchtally
      FIRST_INCLUDE "${CMAKE_CURRENT_BINARY_DIR}/torchtally_nccl" SYSTEM_INCLUDE "${TORCHTALLY_NCCL_HEADERS}")
  else()
    torchtally_lacks(nccl "a CUDA build of LibTorch, the CUDA toolkit and nccl.h")
  endif()
endif()
