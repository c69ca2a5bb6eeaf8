// Seeded sequences of what an operator does to a run and its folder. After each action, nothing may be lost.

#include <random>
#include <set>

#include "resume/toy.hpp"

namespace resume {
namespace {

class Operator {
 public:
  explicit Operator(unsigned seed) : random_(seed) {}

  /// Counts what happened, so that the test can tell that its sequences reach everything.
  void act(std::map<std::string, int>& events) {
    const Steps steps = fs::exists(out_) ? checkpoints_in(out_) : Steps{};
    const fs::path some_checkpoint =
        out_ / fmt::format("checkpoint-{}", steps.empty() ? 1 : steps[below(steps.size())]);
    const std::size_t choice = below(12);
    if (choice == 0) ++events["start: " + train(false, false)];
    if (choice >= 1 && choice <= 3) ++events["resume: " + train(true, false)];
    if (choice == 4 || choice == 5) ++events["go back: " + train(some_checkpoint, false)];
    if (choice == 6) ++events["overwrite: " + train(false, true)];
    if (choice == 7 && fs::exists(out_)) ++events[copy_or_move()];
    if (choice == 8 || choice == 9) change_a_setting();
    if (choice >= 10) add_a_file(some_checkpoint);
    check_own_files();
    for (const Result& result : results_) CHECK(is_kept(result, result.folder));
  }

  std::string story;

 private:
  struct Result {
    fs::path folder;
    std::string records;
    /// Empty once the run has been continued from its last step, which replaces its summary.
    std::string output;
  };

  std::size_t below(std::size_t limit) { return random_() % limit; }

  static std::string train_records(const fs::path& folder) {
    std::string text;
    for (const std::string& line : support::read_lines(folder / "metrics.jsonl")) {
      if (line.starts_with(R"({"kind":"train")")) text += line + '\n';
    }
    return text;
  }

  static bool is_kept(const Result& result, const fs::path& folder) {
    if (train_records(folder).starts_with(result.records) &&
        (result.output.empty() || support::read_file(folder / "train_output.json") == result.output)) {
      return true;
    }
    return is_set_aside(result, folder);
  }

  static bool is_set_aside(const Result& result, const fs::path& folder) {
    return std::ranges::any_of(fs::directory_iterator{folder}, [&](const auto& entry) {
      return entry.path().filename().string().starts_with("set-aside-") && is_kept(result, entry.path());
    });
  }

  std::string train(const tt::ResumeFrom& from, bool overwrite) {
    tt::TrainingArguments args = args_;
    args.output_dir = out_;
    args.overwrite_output_dir = overwrite;
    args.resume_from_checkpoint = from;
    Toy toy{args};
    // Each attempt adds a number of its own, so the weight tells which attempts made it.
    const auto added = static_cast<double>(1 + below(1'000'000));
    toy.step = [&](int) { return -toy.weight.sum() * added; };
    toy.trainer.on_step_end([&](tt::Context& ctx) { ctx.logs["added"] = added; });
    toy.trainer.add_tracker(tt::CsvTracker{});
    toy.trainer.add_tracker(tt::TensorBoardTracker{});
    std::int64_t first_step = 0;
    toy.trainer.on_train_begin([&](tt::Context& ctx) { first_step = ctx.state.global_step; });
    const auto fate = below(4);
    const auto moment = static_cast<std::int64_t>(below(14));
    if (fate == 0) toy.die_after(moment);
    if (fate == 1) toy.interrupt_at(moment);
    story += fmt::format("\n{} fate {} at {}", json(args).dump(), fate, moment);

    const auto before = everything_in(root_.path());
    bool has_finished = false;
    try {
      has_finished = toy.trainer.train().status == tt::RunStatus::finished;
    } catch (const Died&) {  // NOLINT(bugprone-empty-catch)
    } catch (const tt::InputError& refusal) {
      CHECK(everything_in(root_.path()) == before);
      CHECK_THAT(refusal.what(), !ContainsSubstring("set overwrite_output_dir"));
      return "refused";
    }
    check_records(toy);
    if (overwrite) {
      std::erase_if(results_,
                    [&](const Result& result) { return result.folder == out_ && !is_set_aside(result, out_); });
    }
    for (Result& result : results_) {
      if (result.folder == out_ && std::ranges::count(result.records, '\n') == first_step) result.output.clear();
    }
    if (has_finished) results_.push_back({out_, train_records(out_), support::read_file(out_ / "train_output.json")});
    const auto went_back = [](const std::string& warning) { return warning.find("goes back") != std::string::npos; };
    return std::ranges::any_of(toy.warnings, went_back) ? "set aside" : first_step > 0 ? "went on" : "began";
  }

