#pragma once

#include "torchtally/config/config.hpp"
#include "torchtally/core/arguments.hpp"

namespace torchtally {

/// Reads the fields of TrainingArguments from the keys of the same names. A field that the config does not give keeps
/// its value in `args`. Hugging Face's spellings work too: `max_steps: -1`, `max_grad_norm: null`,
/// `evaluation_strategy` and `constant_with_warmup`. Throws an InputError that names the file if the result is not
/// valid.
[[nodiscard]] TrainingArguments read_arguments(const Config& config, TrainingArguments args = {});

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/arguments.ipp"
#endif
