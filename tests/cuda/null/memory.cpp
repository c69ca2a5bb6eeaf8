// Device memory and pinned memory are pages of the host, which take room only once something writes to them.

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "machine.hpp"

namespace null_cuda {
namespace {

/// Larger copies and fills move no bytes, so that a large model takes little real memory.
constexpr std::size_t most_bytes_moved = std::size_t{16} << 20U;
constexpr double bus_bytes_per_second = 25e9;

struct Block {
  std::size_t bytes = 0;
  Memory kind = Memory::pageable;
  int gpu = 0;
};

struct Heap {
  std::map<const char*, Block> blocks;
  std::int64_t device_bytes = 0;
};

Block block_at(const void* pointer) {
  const Lock lock;
  const auto* address = static_cast<const char*>(pointer);
  const auto& blocks = lasting<Heap>().blocks;
  const auto next = blocks.upper_bound(address);
  if (next == blocks.begin()) return {};
  const auto& [start, block] = *std::prev(next);
  return address < start + block.bytes ? block : Block{};
}

cudaError_t allocate(void** pointer, std::size_t bytes, Memory kind) {
  open_context();
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) return failure(cudaErrorMemoryAllocation);
  const Lock lock;
  lasting<Heap>().blocks[static_cast<char*>(pages)] = {bytes, kind, current_gpu()};
  if (kind == Memory::device) lasting<Heap>().device_bytes += static_cast<std::int64_t>(bytes);
  *pointer = pages;
  return cudaSuccess;
}

cudaError_t release(void* pointer) {
  open_context();
  if (pointer == nullptr) return cudaSuccess;
  count_wait(&Waits::in_free);
  if (const cudaError_t error = wait_for_device(); error != cudaSuccess) return error;
  const Lock lock;
  const auto block = lasting<Heap>().blocks.extract(static_cast<char*>(pointer));
  if (block.empty()) return failure(cudaErrorInvalidValue);
  if (block.mapped().kind == Memory::device)
    lasting<Heap>().device_bytes -= static_cast<std::int64_t>(block.mapped().bytes);
  ::munmap(pointer, block.mapped().bytes);
  return cudaSuccess;
}

cudaError_t copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream, bool blocks) {
  const Copy call{block_at(from).kind, block_at(to).kind, static_cast<std::int64_t>(bytes), number_of(stream)};
  {
    const Lock lock;
    machine().counts.copies.push_back(call);
  }
  if (bytes <= most_bytes_moved) std::memmove(to, from, bytes);
  const double on_the_bus = call.from == call.to ? 0 : static_cast<double>(bytes) / bus_bytes_per_second;
  queue(stream, conditions().kernel_seconds + on_the_bus);
  if (!blocks && call.to != Memory::pageable) return cudaSuccess;
  count_wait(&Waits::in_copy);
  return wait_for(stream);
}

}  // namespace

std::int64_t device_bytes_in_use() {
  const Lock lock;
  return lasting<Heap>().device_bytes;
}

extern "C" {

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  const Lock lock;
  const std::int64_t needed = device_bytes_in_use() + static_cast<std::int64_t>(bytes);
  if (needed > machine().conditions.memory_bytes) return failure(cudaErrorMemoryAllocation);
  Counts& counts = machine().counts;
  ++counts.device_allocations;
  counts.peak_device_bytes = std::max(counts.peak_device_bytes, needed);
  return allocate(pointer, bytes, Memory::device);
}

cudaError_t cudaHostAlloc(void** pointer, std::size_t bytes, unsigned) {
  const Lock lock;
  ++machine().counts.pinned_allocations;
  return allocate(pointer, bytes, Memory::pinned);
}

cudaError_t cudaFree(void* pointer) { return release(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer); }

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  open_context();
  const std::int64_t bytes = conditions().memory_bytes;
  *free = static_cast<std::size_t>(std::max<std::int64_t>(bytes - device_bytes_in_use(), 0));
  *total = static_cast<std::size_t>(bytes);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Block block = block_at(pointer);
  *attributes = {};
  if (block.kind == Memory::pageable) return cudaSuccess;
  attributes->type = block.kind == Memory::device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
  attributes->device = block.gpu;
  attributes->devicePointer = const_cast<void*>(pointer);
  attributes->hostPointer = block.kind == Memory::pinned ? attributes->devicePointer : nullptr;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind) {
  return copy(to, from, bytes, nullptr, /*blocks=*/true);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return copy(to, from, bytes, stream, /*blocks=*/false);
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  if (bytes <= most_bytes_moved) std::memset(to, value, bytes);
  queue(stream, conditions().kernel_seconds);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace null_cuda