  void check_records(const Toy& toy) const {
    std::int64_t steps = 0;
    double sum = 0;
    for (const std::string& line : support::read_lines(out_ / "metrics.jsonl")) {
      const json record = json::parse(line);
      if (record["kind"] != "train") continue;
      CHECK(record["step"] == ++steps);
      sum += record["added"].get<double>();
    }
    CHECK(steps == toy.trainer.figures().global_step);
    CHECK(sum == toy.value());
  }

  std::string copy_or_move() {
    const fs::path next = root_ / fmt::format("out {}", ++folders_);
    const bool moves = below(2) == 0;
    story += moves ? "\nmove" : "\ncopy";
    if (moves) fs::rename(out_, next);
    if (!moves) fs::copy(out_, next, fs::copy_options::recursive);
    const auto follow = [&](auto& list) {
      for (auto each : std::vector{list}) {
        if (each.folder != out_) continue;
        each.folder = next;
        list.push_back(std::move(each));
      }
      if (moves) std::erase_if(list, [&](const auto& each) { return each.folder == out_; });
    };
    follow(results_);
    follow(own_files_);
    out_ = next;
    return moves ? "move" : "copy";
  }

  void change_a_setting() {
    const auto number = static_cast<std::int64_t>(1 + below(4));
    switch (below(5)) {
      case 0:
        args_.max_steps = 4 * number;
        break;
      case 1:
        args_.save_steps = number < 4 ? std::optional{number} : std::nullopt;
        break;
      case 2:
        args_.save_total_limit = number < 4 ? std::optional{number} : std::nullopt;
        break;
      case 3:
        args_.gradient_accumulation_steps = number < 4 ? 1 : 2;
        break;
      default:
        args_.save_in_background = number < 3;
    }
  }

  void add_a_file(const fs::path& checkpoint) {
    const std::vector<fs::path> names{"notes.txt",
                                      "metrics.csv",
                                      "report.html",
                                      "trace.json",
                                      "tensorboard/events.out.tfevents.1.mine",
                                      "checkpoint-500/model.bin",
                                      checkpoint.filename() / "notes.txt"};
    const fs::path& name = names[below(names.size())];
    if (fs::exists(out_ / name)) return;
    story += "\nadd " + name.string();
    own_files_.push_back({out_, name, fmt::format("mine {}", random_())});
    support::write_file(out_ / name, own_files_.back().content);
  }

  /// A file inside a checkpoint's folder moves with that folder, if that is set aside.
  void check_own_files() const {
    for (const OwnFile& file : own_files_) {
      CAPTURE(file.folder, file.name);
      if (support::read_file(file.folder / file.name) == file.content) continue;
      CHECK((file.name.has_parent_path() && file.name.filename() == "notes.txt"));
      CHECK(std::ranges::any_of(everything_in(file.folder),
                                [&](const auto& each) { return each.second == file.content; }));
    }
  }

  struct OwnFile {
    fs::path folder;
    fs::path name;
    std::string content;
  };

  std::mt19937 random_;
  TempDir root_;
  fs::path out_ = root_ / "out";
  int folders_ = 0;
  tt::TrainingArguments args_{.max_steps = 12, .logging_steps = 1, .save_steps = 3};
  std::vector<Result> results_;
  std::vector<OwnFile> own_files_;
};

}  // namespace

TEST_CASE("no sequence of an operator's actions loses a file or a result, or mixes two branches") {
  std::map<std::string, int> events;
  for (unsigned seed = 0; seed < 40; ++seed) {
    Operator someone{seed};
    for (int action = 0; action < 25; ++action) {
      CAPTURE(seed, action, someone.story);
      someone.act(events);
    }
  }
  for (const char* event : {"start: began", "start: refused", "resume: began", "resume: went on", "resume: refused",
                            "go back: set aside", "go back: went on", "overwrite: began", "copy", "move"}) {
    CAPTURE(event);
    CHECK(events[event] > 0);
  }
}

}  // namespace resume
