// cuDNN's backend, which builds a plan for each new shape of attention or convolution. It offers one engine for any
// graph.

#include <cudnn.h>

#include "machine.hpp"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace null_cuda {
namespace {

struct Descriptor {
  cudnnBackendDescriptorType_t type;
};

cudnnStatus_t needs_no_memory(std::size_t* bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

bool is_an_empty_list(cudnnBackendAttributeName_t name) {
  return name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES ||
         name == CUDNN_ATTR_ENGINECFG_INTERMEDIATE_INFO;
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  open_context();
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const Lock lock;
  if (static_cast<Descriptor*>(descriptor)->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    ++machine().counts.cudnn_plans;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, std::int64_t room, std::int64_t* count,
                                       void* values) {
  const bool is_number = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_INT32;
  const bool is_descriptor = type == CUDNN_TYPE_BACKEND_DESCRIPTOR && !is_an_empty_list(name);
  if (count != nullptr) *count = is_number || is_descriptor ? 1 : 0;
  if (values == nullptr || room < 1) return CUDNN_STATUS_SUCCESS;
  const bool counts_engines = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
  if (type == CUDNN_TYPE_INT64) *static_cast<std::int64_t*>(values) = counts_engines ? 1 : 0;
  if (type == CUDNN_TYPE_INT32) *static_cast<std::int32_t*>(values) = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t, cudnnBackendDescriptor_t) {
  launch("cuDNN", handle->stream);
  const Lock lock;
  ++machine().counts.cudnn_launches;
  return CUDNN_STATUS_SUCCESS;
}

// Batch norm has calls of its own. Their stubs would leave these sizes unset.
cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnActivationDescriptor_t, std::size_t* bytes) {
  return needs_no_memory(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                cudnnBatchNormOps_t, cudnnTensorDescriptor_t,
                                                                cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
                                                                cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
                                                                cudnnTensorDescriptor_t, cudnnActivationDescriptor_t,
                                                                std::size_t* bytes) {
  return needs_no_memory(bytes);
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t, cudnnActivationDescriptor_t,
                                                                   cudnnTensorDescriptor_t, std::size_t* bytes) {
  return needs_no_memory(bytes);
}

}  // extern "C"
}  // namespace null_cuda
