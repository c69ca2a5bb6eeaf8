#include <catch2/catch_test_macros.hpp>

#include <string>
#include <vector>

#include "input/dataset.hpp"
#include "input/model_folder.hpp"
#include "input/options.hpp"
#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/paths.hpp"
#include "support/refusal.hpp"

namespace {

namespace fs = std::filesystem;
using support::check_refused;
using Rows = std::vector<std::vector<int>>;

fs::path reference() { return support::source_dir() / "tests/data/finetune"; }

finetune::Options parse(const std::vector<std::string>& words) {
  std::vector<const char*> argv{"finetune"};
  for (const std::string& word : words) argv.push_back(word.c_str());
  return finetune::parse_command_line(static_cast<int>(argv.size()), argv.data()).value_or(finetune::Options{});
}

finetune::Options reference_with(const std::string& assignment) {
  return parse({"--config", reference() / "config.json", "--output-dir", "out", "--set", assignment});
}

/// Each row's tokens, then its labels.
Rows rows_of(std::string_view content, const std::string& name = "a.jsonl",
             const finetune::DataLimits& limits = {.vocab_size = 200, .positions = 4}) {
  const support::TempDir folder;
  support::write_file(folder / name, content);
  const finetune::Dataset dataset = finetune::read_dataset(folder / name, limits);
  Rows rows;
  for (std::size_t i = 0; i < dataset.size(); ++i) {
    for (const auto part : {dataset[i].input_ids, dataset[i].labels}) rows.emplace_back(part.begin(), part.end());
  }
  return rows;
}

}  // namespace

TEST_CASE("finetune reads its config, with Hugging Face's defaults for the rest") {
  const support::TempDir folder;
  support::write_file(folder / "c.json", R"({"model_name_or_path": "m", "train_file": "t", "output_dir": "o"})");
  const auto plain = parse({"--config", folder / "c.json"});
  CHECK(plain.model_name_or_path == folder / "m");
  CHECK(plain.training.output_dir == folder / "o");
  CHECK(plain.training.num_train_epochs == 3);
  CHECK(plain.training.max_grad_norm == 1);
  CHECK(plain.training.lr_scheduler_type == torchtally::SchedulerType::linear);
  CHECK(plain.training.seed == 42U);
  CHECK(plain.learning_rate == 5e-5);
  CHECK(plain.shuffle);

  const auto options = parse({"--config", reference() / "config.json", "--set", "validation_file=v.jsonl", "--set",
                              "adam_beta2=0.95", "device=CPU", "--set", "metadata.tags=[1, 2]", "--output-dir", "out"});
  CHECK(options.train_file == reference() / "train.jsonl");
  CHECK(options.validation_file == "v.jsonl");
  CHECK(options.training.output_dir == "out");
  CHECK(options.training.gradient_accumulation_steps == 3);
  CHECK(options.per_device_train_batch_size == 4);
  CHECK(options.weight_decay == 0.1);
  CHECK(options.adam_beta2 == 0.95);
  CHECK(options.device == "cpu");
  CHECK(options.config.json("metadata").dump() == R"({"tags":[1,2]})");
  CHECK_FALSE(options.shuffle);
}

TEST_CASE("finetune refuses impossible options by file and key") {
  for (const std::string assignment :
       {"learning_rate=-1", "learning_rate=inf", "weight_decay=-0.1", "adam_beta1=1", "adam_beta2=-0.5",
        "adam_epsilon=-1", "per_device_train_batch_size=0", "per_device_eval_batch_size=0", "block_size=1",
        "max_steps=0", "seed=-1", "shuffle=maybe", "train_file=", "model_name_or_path=null"}) {
    check_refused([&] { reference_with(assignment); }, {"config.json", assignment.substr(0, assignment.find('='))});
  }
  check_refused([] { reference_with("eval_steps=2"); }, {"config.json", "validation_file"});
  check_refused([] { reference_with("lerning_rate=1"); }, {"lerning_rate", "\"learning_rate\""});
  check_refused([] { parse({"--config", reference() / "config.json"}); }, {"--output-dir"});
  check_refused([] { parse({}); }, {"--config"});
}

