#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "torchtally/core/train_output.hpp"

namespace torchtally {

/// Whether to fill TrainOutput::log_history.
enum class WithHistory : std::uint8_t {
  no,   ///< Leaves the history empty. This is much quicker, as the history is most of a long run's file.
  yes,  ///< Reads the history.
};

/// Reads back the train_output.json that a run wrote in its output folder.
///
///     const tt::TrainOutput output = tt::read_train_output("out/train_output.json");
///
/// The file must be UTF-8, and may have up to 2 GiB. Throws an InputError if the file is missing or damaged, and an
/// IoError if it cannot be read. The paths of checkpoints follow a folder that was moved, and are absent if they are
/// gone.
TrainOutput read_train_output(const std::filesystem::path& path, WithHistory history = WithHistory::yes);

/// Reads a TrainOutput from JSON text. Only `global_step` and `train_runtime` are required, and any other field that
/// is missing keeps its default. Comments, trailing commas, NaN and Infinity are accepted. Any fault is an InputError,
/// whose message calls the text `source`.
TrainOutput parse_train_output(std::string_view text, const std::string& source = "train_output.json",
                               WithHistory history = WithHistory::yes);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/read_train_output.ipp"
#endif
