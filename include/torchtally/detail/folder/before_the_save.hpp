#pragma once

#include <cstdint>
#include <string_view>

#include "torchtally/core/record.hpp"
#include "torchtally/core/resume_point.hpp"

namespace torchtally::detail {

/// Asked about a run's records in order, tells which came before the save.
class BeforeTheSave {
 public:
  BeforeTheSave(std::int64_t step, const ResumePoint& point) : step_(step), left_(point) {}

  bool operator()(std::string_view kind, std::int64_t step, double time) {
    if (step > step_ || kind == to_string(RecordKind::summary)) return false;
    if (step < step_) return true;
    if (time > left_.time) return false;
    if (kind == to_string(RecordKind::system)) return true;
    return (kind == to_string(RecordKind::eval) ? left_.eval_records : left_.train_records)-- > 0;
  }

 private:
  std::int64_t step_;
  ResumePoint left_;
};

}  // namespace torchtally::detail
