// How a test sets conditions and reads counts, in its own process and in another.

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "machine.hpp"

namespace null_cuda {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Waits, for_stream, for_device, for_event, in_copy, in_free)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EventCalls, creations, records, queries, elapsed_times, stream_waits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Copy, from, to, bytes, stream)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Product, math, m, n, k, batch, aligned)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counts, launches, waits, events, copies, products, cudnn_plans, cudnn_launches,
                                   device_allocations, pinned_allocations, peak_device_bytes, contexts, collectives,
                                   communicator_aborts, capture_errors, stubs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Conditions, gpus, name, compute_capability, memory_bytes,
                                                kernel_seconds, flops_per_second, kernel_load_seconds, peers,
                                                nccl_version)

namespace {

Conditions conditions_from_environment() {
  const char* text = std::getenv("NULL_CUDA");
  return text == nullptr ? Conditions{} : nlohmann::json::parse(text).get<Conditions>();
}

[[gnu::destructor]] void leave_counts() {
  const char* file = std::getenv("NULL_CUDA_COUNTS");
  // A program that this process starts inherits the variable, and must not replace the file with nothing.
  if (file != nullptr && !counts().contexts.empty()) std::ofstream{file} << nlohmann::json(counts());
}

std::filesystem::path folder_of_this_library() {
  Dl_info library{};
  ::dladdr(reinterpret_cast<void*>(&leave_counts), &library);
  return std::filesystem::path{library.dli_fname}.parent_path();
}

}  // namespace

Lock::Lock() : lock_(lasting<std::recursive_mutex>()) {}

Machine& machine() {
  static Machine& machine = *new Machine{.conditions = conditions_from_environment(), .counts = {}};
  return machine;
}

Counts counts() {
  const Lock lock;
  return machine().counts;
}

void reset() {
  const Lock lock;
  Counts fresh;
  fresh.contexts = machine().counts.contexts;
  fresh.peak_device_bytes = device_bytes_in_use();
  machine().counts = fresh;
}

Conditions conditions() {
  const Lock lock;
  return machine().conditions;
}

void set(const Conditions& conditions) {
  const Lock lock;
  machine().conditions = conditions;
}

std::vector<std::string> variables_for(const Conditions& conditions, const std::filesystem::path& counts_file) {
  // LD_PRELOAD cannot hold a path with a space.
  return {"LD_LIBRARY_PATH=" + folder_of_this_library().string(), "LD_PRELOAD=libcuda.so.1",
          "NULL_CUDA=" + nlohmann::json(conditions).dump(), "NULL_CUDA_COUNTS=" + counts_file.string()};
}

Counts read_counts(const std::filesystem::path& counts_file) {
  return nlohmann::json::parse(std::ifstream{counts_file}).get<Counts>();
}

}  // namespace null_cuda

/// Each generated stub calls this.
extern "C" int null_cuda_stub(const char* name) {
  const null_cuda::Lock lock;
  ++null_cuda::machine().counts.stubs[name];
  return 0;
}