TEST_CASE("Rows are the same however they were saved") {
  const std::string clean = "{\"input_ids\":[1,2,3],\"labels\":[-100,2,3]}\n{\"input_ids\":[18]}\n";
  const Rows expected{{1, 2, 3}, {-100, 2, 3}, {18}, {18}};
  CHECK(rows_of(clean) == expected);
  CHECK(rows_of("// A note\n# Another\n" + clean) == expected);
  CHECK(rows_of(support::as_powershell_writes(clean)) == expected);
  CHECK(rows_of(clean, "a.jsonl.txt") == expected);
  CHECK(rows_of("\xEF\xBB\xBF\n{\"id\":NaN,\"input_ids\":[1.0,\"2\",3],\"labels\":[-1e2,2,3]}\r\n \r\n"
                "{\"input_ids\":[18],\"labels\":null}") == expected);
  CHECK(rows_of("[\n {\"input_ids\": [1,2,3], \"labels\": [-100,2,3]},\n {\"input_ids\": [18]}\n]", "a.json") ==
        expected);
}

TEST_CASE("An attention mask takes padding off both ends") {
  CHECK(rows_of(R"({"input_ids":[0,5,6,7,200,200],"labels":[0,-100,6,7,0,0],"attention_mask":[0,1,1,true,0,0]})") ==
        Rows{{5, 6, 7}, {-100, 6, 7}});
  check_refused([] { rows_of(R"({"input_ids":[1,2,3],"attention_mask":[1,0,1]})"); }, {"attention_mask[1]", "ends"});
  check_refused([] { rows_of(R"({"input_ids":[1,2],"attention_mask":[1,2]})"); }, {"0 or 1, got 2"});
  check_refused([] { rows_of(R"({"input_ids":[1,2],"attention_mask":[0,0]})"); }, {"none but padding"});
}

TEST_CASE("A bad row is refused with its file, its line, what was expected and what came") {
  const auto second_row = [](const std::string& row) { return [row] { rows_of("{\"input_ids\":[1]}\n\n" + row); }; };
  check_refused(second_row(R"({"input_ids":[1,200]})"), {"a.jsonl:3", "input_ids[1]", "0 to 199", "got 200"});
  check_refused(second_row(R"({"input_ids":[-100]})"), {"a.jsonl:3", "got -100"});
  check_refused(second_row(R"({"input_ids":[1.5]})"), {"a.jsonl:3", "got 1.5"});
  check_refused(second_row(R"({"input_ids":["1x"]})"), {"got \"1x\""});
  check_refused(second_row(R"({"input_ids":[NaN]})"), {"got \"NaN\""});
  check_refused(second_row(R"({"input_ids":[4294967297]})"), {"got 4294967297"});
  check_refused(second_row(R"({"input_ids":[1],"labels":[-1]})"), {"labels[0]", "-100 or", "got -1"});
  check_refused(second_row(R"({"input_ids":[1,2,3,4,5]})"), {"a.jsonl:3", "at most 4", "got 5"});
  check_refused(second_row(R"({"input_ids":[1,2],"labels":[1]})"), {"labels", "expected 2", "got 1"});
  check_refused(second_row(R"({"input_ids":[]})"), {"a.jsonl:3", "at least 1 token"});
  check_refused(second_row(R"({"input_ids":"1 2"})"), {"a list", "\"1 2\""});
  check_refused(second_row(R"({"text":"hello"})"), {"a.jsonl:3", "input_ids", "hello"});
  check_refused(second_row("[1,2]"), {"a.jsonl:3", "an object"});
  check_refused(second_row(R"({"input_ids":[1,)"), {"a.jsonl:3:", "not valid JSON"});
  check_refused([] { rows_of(R"([{"input_ids":[1]},{"input_ids":[999]}])"); }, {"a.jsonl: row 2", "got 999"});
  for (const auto* name : {"a.jsonl", "a.txt"}) {
    for (const auto* content : {"", "\xEF\xBB\xBF \r\n\r\n"}) {
      check_refused([&] { rows_of(content, name); }, {name, "empty"});
    }
  }
}

