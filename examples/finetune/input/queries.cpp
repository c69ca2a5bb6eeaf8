#include "input/queries.hpp"

#include <fmt/format.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "input/data_file.hpp"
#include "input/model_folder.hpp"
#include "input/options.hpp"
#include "input/setup.hpp"
#include "input/text.hpp"
#include "input/token_row.hpp"

namespace finetune {
namespace {

// A chat template writes the keys of a tool in their order, which so decides the tokens.
using json = nlohmann::ordered_json;

void print_line(const json& value) { fmt::print("{}\n", value.dump(-1, ' ', false, json::error_handler_t::replace)); }

template <class Number>
json or_null(const std::optional<Number>& number) {
  return number ? json(*number) : json{};
}

void print_settings(const Options& options) {
  make_setup(options, torchtally::ModelLoadTimer{});  // Refuses a wrong callback or tracker before the long work.
  check_output_folder(options);
  auto config = json::object();
  for (const std::string& key : options.config.keys()) config[key] = options.config.json(key);
  print_line(json{{"model_name", options.model_name},
                  {"model_folder", options.model_name_or_path.string()},
                  {"from_scratch", options.from_scratch},
                  {"seed", or_null(options.training.seed)},
                  {"train_file", options.train_file.string()},
                  {"validation_file", options.validation_file.string()},
                  {"block_size", or_null(options.block_size)},
                  {"text_as_bytes", options.text_as_bytes},
                  {"output_dir", options.training.output_dir.string()},
                  {"config", config}});
}

/// Rows of token ids are checked here, and may be of any length. The script checks all other rows.
void print_rows(const std::filesystem::path& file, std::int64_t vocab_size) {
  const DataForm form = form_of(file, /*may_hold_text_rows=*/true);
  if (form == DataForm::plain_text) {
    for_each_piece(file, [](const std::string& text) { print_line(json{{"text", text}}); });
    return;
  }
  const std::string name = printable(file.string());
  const DataLimits limits{.vocab_size = vocab_size, .positions = std::numeric_limits<std::int32_t>::max()};
  for_each_row(file, form, [&](const json& row, const std::string& place) {
    if (row.contains("input_ids") && !row["input_ids"].is_null()) {
      const TokenRow tokens = read_token_row(row, name + place, limits);
      print_line(json{{"place", place}, {"row", {{"input_ids", tokens.input_ids}, {"labels", tokens.labels}}}});
    } else {
      print_line(json{{"place", place}, {"row", row}});
    }
  });
}

}  // namespace

bool answer_query(int argc, const char* const* argv) {
  const std::string_view query = argc > 1 ? argv[1] : "";
  if (query == "settings") {
    if (const auto options = parse_command_line(argc - 1, argv + 1)) print_settings(*options);
  } else if (query == "rows" && argc == 4) {
    print_rows(argv[2], std::stoll(argv[3]));
  } else {
    return false;
  }
  if (std::fflush(stdout) != 0) throw torchtally::IoError{"[finetune] cannot write to the standard output"};
  return true;
}

}  // namespace finetune
