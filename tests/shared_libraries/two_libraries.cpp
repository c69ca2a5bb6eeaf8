// Usage: two_libraries FIRST.so SECOND.so "in turn"|"at once"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <string_view>

#include "training_library.hpp"

namespace {

void require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", claim);
  std::_Exit(1);
}

void* open_library(const char* path) {
  void* handle = ::dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) std::fprintf(stderr, "%s\n", ::dlerror());
  require(handle != nullptr, "the library loads");
  return handle;
}

TrainingLibrary exports_of(void* handle) {
  const void* exports = ::dlsym(handle, "training_library");
  require(exports != nullptr, "the library exports its functions");
  return *static_cast<const TrainingLibrary*>(exports);
}

bool counts_its_own_work(const TrainingLibrary& library, int rows) {
  return library.flops_per_step(rows) == 2 * (2 * rows * 4 * 4);
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 4, "there are three arguments");
  void* first_handle = open_library(argv[1]);
  void* second_handle = open_library(argv[2]);
  const TrainingLibrary first = exports_of(first_handle);
  const TrainingLibrary second = exports_of(second_handle);
  require(first.cpu_device() != second.cpu_device(), "each library has its own copy of torchtally");

  // A deferred call runs in get(), on this thread.
  const std::launch order = std::string_view{argv[3]} == "at once" ? std::launch::async : std::launch::deferred;
  std::future<bool> first_counts = std::async(order, counts_its_own_work, first, 3);
  std::future<bool> second_counts = std::async(order, counts_its_own_work, second, 5);
  require(first_counts.get(), "the first library counts");
  require(second_counts.get(), "the second library counts");

  second.count_each_product_as(7);
  require(first.flops_per_step(3) == 2 * 7, "a count that one library registers holds for the other");

  ::dlclose(first_handle);
  require(second.flops_per_step(5) == 2 * 7, "the second library counts after the first is closed");
  ::dlclose(second_handle);
}
