#pragma once

#include <cstddef>
#include <string>

#include "torchtally/core/error.hpp"

namespace torchtally::detail {

/// Thrown by flush() where all of the batch arrived but so many records.
class PartlyRefused : public IoError {
 public:
  PartlyRefused(const std::string& message, std::size_t records) : IoError(message), records_(records) {}

  [[nodiscard]] std::size_t records() const { return records_; }

 private:
  std::size_t records_;
};

}  // namespace torchtally::detail