TEST_CASE("Plain text is cut into rows of its bytes") {
  const Rows expected{{'a', 'b', '\n', 'c'}, {'a', 'b', '\n', 'c'}, {'d', '\n'}, {'d', '\n'}};
  CHECK(rows_of("ab\ncd\n", "a.txt") == expected);
  CHECK(rows_of(support::as_powershell_writes("ab\ncd"), "a.md") == expected);
  CHECK(rows_of("ab\ncd\n\n  \n", "a.txt") == expected);
  CHECK(rows_of("a" + std::string(199'998, ' ') + "b", "a.txt").size() == 100'000);
  CHECK(rows_of("é", "a.txt") == Rows{{0xC3, 0xA9, '\n'}, {0xC3, 0xA9, '\n'}});
  CHECK(rows_of("abcd\n", "a.txt").size() == 2);
  CHECK(rows_of("abcde\n", "a.txt", {.vocab_size = 200, .positions = 4, .block_size = 2}).size() == 6);
  check_refused([] { rows_of("a\n€", "a.txt"); }, {"a.txt:2", "below 200", "got 226"});
  check_refused([] { rows_of("abc", "a.txt", {.vocab_size = 200, .positions = 4, .block_size = 5}); }, {"block_size"});
  check_refused([] { rows_of("text\nhello\n", "a.csv"); }, {"a.csv", "a table"});
}

TEST_CASE("The flags --model and --data stand in for a config") {
  const auto options = parse({"--model", "m", "--data", "007", "--output-dir", "o", "--set", "max_steps=3"});
  CHECK(options.model_name_or_path == "m");
  CHECK(options.train_file == "007");
  CHECK(options.training.max_steps == 3);
  CHECK(parse({"--config", reference() / "config.json", "--data", "d", "--output-dir", "o"}).train_file == "d");
  check_refused([] { parse({"--model", "m", "--output-dir", "o"}); }, {"--data"});
}

TEST_CASE("Text for a model that is not byte-level is refused with the command that tokenizes it") {
  const support::TempDir model;
  const auto limits = [&](std::int64_t vocab_size, const std::string& setting = "max_steps=3") {
    const auto options = parse({"--model", model / "", "--data", "it's.txt", "--output-dir", "o", "--set", setting});
    return finetune::data_limits(options, vocab_size, 8);
  };
  const Rows bytes{{'a', '\n'}, {'a', '\n'}};
  CHECK(rows_of("a", "a.txt", limits(260)) == bytes);
  CHECK(rows_of("a", "a.txt", limits(50'257, "from_scratch=true")) == bytes);
  CHECK(rows_of("a", "a.txt", limits(50'257, "text_as_bytes=true")) == bytes);
  check_refused([&] { rows_of("a", "a.txt", limits(50'257)); }, {"a.txt", "tokenizer's files", "./run finetune"});

  support::write_file(model / "tokenizer.json", "{}");
  CHECK(rows_of("a", "a.txt", limits(50'257, "from_scratch=true")) == bytes);
  const char* const arguments = R"(--data 'it'\''s.txt' --output-dir o --set max_steps=3)";
  check_refused([&] { rows_of("a", "a.txt", limits(256)); }, {"plain text", "./run finetune --model", arguments});
  for (const char* row : {R"({"text":"a"})", R"({"prompt":"a","completion":"b"})", R"({"messages":[]})"}) {
    check_refused([&] { rows_of(row, "a.jsonl", limits(256)); }, {"a.jsonl:1", "./run finetune --model", arguments});
  }
  CHECK(rows_of(R"({"input_ids":[1,2]})", "a.jsonl", limits(256)) == Rows{{1, 2}, {1, 2}});
  CHECK(limits(256, "trackers.mlflow.token=secret").how_to_tokenize.find("secret") == std::string::npos);
}
