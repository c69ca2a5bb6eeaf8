#pragma once

namespace finetune {

/// What the script in prepare/ asks of this program, so that a config and a data file have one reader each:
///
///     finetune settings ARGUMENT...    checks a run's arguments and output folder, and prints them as JSON
///     finetune rows FILE VOCAB_SIZE    prints a line of JSON for each row of the file, or each piece of plain text
///
/// Returns false for any other command line.
bool answer_query(int argc, const char* const* argv);

}  // namespace finetune
