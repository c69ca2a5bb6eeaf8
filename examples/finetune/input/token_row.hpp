#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "input/dataset.hpp"

namespace finetune {

/// A Row that owns its values.
struct TokenRow {
  std::vector<std::int32_t> input_ids{};
  std::vector<std::int32_t> labels{};
};

/// Checks a row of `input_ids`, with optional `labels` and `attention_mask`. `place` opens its InputError.
TokenRow read_token_row(const nlohmann::ordered_json& row, std::string place, const DataLimits& limits);

}  // namespace finetune
