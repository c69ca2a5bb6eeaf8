#include <fmt/ranges.h>

#include "finetune/reference.hpp"
#include "gpt2_config.hpp"
#include "support/refusal.hpp"

#include "torchtally/detail/folder/contents.hpp"

namespace reference {

TEST_CASE_METHOD(Finetune, "finetune logs what Hugging Face's Trainer logs") {
  REQUIRE(run() == 0);
  check_logs_as_hugging_face();
  const json output = read_json(out / "train_output.json");
  CHECK(output.at("metrics").at("model_load_bytes") == 118'272);
  CHECK(output.at("model_load_time") > 0);
  for (const char* key : {"predicted_load_time", "model_load_read_time", "cpu_memory_peak_gib"}) {
    CHECK(output.at("metrics").at(key) > 0);
  }
  CHECK_THAT(support::read_file(dir / "stdout"), ContainsSubstring("train_runtime"));
  CHECK_THAT(support::read_file(dir / "stderr"), ContainsSubstring("step 20/20"));
  CHECK(fs::exists(out / "report.html"));
  CHECK_FALSE(output.at("profile").at("operators").empty());
}

TEST_CASE_METHOD(Finetune, "finetune fires the hooks in Hugging Face's order") {
  Strings events;
  std::int64_t slots = 0;
  const auto note = [&](const char* hook) { return [&events, hook](tt::Context&) { events.emplace_back(hook); }; };
  tt::RunSetup extras;
  extras.on_train_begin(note("on_train_begin"));
  extras.on_epoch_begin(note("on_epoch_begin"));
  extras.on_step_begin(note("on_step_begin"));
  extras.on_substep_end(note("on_substep_end"));
  extras.on_pre_optimizer_step(note("on_pre_optimizer_step"));
  extras.on_optimizer_step(note("on_optimizer_step"));
  extras.on_step_end(note("on_step_end"));
  extras.on_log(note("on_log"));
  extras.on_evaluate(note("on_evaluate"));
  extras.on_save(note("on_save"));
  extras.on_epoch_end(note("on_epoch_end"));
  extras.on_train_end(note("on_train_end"));
  extras.on_step_end([&](tt::Context& ctx) { slots += ctx.state.counts.tokens_with_padding.value(); });
  train({}, extras);
  const json expected = read_json(dir / "expected.json");
  CHECK(fmt::format("{}", fmt::join(events, " ")) == expected["events"].get<std::string>());
  CHECK(slots == expected["tokens_with_padding"].get<std::int64_t>());
}

TEST_CASE_METHOD(Finetune, "finetune repeats itself for a seed, and evaluates without dropout") {
  const auto losses = [&](const char* seed, const char* rate) {
    const auto output = train({seed, rate, "max_steps=2", "shuffle=true", "overwrite_output_dir=true", "eval_steps=2",
                               "validation_file=" + (dir / "train.jsonl").string()});
    const auto evaluation = std::ranges::find(output.log_history, tt::RecordKind::eval, &tt::Record::kind);
    REQUIRE(evaluation != output.log_history.end());
    return std::pair{output.training_loss.value(), evaluation->logs.number("eval_loss").value()};
  };
  const auto plain = losses("seed=1", "learning_rate=0");
  CHECK(losses("seed=2", "learning_rate=0").first != plain.first);
  for (const char* key : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) {
    change_model_config({{key, 0.5}});
    const auto dropped = losses("seed=1", "learning_rate=0");
    CHECK(dropped.first != plain.first);
    CHECK(dropped.second == plain.second);
    CHECK(losses("seed=1", "learning_rate=0.1") == losses("seed=1", "learning_rate=0.1"));
  }
}

TEST_CASE_METHOD(Finetune, "finetune with lora saves a plain model, of which only the attention's input has changed") {
  const Strings evaluate{"validation_file=" + (dir / "train.jsonl").string(), "eval_strategy=epoch",
                         "num_train_epochs=1"};
  const auto eval_loss = [&](Strings settings) {
    settings.insert(settings.end(), evaluate.begin(), evaluate.end());
    const auto history = train(settings).log_history;
    const auto evaluation = std::ranges::find(history, tt::RecordKind::eval, &tt::Record::kind);
    REQUIRE(evaluation != history.end());
    return evaluation->logs.number("eval_loss").value();
  };
  const double adapted = eval_loss({"lora.rank=4", "lora.alpha=16", "learning_rate=0.05"});
  const auto before = weights_in(dir / "model");
  const auto after = weights_in(out / "model");
  REQUIRE(after.size() == before.size());
  for (const auto& [name, bytes] : before) {
    CAPTURE(name);
    CHECK((after.at(name) != bytes) == name.ends_with("c_attn.weight"));
  }
  const fs::path merged = std::exchange(out, dir / "second") / "model";
  CHECK_THAT(eval_loss({"learning_rate=0", "model_name_or_path=" + merged.string()}), WithinRel(adapted, 1e-6));
}

TEST_CASE_METHOD(Finetune, "finetune applies the config's sections") {
  json settings = read_json(config);
  settings["callbacks"] = {
      {"mfu", {{"flops_per_token", 1000}, {"peak_flops", 1e12}}}, {"trace", {{"steps", 2}}}, {"report", false}};
  settings["rules"] = {{{"when", "loss > 1"}, {"patience", 3}, {"then", "stop"}}};
  settings["trackers"] = {{"csv", json::object()}, {"tensorboard", json::object()}};
  settings["monitor"] = {{"train_loss_name", "cross_entropy"}};
  support::write_file(config, settings.dump());
  support::check_refused([&] { train({"trackers.tensorbord=true"}); }, {"trackers.tensorbord", "unknown key"});
  const tt::TrainOutput output = train({});
  CHECK(output.global_step == 3);
  CHECK_THAT(output.stop_reason, ContainsSubstring("loss > 1"));
  CHECK(output.metrics.number("peak_flops") == 1e12);
  CHECK_THAT(support::read_lines(out / "metrics.csv").at(0), ContainsSubstring("cross_entropy"));
  CHECK_FALSE(fs::is_empty(out / "tensorboard"));
  CHECK(fs::exists(out / "trace.json"));
  CHECK_FALSE(fs::exists(out / "report.html"));
  CHECK(fs::exists(out / "model/model.safetensors"));
}

TEST_CASE_METHOD(Finetune, "sync gives a tracker what the run's monitor gave it live") {
  REQUIRE(run({"max_steps=3", "trackers.csv={}", "monitor.train_loss_name=mine"}) == 0);
  const std::string line = fmt::format("{} sync {} --csv {}", for_shell(support::build_dir() / "bin/torchtally"),
                                       for_shell(out), for_shell(dir / "later.csv"));
  REQUIRE(std::system(line.c_str()) == 0);  // NOLINT(bugprone-command-processor)
  CHECK_THAT(support::read_file(dir / "later.csv"), ContainsSubstring("mine") && !ContainsSubstring("grad_norm"));
  CHECK(support::read_file(dir / "later.csv") == support::read_file(out / "metrics.csv"));
}

TEST_CASE_METHOD(Finetune, "The demo learns, and can be run twice") {
  config = support::source_dir() / "examples/finetune/demo/config.json";
  const auto history = train({"max_steps=6", "warmup_steps=0", "logging_steps=1", "block_size=32"}).log_history;
  CHECK(history.at(5).logs.number("loss").value() < history.at(0).logs.number("loss").value() - 1);
  CHECK(train({"max_steps=1"}).global_step == 1);
}

TEST_CASE_METHOD(Finetune, "finetune refuses impossible arguments") {
  check_refused({"gradient_accumulation_steps=0"}, {"gradient_accumulation_steps", "at least 1, got 0"});
  check_refused({"learning_rat=1"}, {"learning_rat", "\"learning_rate\""});
  check_refused({"device=cuda:99"}, {"device", "cuda:99"});
  check_refused({"model_name_or_path=gpt2-xl"}, {"model_name_or_path", "gpt2-xl", "not there"});
  support::check_refused([&] { train({"lora.rank=0"}); }, {"lora.rank", "at least 1, got 0"});
  support::check_refused([&] { train({"lora.rank=33"}); }, {"lora.rank", "at most 32"});
  support::check_refused([&] { train({"device=meta"}); }, {"device", "meta"});
}

TEST_CASE_METHOD(Finetune, "finetune refuses bad rows") {
  support::write_file(dir / "train.jsonl", "\n");
  check_refused({}, {"train.jsonl", "empty"});
  support::write_file(dir / "train.jsonl", "{\"input_ids\":[1,2]}\n{\"input_ids\":[1,96]}\n");
  check_refused({}, {"train.jsonl:2", "0 to 95", "got 96"});
  support::write_file(dir / "train.jsonl", json{{"input_ids", std::vector<int>(33, 1)}}.dump());
  check_refused({}, {"train.jsonl:1", "at most 32", "got 33"});
}

TEST_CASE_METHOD(Finetune, "finetune refuses bad weights") {
  change_model_config({{"vocab_size", 100}});
  check_refused({}, {"model.safetensors", "transformer.wte.weight", "[100, 32]", "got [96, 32]"});
  change_model_config({{"n_layer", 3}});
  check_refused({}, {"model.safetensors", "lacks 'transformer.h.2."});
  change_model_config(json::object());
  fs::resize_file(dir / "model/model.safetensors", 50'000);
  check_refused({}, {"model.safetensors", "cut off", "expected 118272 bytes"});
  support::write_file(dir / "model/model.safetensors", "version https://git-lfs.github.com/spec/v1\nsize 120824\n");
  check_refused({}, {"model.safetensors", "Git LFS pointer"});
  fs::remove(dir / "train.jsonl");  // The weights' headers are checked before the data is read.
  check_refused({}, {"model.safetensors", "Git LFS pointer"});
}

TEST_CASE_METHOD(Finetune, "finetune names each field of config.json that it cannot honour") {
  const json unsupported{{"model_type", "llama"},
                         {"add_cross_attention", true},
                         {"is_causal", false},
                         {"pruned_heads", {{"0", {1}}}},
                         {"quantization_config", {{"bits", 4}}},
                         {"activation_function", "prelu"},
                         {"n_head", 5},
                         {"n_layer", 1e9},
                         {"n_embd", "wide"},
                         {"attn_pdrop", 1.5},
                         {"tie_word_embeddings", 1}};
  for (const auto& field : unsupported.items()) {
    change_model_config({{field.key(), field.value()}});
    support::check_refused([&] { finetune::read_gpt2_config(dir / "model/config.json"); },
                           {"config.json: " + field.key() + " must be"});
  }
}

TEST_CASE_METHOD(Finetune, "finetune replaces another run only when told to, and its input model never") {
  support::write_file(dir / "model/vocab.json", "{}");
  train({"max_steps=2"});
  CHECK(support::read_file(out / "model/vocab.json") == "{}");
  const std::string metrics = support::read_file(out / "metrics.jsonl");
  const auto weights = weights_in(out / "model");

  check_refused({}, {"holds another run", "overwrite_output_dir"});
  check_refused({"overwrite_output_dir=true", "model_name_or_path=" + (out / "model/.").string()}, {"the input model"});
  fs::create_directory(dir / "links");
  fs::create_symlink(out / "model/model.safetensors", dir / "links/model.safetensors");
  support::check_refused(
      [&] { train({"overwrite_output_dir=true", "model_name_or_path=" + (dir / "links").string()}); },
      {"the input model"});
  CHECK(support::read_file(out / "metrics.jsonl") == metrics);
  for (const fs::path& file : tt::detail::contents_of(out).own_files) fs::remove(file);
  support::check_refused([&] { train({}); }, {"holds another run's model"});
  CHECK(weights_in(out / "model") == weights);

  fs::remove(dir / "model/vocab.json");
  support::write_file(out / "model/notes.txt", "mine");
  CHECK(train({"max_steps=3", "overwrite_output_dir=true"}).global_step == 3);
  CHECK(weights_in(out / "model") != weights);
  CHECK_FALSE(fs::exists(out / "model/vocab.json"));
  CHECK(fs::exists(out / "model/notes.txt"));
  CHECK(weights_in(out / "model-replaced-1") == weights);  // Without its run, nothing showed whose that model was.
}

TEST_CASE_METHOD(Finetune, "finetune has an exit code for a folder that it cannot create") {
  out = dir / "train.jsonl" / "out";
  CHECK(run() == 3);
  CHECK_THAT(support::read_file(dir / "stderr"), ContainsSubstring("cannot create"));
}

}  // namespace reference
