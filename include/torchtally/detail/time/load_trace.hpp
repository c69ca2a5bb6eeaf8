#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace torchtally::detail {

struct TensorLoad {
  std::int64_t bytes = 0;
  double seconds = 0;
};

/// While it lives, collects what the library's own loader reads on this thread, tensor by tensor.
class LoadTrace {
 public:
  LoadTrace() : outer_(std::exchange(innermost(), this)) {}
  LoadTrace(const LoadTrace&) = delete;
  LoadTrace& operator=(const LoadTrace&) = delete;
  ~LoadTrace() { innermost() = outer_; }

  static void note(const TensorLoad& load) {
    for (LoadTrace* trace = innermost(); trace != nullptr; trace = trace->outer_) trace->loads_.push_back(load);
  }

  [[nodiscard]] const std::vector<TensorLoad>& loads() const { return loads_; }

 private:
  static LoadTrace*& innermost() {
    thread_local LoadTrace* trace = nullptr;
    return trace;
  }

  LoadTrace* outer_;
  std::vector<TensorLoad> loads_;
};

}  // namespace torchtally::detail
