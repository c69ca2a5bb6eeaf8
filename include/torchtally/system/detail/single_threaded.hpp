#pragma once

#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail {

/// While it lives, OpenMP runs this thread's parallel regions on this thread alone. Other threads keep their teams,
/// which at::set_num_threads cannot promise. It does nothing in a process without OpenMP.
class SingleThreaded {
 public:
  SingleThreaded() {
    const OpenMp& omp = open_mp();
    if (omp.get != nullptr && omp.set != nullptr) before_ = omp.get();
    if (before_ > 1) omp.set(1);
  }
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded() {
    if (before_ > 1) open_mp().set(before_);
  }

 private:
  struct OpenMp {
    int (*get)();
    void (*set)(int);
  };

  /// Whichever runtime LibTorch brought. To link one ourselves could add a second.
  static const OpenMp& open_mp() {
    static const OpenMp found{platform::find_loaded<int()>("omp_get_max_threads"),
                              platform::find_loaded<void(int)>("omp_set_num_threads")};
    return found;
  }

  int before_ = 1;
};

}  // namespace torchtally::detail
