# The wheel as the target torch, with its CUDA and NCCL parts, on a machine that may have no CUDA toolkit.

set(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit ON)
include("${root}/cmake/package/libtorch.cmake")
cmake_path(GET TORCH_INSTALL_PREFIX PARENT_PATH site_packages)

# NVIDIA's wheels lack two parts of the toolkit's headers, which environment.yml brings.
find_path(CUDA_CRT_HEADERS crt/host_defines.h PATH_SUFFIXES targets/x86_64-linux/include NO_CMAKE_SYSTEM_PATH REQUIRED)
set(cuda_headers "${site_packages}/nvidia/cu13/include" "${CUDA_CRT_HEADERS}" "${CUDA_CRT_HEADERS}/cccl")

# A toolkit may have an nccl.h of its own, of another version.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/toolkit/nccl.h" CONTENT "#error This is the toolkit's nccl.h, not the wheel's.\n")
list(APPEND CMAKE_INCLUDE_PATH "${PROJECT_BINARY_DIR}/toolkit")

target_include_directories(torch INTERFACE ${cuda_headers} "${PROJECT_BINARY_DIR}/toolkit")
target_compile_definitions(torch INTERFACE USE_C10D_NCCL)
target_link_libraries(torch INTERFACE
  "${TORCH_INSTALL_PREFIX}/lib/libtorch_cuda.so" "${TORCH_INSTALL_PREFIX}/lib/libc10_cuda.so"
  "${site_packages}/nvidia/cu13/lib/libcudart.so.13")
