#pragma once

#include "torchtally/core/arguments.hpp"

namespace torchtally {

/// Throws the InputError that Run::begin() would throw if output_dir is a file, or holds another run. Call it to fail
/// before a model is loaded. It changes nothing.
void check_output_dir(const TrainingArguments& args);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/output_folder.ipp"
#endif
