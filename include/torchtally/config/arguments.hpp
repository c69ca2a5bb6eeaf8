#pragma once

#include "torchtally/config/config.hpp"
#include "torchtally/core/arguments.hpp"

namespace torchtally {

/// Reads the fields of TrainingArguments from the keys of the same names. A field that the config does not give keeps
/// its value in `args`. Hugging Face's spellings work too, such as `max_steps: -1`, `evaluation_strategy`, or
/// `eval_steps: 0.1` for a tenth of the run. Throws one InputError with the file and every key that is wrong.
[[nodiscard]] TrainingArguments read_arguments(const Config& config, TrainingArguments args = {});

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/config/arguments.ipp"
#endif
