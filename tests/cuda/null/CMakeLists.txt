# The null CUDA. It has the driver's name, as LibTorch and torchtally load the driver by that name.
include(stubs.cmake)
set(callers libtorch_cpu.so libtorch_cuda.so libc10_cuda.so libcaffe2_nvrtc.so)
list(TRANSFORM callers PREPEND "${TORCH_INSTALL_PREFIX}/lib/")
write_stubs("${CMAKE_CURRENT_BINARY_DIR}/stubs.cpp" ${callers})

add_library(null_cuda SHARED capture.cpp control.cpp cublas.cpp cudnn.cpp cudnn_recurrent.cpp driver.cpp events.cpp memory.cpp nccl.cpp
  runtime.cpp streams.cpp "${CMAKE_CURRENT_BINARY_DIR}/stubs.cpp")
set_source_files_properties("${CMAKE_CURRENT_BINARY_DIR}/stubs.cpp" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(null_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(null_cuda PRIVATE cxx_std_20)
target_include_directories(null_cuda SYSTEM PRIVATE
  ${cuda_headers} "${site_packages}/nvidia/cudnn/include" "${site_packages}/nvidia/nccl/include")
find_package(nlohmann_json REQUIRED)
target_link_libraries(null_cuda PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
