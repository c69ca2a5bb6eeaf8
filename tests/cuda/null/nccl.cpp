// NCCL with no other process: the other ranks hold what this one holds, until they are lost.

#include <nccl.h>

#include <cstring>
#include <span>

#include "machine.hpp"

struct ncclComm {
  int ranks = 1;
};

namespace null_cuda {
namespace {

/// Larger collectives carry gradients, which mean nothing here.
constexpr std::size_t most_numbers_summed = 1U << 16U;

std::size_t bytes_of(ncclDataType_t type) {
  if (type == ncclInt64 || type == ncclUint64 || type == ncclFloat64) return 8;
  if (type == ncclInt32 || type == ncclUint32 || type == ncclFloat32) return 4;
  return type == ncclFloat16 || type == ncclBfloat16 ? 2 : 1;
}

template <class Number>
void scale(void* numbers, std::size_t count, int factor) {
  for (Number& number : std::span{static_cast<Number*>(numbers), count}) number *= static_cast<Number>(factor);
}

ncclResult_t collective(cudaStream_t stream) {
  const Lock lock;
  ++machine().counts.collectives;
  if (machine().conditions.peers == Peers::present) {
    queue(stream, machine().conditions.kernel_seconds);
  } else {
    block(stream);
  }
  return ncclSuccess;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int* version) {
  const int chosen = conditions().nccl_version;
  *version = chosen == 0 ? NCCL_VERSION_CODE : chosen;
  return ncclSuccess;
}

const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* communicator, int ranks, ncclUniqueId, int, ncclConfig_t*) {
  open_context();
  *communicator = new ncclComm{ranks};
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) {
  *error = conditions().peers == Peers::disconnected ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t) {
  const Lock lock;
  ++machine().counts.communicator_aborts;
  release_blocked_streams();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* own, void* all, std::size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t communicator, cudaStream_t stream) {
  if (count > most_numbers_summed) return collective(stream);
  std::memmove(all, own, count * bytes_of(type));
  const int factor = operation == ncclSum && conditions().peers == Peers::present ? communicator->ranks : 1;
  if (type == ncclFloat64) scale<double>(all, count, factor);
  if (type == ncclFloat32) scale<float>(all, count, factor);
  if (type == ncclInt64) scale<std::int64_t>(all, count, factor);
  return collective(stream);
}

ncclResult_t ncclAllGather(const void* own, void* all, std::size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  const std::size_t bytes = count * bytes_of(type);
  const auto ranks = static_cast<std::size_t>(communicator->ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    std::memmove(static_cast<char*>(all) + rank * bytes, own, bytes);
  }
  return collective(stream);
}

ncclResult_t ncclBcast(void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t stream) {
  return collective(stream);
}

ncclResult_t ncclBroadcast(const void*, void*, std::size_t, ncclDataType_t, int, ncclComm_t, cudaStream_t stream) {
  return collective(stream);
}

}  // extern "C"
}  // namespace null_cuda
