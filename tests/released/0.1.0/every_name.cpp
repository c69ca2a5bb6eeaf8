// Uses every public name of torchtally 0.1.0 that needs no more than LibTorch, and exits with 1 on a wrong result.
// Members with a type from `detail` in their signature are left out, as no release promises those.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <torchtally/core.hpp>
#include <torchtally/core/callback.hpp>
#include <torchtally/system/peaks.hpp>
#include <torchtally/torch/c10d_group.hpp>
#include <torchtally/torchtally.hpp>
#include <torchtally/trackers/sync.hpp>

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;

int failures = 0;

void expect(bool holds, const char* claim, int line) {
  if (holds) return;
  std::fprintf(stderr, "every_name.cpp:%d: wrong: %s\n", line, claim);
  ++failures;
}

template <class Error>
bool throws(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

bool near(std::optional<double> value, double wanted) { return value && std::abs(*value - wanted) < 1e-5; }

double steady_seconds() {
  return std::chrono::duration<double>{std::chrono::steady_clock::now().time_since_epoch()}.count();
}

// Every interface, with every virtual function overridden.

struct EveryHook : tt::Callback {
  void on_train_begin(tt::Context& ctx) override { Callback::on_train_begin(note("train_begin", ctx)); }
  void on_epoch_begin(tt::Context& ctx) override { Callback::on_epoch_begin(note("epoch_begin", ctx)); }
  void on_step_begin(tt::Context& ctx) override { Callback::on_step_begin(note("step_begin", ctx)); }
  void on_substep_end(tt::Context& ctx) override { Callback::on_substep_end(note("substep_end", ctx)); }
  void on_pre_optimizer_step(tt::Context& ctx) override { Callback::on_pre_optimizer_step(note("pre_step", ctx)); }
  void on_optimizer_step(tt::Context& ctx) override { Callback::on_optimizer_step(note("optimizer_step", ctx)); }
  void on_step_end(tt::Context& ctx) override { Callback::on_step_end(note("step_end", ctx)); }
  void on_gather(tt::Context& ctx) override { Callback::on_gather(note("gather", ctx)); }
  void on_log(tt::Context& ctx) override { Callback::on_log(note("log", ctx)); }
  void on_evaluate(tt::Context& ctx) override { Callback::on_evaluate(note("evaluate", ctx)); }
  void on_save(tt::Context& ctx) override { Callback::on_save(note("save", ctx)); }
  void on_epoch_end(tt::Context& ctx) override { Callback::on_epoch_end(note("epoch_end", ctx)); }
  void on_train_end(tt::Context& ctx) override { Callback::on_train_end(note("train_end", ctx)); }
  void on_exception(tt::Context& ctx, std::exception_ptr error) override {
    Callback::on_exception(note("exception", ctx), error);
  }
  bool fires_last() const override { return Callback::fires_last(); }
  std::string name() const override { return Callback::name(); }
  json save_state() const override { return Callback::save_state().is_null() ? json(7) : json(); }
  void load_state(const json& state) override {
    Callback::load_state(state);
    loaded = state.get<int>();
  }

  tt::Context& note(const char* hook, tt::Context& ctx) {
    ++calls[hook];
    return ctx;
  }
  std::map<std::string, int> calls;
  int loaded = 0;
};

struct Recorder : tt::Tracker {
  std::string name() const override { return Tracker::name(); }
  tt::Delivery delivery() const override { return Tracker::delivery(); }
  json sync_options() const override { return Tracker::sync_options(); }
  void begin(const tt::RunInfo& run) override {
    Tracker::begin(run);
    info = run;
  }
  void write(const tt::Record& record) override { records.push_back(record); }
  void flush() override { Tracker::flush(); }
  void end(tt::RunStatus how) override {
    Tracker::end(how);
    status = how;
  }

  tt::RunInfo info;
  std::vector<tt::Record> records;
  std::optional<tt::RunStatus> status;
};

struct Event : tt::DeviceEvent {
  void record() override { at = steady_seconds(); }
  bool reached() override { return true; }
  void wait() override {}
  double seconds_since(const tt::DeviceEvent& earlier) override { return at - static_cast<const Event&>(earlier).at; }
  double at = 0;
};

struct Counter : tt::OperatorCounter {
  void resume() noexcept override {}
  void pause() noexcept override {}
  tt::FlopsByPrecision flops() const override { return {}; }
  std::vector<std::string> uncounted() const override { return {}; }
};

struct OwnDevice : tt::Device {
  std::string name() const override { return "own " + Device::name(); }
  std::optional<std::string> uuid() const override { return Device::uuid(); }
  bool is_accelerator() const override { return !Device::is_accelerator(); }
  std::optional<int> threads() const override { return Device::threads(); }
  std::optional<double> cores() const override { return Device::cores(); }
  void synchronize() override { Device::synchronize(); }
  std::unique_ptr<tt::DeviceEvent> make_event() override {
    return Device::make_event() ? nullptr : std::make_unique<Event>();
  }
  std::optional<tt::DeviceMemory> memory() override {
    return Device::memory().value_or(tt::DeviceMemory{.allocated = 1 << 28, .reserved = 1 << 30, .peak = 1 << 29});
  }
  void reset_peak_memory() override { Device::reset_peak_memory(); }
  std::optional<double> measure_peak_flops(tt::Precision precision) override {
    return Device::measure_peak_flops(precision);
  }
  std::unique_ptr<tt::OperatorCounter> make_operator_counter() override {
    return Device::make_operator_counter() ? nullptr : std::make_unique<Counter>();
  }
};

struct OwnSum : tt::PendingSum {
  void poll() noexcept override { PendingSum::poll(); }
  void wait() override { PendingSum::wait(); }
};

// The first of two ranks, whose twin always sends the same bytes.
struct Twins : tt::Group {
  int rank() const override { return Group::rank(); }
  int size() const override { return 2 * Group::size(); }
  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::ranges::copy(own, std::ranges::copy(own, all.begin()).out);
  }
  void broadcast(std::span<std::byte> bytes) override { Group::broadcast(bytes); }
  void sum(std::span<double> numbers) override { Group::sum(numbers); }
  std::unique_ptr<tt::PendingSum> start_sum(std::span<float> numbers) override {
    Group::start_sum(numbers)->wait();
    return std::make_unique<OwnSum>();
  }
  void abandon(std::string_view reason) noexcept override { Group::abandon(reason); }
};

struct Spans : tt::SpanObserver {
  void on_span(const tt::Span& span) noexcept override { count += span.seconds >= 0 ? 1 : 0; }
  int count = 0;
};

// What can be copied, moved, derived from and converted.

template <class... T>
constexpr bool copyable = (std::copyable<T> && ...);
template <class... T>
constexpr bool move_only = ((std::move_constructible<T> && !std::is_copy_constructible_v<T>) && ...);
template <class... T>
constexpr bool pinned = ((!std::is_move_constructible_v<T> && !std::is_move_assignable_v<T>) && ...);
template <class... T>
constexpr bool aggregates = ((std::is_aggregate_v<T> && std::copyable<T> && std::default_initializable<T>) && ...);

template <class T>
concept OpenCallback = std::derived_from<T, tt::Callback> && !std::is_final_v<T> &&
                       requires(T& callback, const T& constant, tt::Context& ctx, const json& state) {
                         callback.on_train_begin(ctx);
                         callback.on_epoch_begin(ctx);
                         callback.on_step_begin(ctx);
                         callback.on_substep_end(ctx);
                         callback.on_pre_optimizer_step(ctx);
                         callback.on_optimizer_step(ctx);
                         callback.on_step_end(ctx);
                         callback.on_gather(ctx);
                         callback.on_log(ctx);
                         callback.on_evaluate(ctx);
                         callback.on_save(ctx);
                         callback.on_epoch_end(ctx);
                         callback.on_train_end(ctx);
                         callback.on_exception(ctx, std::exception_ptr{});
                         constant.fires_last();
                         constant.name();
                         constant.save_state();
                         callback.load_state(state);
                       };
template <class T>
concept OpenTracker = std::derived_from<T, tt::Tracker> && !std::is_final_v<T> &&
                      requires(T& tracker, const T& constant, const tt::RunInfo& run, const tt::Record& record) {
                        constant.name();
                        constant.delivery();
                        constant.sync_options();
                        tracker.begin(run);
                        tracker.write(record);
                        tracker.flush();
                        tracker.end(tt::RunStatus::finished);
                      };
template <class... T>
constexpr bool callbacks = ((OpenCallback<T> && std::copyable<T>) && ...);
template <class... T>
constexpr bool trackers = ((OpenTracker<T> && std::copyable<T>) && ...);

static_assert(callbacks<tt::Callback, tt::CpuMemory, tt::EarlyStopping, tt::GpuMemory, tt::HtmlReport, tt::Mfu,
                        tt::ModelLoadTimer, tt::Monitor, tt::ProgressBar, tt::Rules, tt::StopOnSignal,
                        tt::SystemSampler, tt::TimeBudget, tt::Trace, tt::Watchdog>);
static_assert(trackers<Recorder, tt::CsvTracker, tt::PrometheusTracker, tt::TensorBoardTracker>);
static_assert(copyable<tt::Config, tt::Device, tt::GradScaler, tt::Group, tt::InputError, tt::IoError,
                       tt::LengthBatches, tt::LengthBatches::Iterator, tt::Logs, tt::Logs::Entry, tt::OutOfMemoryError,
                       tt::PeerLostError, tt::PendingSum, tt::Registry, tt::ResumeFrom, tt::RunSetup, tt::Schedule,
                       tt::SeededSampler, tt::State, tt::TrackerUnavailable, tt::Value, Counter, Event, Spans>);
static_assert(move_only<tt::TimeScope, tt::AdamW, tt::Prefetch<tt::LengthBatches>>);
static_assert(std::is_nothrow_move_constructible_v<tt::TimeScope> && !std::is_move_assignable_v<tt::TimeScope>);
static_assert(std::movable<tt::Prefetch<tt::LengthBatches>> && copyable<tt::Shard<tt::LengthBatches>>);
static_assert(pinned<tt::Autocast, tt::C10dGroup, tt::Checkpoints, tt::Context, tt::Run, tt::SystemFeed>);
static_assert(!std::is_move_constructible_v<tt::Logs::Slot>);
static_assert(
    aggregates<tt::Activity, tt::Control, tt::Counts, tt::CsvOptions, tt::Delivery, tt::DeviceMemory,
               tt::EarlyStoppingOptions, tt::Environment, tt::Finding, tt::GradScalerOptions, tt::Job, tt::JobOptions,
               tt::LengthBatchesOptions, tt::LinearCrossEntropyOptions, tt::LoadCost, tt::LoadSafetensorsOptions,
               tt::LoadSafetensorsResult, tt::MfuOptions, tt::ModelBytes, tt::ModelFootprint, tt::ModelLoadTimerOptions,
               tt::MonitorOptions, tt::PrefetchOptions, tt::ProgressBarOptions, tt::PrometheusOptions, tt::Record,
               tt::ResumePoint, tt::Rule, tt::RunInfo, tt::SafetensorsContent, tt::SaveSafetensorsOptions, tt::Span,
               tt::SteadyTimes, tt::StepResult, tt::SyncOptions, tt::SystemSamplerOptions, tt::TensorBoardOptions,
               tt::TimeBudgetOptions, tt::TimeLedger, tt::TraceOptions, tt::TrackerReport, tt::TrainingArguments,
               tt::TrainOutput, tt::WatchdogOptions>);
static_assert(std::derived_from<tt::Run, tt::RunSetup> && std::derived_from<tt::C10dGroup, tt::Group>);
static_assert(std::derived_from<tt::AdamW, torch::optim::AdamW>);
static_assert(std::derived_from<tt::SeededSampler, torch::data::samplers::Sampler<>>);
static_assert(std::derived_from<tt::InputError, std::invalid_argument>);
static_assert(std::derived_from<tt::IoError, std::runtime_error>);
static_assert(std::derived_from<tt::OutOfMemoryError, std::runtime_error>);
static_assert(std::derived_from<tt::PeerLostError, std::runtime_error>);
static_assert(std::derived_from<tt::TrackerUnavailable, tt::IoError>);
static_assert(std::ranges::input_range<tt::LengthBatches> && std::ranges::random_access_range<const tt::Logs>);
static_assert(tt::ScalarLike<int> && tt::ScalarLike<at::Tensor> && !tt::ScalarLike<std::string>);
static_assert(tt::Stateful<tt::GradScaler> && tt::Stateful<tt::LengthBatches> && !tt::Stateful<int>);
static_assert(std::same_as<tt::Clock, std::function<double()>>);
static_assert(std::same_as<tt::FlopsByPrecision, std::array<double, tt::precision_names.size()>>);
static_assert(std::same_as<tt::OperatorArguments, c10::ArrayRef<c10::IValue>>);
static_assert(std::same_as<tt::RecordFilter, std::function<bool(tt::Record&)>>);
static_assert(std::same_as<tt::RenameTensor, std::function<std::optional<std::string>(const std::string&)>>);
static_assert(std::same_as<tt::SecondsByName, std::map<std::string, double, std::less<>>>);
static_assert(std::same_as<tt::SystemFeed::TimePoint, std::chrono::steady_clock::time_point>);

// Enums, their names, and the functions that work at compile time.

template <class Enum>
constexpr bool named(std::span<const std::string_view> names,
                     std::initializer_list<std::pair<Enum, std::string_view>> values) {
  std::size_t position = 0;
  for (const auto& [value, name] : values) {
    if (static_cast<std::size_t>(value) != position || names[position] != name) return false;
    ++position;
  }
  return true;
}

#define VALUE(Enum, name) {tt::Enum::name, #name}
static_assert(named<tt::IntervalStrategy>(tt::interval_strategy_names,
                                          {VALUE(IntervalStrategy, no), VALUE(IntervalStrategy, steps),
                                           VALUE(IntervalStrategy, epoch)}));
static_assert(named<tt::SchedulerType>(tt::scheduler_type_names,
                                       {VALUE(SchedulerType, constant), VALUE(SchedulerType, linear),
                                        VALUE(SchedulerType, cosine)}));
static_assert(named<tt::NonFinitePolicy>(tt::nonfinite_policy_names,
                                         {VALUE(NonFinitePolicy, proceed), VALUE(NonFinitePolicy, skip),
                                          VALUE(NonFinitePolicy, stop)}));
static_assert(named<tt::Phase>(tt::phase_names,
                               {VALUE(Phase, data), VALUE(Phase, step), VALUE(Phase, evaluate),
                                VALUE(Phase, checkpoint), VALUE(Phase, callbacks), VALUE(Phase, other)}));
static_assert(named<tt::StepPart>(tt::step_part_names, {VALUE(StepPart, forward), VALUE(StepPart, backward),
                                                        VALUE(StepPart, optimizer), VALUE(StepPart, communication)}));
static_assert(named<tt::Precision>(tt::precision_names,
                                   {VALUE(Precision, fp64), VALUE(Precision, fp32), VALUE(Precision, tf32),
                                    VALUE(Precision, bf16), VALUE(Precision, fp16), VALUE(Precision, fp8),
                                    VALUE(Precision, int8)}));
static_assert(named<tt::RecordKind>(tt::record_kind_names, {VALUE(RecordKind, train), VALUE(RecordKind, eval),
                                                            VALUE(RecordKind, system), VALUE(RecordKind, summary)}));
static_assert(named<tt::RunStatus>(tt::run_status_names,
                                   {VALUE(RunStatus, finished), VALUE(RunStatus, failed), VALUE(RunStatus, killed)}));
static_assert(named<tt::RuleAction>(tt::rule_action_names, {VALUE(RuleAction, stop), VALUE(RuleAction, save),
                                                            VALUE(RuleAction, evaluate), VALUE(RuleAction, warn)}));
static_assert(tt::WithHistory::no != tt::WithHistory::yes);
static_assert(tt::to_string(tt::IntervalStrategy::epoch) == "epoch");
static_assert(tt::to_string(tt::SchedulerType::cosine) == "cosine");
static_assert(tt::to_string(tt::NonFinitePolicy::skip) == "skip");
static_assert(tt::to_string(tt::Precision::bf16) == "bf16");
static_assert(tt::to_string(tt::RecordKind::eval) == "eval");
static_assert(tt::to_string(tt::RunStatus::killed) == "killed");
static_assert(tt::loss_weight({.samples = 2, .loss_tokens = 5}) == 5 && tt::loss_weight({}) == 1);
static_assert(tt::listed_peak_flops("NVIDIA H100 PCIe", tt::Precision::bf16) == 756e12);
static_assert(!tt::listed_peak_flops("an abacus", tt::Precision::fp32));

tt::TrainingArguments every_argument(const fs::path& output_dir) {
  return {.output_dir = output_dir,
          .overwrite_output_dir = false,
          .run_name = "guard",
          .num_train_epochs = 1,
          .max_steps = 4,
          .steps_per_epoch = 4,
          .gradient_accumulation_steps = 2,
          .max_grad_norm = 1,
          .lr_scheduler_type = tt::SchedulerType::linear,
          .warmup_steps = 1,
          .logging_strategy = tt::IntervalStrategy::steps,
          .logging_steps = 2,
          .eval_strategy = tt::IntervalStrategy::steps,
          .eval_steps = 2,
          .save_strategy = tt::IntervalStrategy::steps,
          .save_steps = 2,
          .save_seconds = 3600.0,
          .save_total_limit = 2,
          .save_in_background = true,
          .metric_for_best_model = "eval_loss",
          .greater_is_better = false,
          .load_best_model_at_end = true,
          .resume_from_checkpoint = false,
          .seed = 1U,
          .bf16 = false,
          .fp16 = false,
          .on_nonfinite = tt::NonFinitePolicy::skip,
          .tracker_close_timeout = 60};
}

void arguments_and_errors(const fs::path& folder) {
  const tt::TrainingArguments args = every_argument(folder / "unused");
  tt::validate(args);
  tt::check_output_dir(args);
  EXPECT(throws<tt::InputError>([] { tt::validate({.max_steps = 0}); }));
  const tt::TrainingArguments positional{"out", true, "name", 3, 10};
  EXPECT(positional.run_name == "name" && positional.max_steps == 10 && positional.logging_steps == 500);

  const std::array<tt::ResumeFrom, 5> from{{{}, true, "a", std::string{"b"}, fs::path{"c"}}};
  EXPECT(!from[0] && from[1] && from[1].newest && from[2].path == "a" && from[3].path == "b" && from[4].path == "c");

  const tt::Schedule linear{tt::SchedulerType::linear, 2, 10};
  const tt::Schedule constant = {tt::SchedulerType::constant, 0};
  EXPECT(near(linear.factor(1), 0.5) && linear.changes_the_rate() && !constant.changes_the_rate());

  EXPECT(tt::InputError{"a"}.what() == std::string{"a"} && tt::IoError{std::string{"b"}}.what() == std::string{"b"});
  EXPECT(tt::PeerLostError{"c"}.what() == std::string{"c"});
  const tt::OutOfMemoryError memory{"full", 3, 1.0, 2.0, std::nullopt};
  EXPECT(memory.step == 3 && memory.cpu_memory_gib == 1.0 && memory.gpu_memory_allocated_gib == 2.0);
  EXPECT(!memory.gpu_memory_reserved_gib);
  EXPECT(tt::TrackerUnavailable{"busy"}.retry_after() == 0 && tt::TrackerUnavailable{"busy", 2}.retry_after() == 2);
}

void logs_and_values() {
  EXPECT(tt::Value{}.number() == 0.0 && tt::Value{3}.integer() == 3 && tt::Value{0.5, "half"}.number() == 0.5);
  EXPECT(tt::Value{"text"}.text() == "text" && tt::Value{torch::ones({})}.number() == 1.0);

  tt::Logs logs = {{"a", 1.5}, {"b", 2}};
  logs["value"] = tt::Value{1};
  logs["text"] = "words";
  logs["string"] = std::string{"more"};
  logs["whole"] = 3;
  logs["tensor"] = torch::full({}, 4.0);
  logs["given"] = std::optional{5.0};
  logs["b"] = std::optional<double>{};
  logs.add_mean("mean", 1.0);
  logs.add_mean("mean", torch::full({}, 4.0), 2);
  logs.add_sum("sum", 1);
  logs.add_sum("sum", 2);
  logs.add_max("max", 2.0F);
  logs.add_max("max", 1.0F);
  logs.add_rate("rate", 8);
  EXPECT(near(logs.number("mean"), 3) && near(logs.number("sum"), 3) && near(logs.number("max"), 2));
  EXPECT(logs.number("tensor") == 4.0 && logs.text("text") == "words" && logs.find("whole")->integer() == 3);
  EXPECT(logs.contains("given") && !logs.contains("b") && logs.erase("rate") && !logs.erase("rate"));
  EXPECT(logs.size() == 10 && logs.end() - logs.begin() == 10 && logs.begin()->key == "a");
  std::size_t walked = 0;
  for (const auto& [key, value] : logs) walked += !key.empty() && (value.number() || value.text()) ? 1U : 0U;
  EXPECT(walked == 10);
  const tt::Logs::Entry entry{.key = "key", .value = tt::Value{1}};
  const tt::Logs::Entry& first = *logs.begin();
  EXPECT(entry.value.integer() == 1 && first.value.number() == 1.5);
  static_assert(std::same_as<decltype(logs["a"]), tt::Logs::Slot>);
  EXPECT(fmt::format("{}", logs).find("words") != std::string::npos && fmt::format("{}", tt::Value{3}) == "3");
  logs.clear();
  EXPECT(logs.empty());
}

template <class T>
json as_json(const T& value) {
  json called;
  tt::to_json(called, value);
  EXPECT(called == json(value));
  return called;
}

void plain_structs() {
  const tt::Counts counts{.samples = 1, .tokens = 2, .tokens_with_padding = 3, .loss_tokens = 4, .flops = 5.0};
  EXPECT(tt::loss_weight(counts) == 4 && tt::Counts{1, 2, 3, 4, 5.0}.tokens_with_padding == 3);
  const tt::Control control{.should_stop = true,
                            .should_log = true,
                            .should_evaluate = true,
                            .should_save = true,
                            .stop_reason = "why",
                            .killed = true};
  EXPECT(control.killed && !tt::State{}.loss());
  const tt::TimeLedger ledger{
      .data = 1, .step = 2, .evaluate = 3, .checkpoint = 4, .callbacks = 5, .other = 6, .named = {{"own", 7}}};
  EXPECT(ledger.named_total() == 7 && ledger.working() == 10 && ledger.total() == 28);
  const tt::Span span{.phase = tt::Phase::step, .name = "step", .step = 1, .start = 2, .seconds = 3};
  const tt::SteadyTimes steady{.first_step = 1, .step = 2, .working = 3, .wall = 4, .first_data = 5};
  const tt::Activity activity{.phase = "step", .step = 1, .changes = 2};
  const tt::LoadCost cost{.fixed_seconds = 1, .seconds_per_byte = 2};
  EXPECT(span.seconds == 3 && steady.wall == 4 && activity.changes == 2 && cost.seconds_per_byte == 2);
  const tt::Delivery delivery{.local = true,
                              .buffered = true,
                              .queue_capacity = 1,
                              .batch_values = 2,
                              .batch_interval = 3,
                              .keep_alive_interval = 4.0};
  const tt::RunInfo info{.args = {},
                         .metadata = json::object(),
                         .resumed_step = 1,
                         .start_time = std::chrono::system_clock::now(),
                         .warn = [](const std::string&) {},
                         .id = "id",
                         .creation_time = std::chrono::system_clock::now(),
                         .parameters = json::object(),
                         .replay = false,
                         .abandoned = [] { return true; },
                         .resume_point = tt::ResumePoint{.time = 1, .train_records = 2, .eval_records = 3}};
  EXPECT(delivery.batch_values == 2 && info.abandoned() && !tt::RunInfo{}.abandoned());

  const tt::Record record{.kind = tt::RecordKind::eval, .step = 1, .time = 2, .logs = {{"a", 3}}};
  const tt::Finding finding{.kind = "k", .title = "t", .evidence = "e", .gain_seconds = 1.0, .advice = "a"};
  const tt::TrackerReport report{.name = "n", .delivered = 1, .undelivered = 2, .ended = true};
  const tt::TrainOutput output{.global_step = 1,
                               .train_runtime = 28,
                               .train_steps_per_second = 3,
                               .training_loss = 4.0,
                               .train_samples_per_second = 5.0,
                               .input_tokens_per_second = 6.0,
                               .num_input_tokens_seen = 7,
                               .model_load_time = 8.0,
                               .stop_reason = "completed",
                               .time = ledger,
                               .metrics = {{"a", 1}},
                               .log_history = {record},
                               .step_parts = {{"forward", 1}},
                               .trackers = {report},
                               .warnings = {"w"},
                               .status = tt::RunStatus::finished,
                               .callback_times = {{"Mfu", 1}},
                               .findings = {finding},
                               .checkpoints = 9};
  EXPECT(finding == tt::Finding{"k", "t", "e", 1.0, "a"} && tt::Record{tt::RecordKind::eval, 1, 2, {}}.time == 2);
  EXPECT(as_json(tt::Value{3}) == 3 && as_json(record.logs).at("a") == 3 && as_json(record).at("kind") == "eval");
  EXPECT(as_json(finding).at("title") == "t" && as_json(report).at("delivered") == 1 && as_json(ledger).at("own") == 7);
  EXPECT(as_json(every_argument("out")).at("max_steps") == 4 && as_json(output).at("log_history").size() == 1);
  EXPECT(!fmt::format("{}", output).empty() && tt::diagnose(tt::TrainOutput{}).empty());
  const std::string text = json(output).dump();
  EXPECT(tt::parse_train_output(text).log_history.size() == 1 && tt::parse_train_output(text, "text").global_step == 1);
  EXPECT(tt::parse_train_output(text, "text", tt::WithHistory::no).log_history.empty());
}

void groups() {
  Twins twins;
  std::array<double, 1> doubles{1};
  std::array<float, 1> floats{2};
  twins.sum(doubles);
  const std::unique_ptr<tt::PendingSum> pending = twins.start_sum(floats);
  pending->poll();
  pending->wait();
  twins.broadcast(std::as_writable_bytes(std::span{doubles}));
  EXPECT(doubles[0] == 2 && floats[0] == 4);

  const tt::Job job = tt::join_job(tt::JobOptions{.device = torch::kCPU, .timeout = 60});
  const tt::Job by_hand{.group = job.group, .device = torch::kCPU};
  EXPECT(job.group->size() == 1 && job.device.is_cpu() && by_hand.environment().group == job.group);
  EXPECT(tt::join_job().group->rank() == 0);

  // This backend has no collective, so the host's group does the work, and the tensor calls fail.
  struct Backend : c10d::Backend {
    Backend() : c10d::Backend(0, 1) {}
  };
  EXPECT(tt::C10dGroup{c10::make_intrusive<Backend>()}.reaches(torch::kCPU));
  tt::C10dGroup group{c10::make_intrusive<Backend>(), torch::kCPU, job.group};
  std::array<double, 1> gathered{};
  group.all_gather(std::as_bytes(std::span{doubles}), std::as_writable_bytes(std::span{gathered}));
  group.broadcast(std::as_writable_bytes(std::span{gathered}));
  group.sum(gathered);
  group.start_sum(floats)->wait();
  EXPECT(group.rank() == 0 && group.size() == 1 && gathered[0] == 2 && floats[0] == 4);
  EXPECT(throws<tt::PeerLostError>([&] { group.start_tensor_sum(torch::ones({1}))->wait(); }));
  EXPECT(throws<tt::PeerLostError>([&] { group.broadcast_tensor(torch::ones({1})); }));
  group.abandon("done");
}

void add_every_callback(tt::RunSetup& setup, const fs::path& folder, std::FILE* stream) {
  setup.add_callback(tt::CpuMemory{});
  setup.add_callback(tt::GpuMemory{});
  setup.add_callback(tt::HtmlReport{});
  setup.add_callback(
      tt::EarlyStopping{{.metric = "eval_loss", .patience = 9, .threshold = 0, .greater_is_better = false}});
  setup.add_callback(tt::ProgressBar{{.plain_interval = 30, .stream = stream}});
  setup.add_callback(tt::TimeBudget{{.seconds = 3600.0, .deadline = 9e10, .margin = 1}});
  setup.add_callback(tt::Trace{{.first_step = 1, .steps = 2, .path = folder / "trace.json"}});
  setup.add_callback(tt::Watchdog{{.timeout = 3600, .abort = false, .on_hang = [](const tt::Activity&) {}}});
  const tt::Rule rule{.when = "loss > 100", .patience = 2, .then = tt::RuleAction::stop, .name = "diverged"};
  setup.add_callback(tt::Rules{rule, {"loss < 0", 1, tt::RuleAction::warn, "negative"}});
  EXPECT(tt::Rules{std::vector{rule}}.name() == "Rules" && tt::EarlyStopping{}.fires_last());
  EXPECT(tt::ProgressBar{}.name() == "ProgressBar" && tt::Trace{}.name() == "Trace");
  EXPECT(tt::Watchdog{}.name() == "Watchdog" && !setup.add_callback(tt::StopOnSignal{}).received());

  const tt::MfuOptions formula{.dtype = tt::Precision::fp32,
                               .num_params = 100.0,
                               .sequence_length = 8.0,
                               .num_layers = 1.0,
                               .num_attention_heads = 2.0,
                               .attention_head_size = 4.0,
                               .add_rematerialization = false,
                               .flops_per_token = std::nullopt,
                               .flops_per_sample = std::nullopt,
                               .peak_flops = 1e15};
  setup.add_callback(tt::Mfu{}).set_options(tt::Mfu{formula}.options());

  tt::SystemSampler sampler{tt::SystemSamplerOptions{.period = 60, .gpus = false, .disk_path = folder}};
  sampler.set_options(sampler.options());
  sampler.add_probe("probe", [] { return std::optional{1.0}; }).start();
  setup.add_callback(sampler);
  EXPECT(tt::SystemSampler{}.options().period == 1);

  double now = 0;
  const tt::ModelLoadTimer scripted{tt::ModelLoadTimerOptions{.clock = [&now] { return now; }}};
  scripted.measure([&] { now += 2; }, 1000);
  EXPECT(scripted.seconds() == 2.0 && scripted.bytes() == 1000 && scripted.cost() && scripted.predict(2000) > 1.0);
  const tt::ModelLoadTimer timer;
  EXPECT(timer.measure([] { return torch::nn::Linear{2, 1}; })->weight.numel() == 2 && timer.bytes() == 12);
  setup.add_callback(timer);

  setup.add_tracker(tt::CsvTracker{{.path = folder / "own.csv"}});
  setup.add_tracker(tt::PrometheusTracker{{.path = folder / "own.prom", .run_name = "guard"}});
  setup.add_tracker(tt::TensorBoardTracker{{.path = folder / "events", .run_name = "guard"}});
  EXPECT(tt::CsvTracker{}.name() == "csv" && tt::PrometheusTracker{}.name() == "prometheus");
  EXPECT(tt::TensorBoardTracker{}.name() == "tensorboard");
}

void add_every_lambda(tt::RunSetup& setup, std::map<std::string, int>& calls) {
  const auto note = [&calls](const char* hook) { return [&calls, hook](tt::Context&) { ++calls[hook]; }; };
  setup.on_train_begin(note("train_begin"));
  setup.on_epoch_begin(note("epoch_begin"));
  setup.on_step_begin(note("step_begin"));
  setup.on_substep_end(note("substep_end"));
  setup.on_pre_optimizer_step(note("pre_step"));
  setup.on_optimizer_step(note("optimizer_step"));
  setup.on_step_end(note("step_end"));
  setup.on_gather(note("gather"));
  setup.on_log(note("log"));
  setup.on_evaluate(note("evaluate"));
  setup.on_save(note("save"));
  setup.on_epoch_end(note("epoch_end"));
  setup.on_train_end(note("train_end"));
  setup.on_exception([&calls](tt::Context&, std::exception_ptr) { ++calls["exception"]; });
}

void use_the_context(tt::Context& ctx) {
  const tt::State& state = ctx.state;
  EXPECT(state.global_step == 4 && state.max_steps == 4 && state.epoch == 1 && state.num_input_tokens_seen == 64);
  EXPECT(state.counts.samples == 2 && state.micro_batch_counts.samples == 1 && near(state.loss(), 2));
  EXPECT(state.checkpoints == 2 && !state.resumed && state.last_checkpoint_step == 4);
  EXPECT(ctx.args.run_name == "guard" && !ctx.control.should_stop && ctx.record_kind == tt::RecordKind::train);
  EXPECT(ctx.device.name() == "own cpu" && ctx.group.size() == 1);
  EXPECT(ctx.ledger().total() > 0 && ctx.steady_times() && ctx.now() > 0 && ctx.history_bytes() >= 0);
  EXPECT(ctx.get<int>() == 42 && ctx.find<const std::string>() != nullptr && ctx.find<float>() == nullptr);
  EXPECT(throws<std::logic_error>([&] { static_cast<void>(ctx.get<float>()); }));
  EXPECT(ctx.count_operators()->uncounted().empty());
  const tt::TimeScope by_phase = ctx.time(tt::Phase::other);
  const tt::TimeScope by_name = ctx.time("own work");
  ctx.logs["own"] = 1;
  ctx.warn("from the context");
  const std::shared_ptr<tt::SystemFeed> feed = ctx.system_feed();
  feed->publish({{"own_reading", 1}});
  feed->publish({{"own_reading", 2}}, std::chrono::steady_clock::now());
  feed->warn("from the feed");
  EXPECT(feed->is_open() && feed->activity().step == 4);
}

void take_a_step(tt::Run& run) {
  const tt::Counts counts{.samples = 1, .tokens = 8};
  run.step_begin();
  {
    const tt::TimeScope scope = run.time(tt::StepPart::forward);
    run.logs().add_mean("accuracy", 0.5);
  }
  run.substep_end(1.0, counts);
  if (run.has_pre_optimizer_hooks()) run.pre_optimizer_step();
  run.optimizer_step();
  run.step_end(torch::full({}, 3.0), counts);
}

void stored_run(const fs::path& folder, const fs::path& output_dir) {
  const fs::path file = output_dir / "train_output.json";
  EXPECT(tt::read_train_output(file).global_step == 4);
  EXPECT(tt::read_train_output(file, tt::WithHistory::no).log_history.empty());
  EXPECT(fs::exists(tt::write_report(output_dir)) && fs::exists(tt::write_report(output_dir, folder / "own.html")));
  EXPECT(throws<tt::InputError>([&] { tt::check_output_dir({.output_dir = output_dir}); }));

  Recorder all;
  Recorder evaluations;
  EXPECT(tt::sync_run(output_dir, all).ended && all.info.replay && all.status == tt::RunStatus::finished);
  const tt::SyncOptions options{.status = tt::RunStatus::killed,
                                .number = 1,
                                .patience = 1,
                                .filter = [](tt::Record& record) { return record.kind == tt::RecordKind::eval; },
                                .warn = [](const std::string&) {}};
  EXPECT(tt::sync_run(output_dir, evaluations, options).delivered == 2 && evaluations.records.size() == 2);
}

void own_loop(const fs::path& folder) {
  const std::shared_ptr<std::FILE> stream{std::tmpfile(), [](std::FILE* file) { std::fclose(file); }};
  std::map<std::string, int> calls;
  const auto spans = std::make_shared<Spans>();
  int answer = 42;

  tt::RunSetup setup;
  add_every_callback(setup, folder, stream.get());
  add_every_lambda(setup, calls);
  const EveryHook& hooks = setup.add_callback(std::make_shared<EveryHook>());
  const Recorder& recorder = setup.add_tracker(std::make_shared<Recorder>());
  setup.attach(answer);
  setup.attach(std::string{"owned"});
  const auto bytes = [] {
    return tt::ModelBytes{.parameters = 8, .buffers = 4, .gradients = 8, .optimizer_state = 16};
  };
  setup.attach(tt::ModelFootprint{.total = bytes, .on_host = bytes, .on_accelerator = bytes});
  setup.add_metadata({{"data", "made up"}});
  EXPECT(setup.find_callback<EveryHook>() == &hooks && setup.find_callback<tt::Monitor>() == nullptr);

  const tt::Environment environment{.clock = steady_seconds,
                                    .device = std::make_shared<OwnDevice>(),
                                    .group = std::make_shared<tt::Group>(),
                                    .warn = [](const std::string&) {}};
  tt::Run run{every_argument(folder / "loop"), environment};
  run.add_all(setup);
  run.on_train_begin([&](tt::Context& ctx) {
    ctx.hold_until_over(std::make_shared<int>());
    ctx.observe_spans(spans);
    ctx.filter_tracked_records([](tt::Record& record) { return record.kind != tt::RecordKind::system; });
  });
  run.on_save([&](tt::Context& ctx) { EXPECT(ctx.checkpoint() == folder / "saved"); });
  EXPECT(run.metadata().at("data") == "made up" && run.args().max_steps == 4);
  run.lock_output_dir();
  run.plan_steps(4);
  run.begin();
  run.epoch_begin();
  json halfway;
  while (!run.should_stop()) {
    take_a_step(run);
    if (run.should_evaluate()) {
      tt::Logs logs;
      tt::Context ctx = run.evaluation_context(logs);
      ctx.logs.add_mean("eval_loss", 1.0);
      run.combine(logs);
      run.log_evaluation(logs);
    }
    if (!run.should_save()) continue;
    run.records_barrier()();
    if (halfway.is_null()) {
      halfway = run.save_state();
      run.saved(folder / "saved");
    } else {
      run.saved(folder / "saved", [] {});
    }
  }
  EXPECT(run.is_inside_epoch() && !run.is_killed() && run.state().global_step == 4 && run.output().global_step == 4);
  run.epoch_end();
  use_the_context(run.context());
  const tt::TrainOutput output = run.end();

  EXPECT(output.status == tt::RunStatus::finished && output.stop_reason == "max_steps");
  EXPECT(near(output.training_loss, 2) && output.num_input_tokens_seen == 64 && output.checkpoints == 2);
  EXPECT(output.model_load_time && output.metrics.contains("total_flops") && output.trackers.size() >= 4);
  EXPECT(output.metrics.number("gpu_memory_peak_gib") == 0.5 && output.time.named.contains("own work"));
  EXPECT(std::ranges::count(output.warnings, "from the context") == 1 && tt::diagnose(output) == output.findings);
  EXPECT(calls == hooks.calls && calls.size() == 12 && calls["step_end"] == 4 && calls["evaluate"] == 2);
  EXPECT(recorder.records.size() == 5 && recorder.info.args.run_name == "guard" && spans->count > 0);
  for (const char* name : {"trace.json", "own.csv", "own.prom", "events/guard", "loop/report.html"}) {
    expect(fs::exists(folder / name), name, __LINE__);
  }
  stored_run(folder, folder / "loop");

  tt::Run resumed{{}, {.warn = [](const std::string&) {}}};
  const EveryHook& again = resumed.add_callback(EveryHook{});
  const Recorder& muted = resumed.add_tracker(Recorder{});
  resumed.on_train_begin([](tt::Context& ctx) {
    ctx.filter_tracked_records([](tt::Record&) { return true; }, json::object());
    ctx.mute_trackers();
  });
  resumed.load_state(halfway, folder / "saved");
  resumed.begin();
  resumed.set_epoch(0.75);
  resumed.step_begin();
  resumed.substep_end();
  resumed.substep_end({.samples = 1});
  resumed.substep_end(1.0);
  resumed.step_end(1.0);
  resumed.log();
  EXPECT(again.loaded == 7 && resumed.state().resumed && resumed.state().epoch == 0.75);
  resumed.step_begin();
  resumed.step_end();
  resumed.step_begin();
  resumed.step_end({.samples = 1});
  resumed.fail(std::make_exception_ptr(tt::IoError{"on purpose"}));
  EXPECT(resumed.output().status == tt::RunStatus::failed && resumed.output().global_step == 5);
  EXPECT(again.calls.at("exception") == 1 && muted.records.empty());

  tt::Run unbegun;
  unbegun.load_state(halfway);
  unbegun.fail();
  static_assert(noexcept(unbegun.fail(nullptr)));
}

void configs(const fs::path& folder) {
  const fs::path file = folder / "config.json";
  std::ofstream{file} << R"({"max_steps": 3, "flag": true, "rate": 0.5, "name": "n", "path": "p", "list": [1, 2],
    "map": {"a": 1}, "kind": "cosine", "parts": [{"a": 1}, {"a": 2}], "monitor": {"grad_norm": true},
    "callbacks": {"own": {}, "mfu": {"peak_flops": 1e12}}, "trackers": {"own": {}}})";
  const tt::Config config = tt::Config::load(file, {"max_steps=5"});
  EXPECT(tt::read_arguments(config).max_steps == 5 && tt::read_arguments(config, {.run_name = "r"}).run_name == "r");
  EXPECT(tt::Config::load(file).require<int>("max_steps") == 3 && tt::Config{}.keys().empty());
  EXPECT(tt::Config::from_json({{"a", 1}}).contains("a") &&
         tt::Config::from_json({{"a", 1}}, {"a=2"}).get("a", 0) == 2);
  EXPECT(throws<tt::InputError>([&] { config.refuse_unknown_keys(); }));

  std::optional<double> rate;
  auto kind = tt::SchedulerType::constant;
  EXPECT(config.read("rate", rate) && rate == 0.5 && !config.read("absent", rate) && config.get("flag", false));
  EXPECT(config.read_choice("kind", kind, tt::scheduler_type_names) && kind == tt::SchedulerType::cosine);
  EXPECT(config.require<std::string>("name") == "n" && config.require<fs::path>("path").filename() == "p");
  EXPECT(config.get("list", std::vector<std::int64_t>{}).size() == 2 && config.json("list").is_array());
  EXPECT(config.get("map", std::map<std::string, float>{}).at("a") == 1 && config.section("map").contains("a"));
  EXPECT(config.sections("parts").at(1).get("a", 0U) == 2 && config.checked([] { return 1; }) == 1);
  EXPECT(throws<tt::InputError>([&] { config.refuse("name", "on purpose"); }));

  tt::Registry registry;
  registry.add_callback("own", [](const tt::Config&) { return EveryHook{}; }).add_tracker("own", [](const tt::Config&) {
    return std::make_shared<Recorder>();
  });
  tt::RunSetup setup;
  tt::configure(setup, config, registry);
  tt::configure(setup, tt::Config{});
  EXPECT(setup.find_callback<EveryHook>() && setup.find_callback<tt::Mfu>()->options().peak_flops == 1e12);

  const tt::Monitor monitor{tt::MonitorOptions{.learning_rate = false,
                                               .epoch = true,
                                               .train_loss = true,
                                               .validation_loss = true,
                                               .additional_metrics = false,
                                               .grad_norm = false,
                                               .gpu_utilization = false,
                                               .cpu_utilization = false,
                                               .checkpoint = false,
                                               .train_loss_name = "renamed",
                                               .validation_loss_name = "eval_loss",
                                               .mute = false}};
  tt::Record record{.logs = {{"loss", 1}, {"other", 2}}};
  EXPECT(monitor.filter()(record) && record.logs.size() == 1 && record.logs.contains("renamed"));
  EXPECT(!tt::Monitor{}.options().grad_norm && !tt::Monitor::from_config().options().grad_norm);
  EXPECT(tt::Monitor::from_config({{"grad_norm", true}}).options().grad_norm);
  EXPECT(tt::Monitor::from_config(file).options().grad_norm);
  EXPECT(tt::Monitor::from_config(file.string()).options().grad_norm);
}

void data() {
  const std::vector<std::int64_t> lengths{4, 4, 2, 2, 2, 2, 1, 1};
  tt::LengthBatches batches{lengths, tt::LengthBatchesOptions{.max_tokens = 8, .max_samples = 2, .seed = 1U}};
  std::size_t samples = 0;
  for (const tt::LengthBatches::Iterator::value_type& batch : batches) samples += batch.size();
  EXPECT(batches.size() == 4 && samples == 8 && tt::LengthBatches::Iterator{batches, 4} == tt::LengthBatches::end());
  batches.load_state(batches.save_state());

  tt::Prefetch prepared{batches, tt::PrefetchOptions{.batches = 2, .device = torch::kCPU},
                        [](const std::vector<std::size_t>& batch) { return torch::ones({std::ssize(batch)}); }};
  static_assert(std::ranges::input_range<decltype(prepared)>);
  static_assert(std::same_as<decltype(prepared)::Iterator::value_type, at::Tensor>);
  static_assert(!decltype(prepared)::wraps_a_loader && decltype(prepared)::gives_batches_away);
  std::int64_t elements = 0;
  for (auto batch = prepared.begin(); batch != prepared.end(); batch++) elements += (*batch).numel();
  EXPECT(prepared.size() == 4 && elements == 8);
  prepared.load_state(prepared.save_state());
  static_assert(std::same_as<decltype(tt::Prefetch{batches}), tt::Prefetch<tt::LengthBatches&>>);

  const Twins twins;
  tt::Shard shard{batches, twins};
  static_assert(std::same_as<decltype(shard), tt::Shard<tt::LengthBatches&>> && decltype(shard)::gives_batches_away);
  static_assert(std::input_iterator<decltype(shard)::Iterator>);
  samples = 0;
  for (auto batch = shard.begin(); batch != shard.end(); batch++) samples += (*batch).size();
  EXPECT(shard.size() == 2 && samples == 4);
  shard.load_state(shard.save_state());

  tt::SeededSampler sampler{8, 1};
  tt::SeededSampler of_a_rank{8, 1, twins};
  sampler.seek(0);
  sampler.reset();
  of_a_rank.seek(0, 1);
  of_a_rank.reset(8);
  EXPECT(sampler.next(4)->size() == 4 && of_a_rank.next(2) == sampler.next(2));
  torch::serialize::OutputArchive written;
  sampler.save(written);
  std::string stored;
  written.save_to([&](const void* piece, std::size_t size) {
    stored.append(static_cast<const char*>(piece), size);
    return size;
  });
  torch::serialize::InputArchive read;
  read.load_from(stored.data(), stored.size());
  tt::SeededSampler loaded{8, 1};
  loaded.load(read);
  EXPECT(loaded.next(2) == sampler.next(2));
}

void layers_and_updates() {
  torch::nn::Linear model{4, 3};
  const at::Tensor input = torch::ones({2, 4});
  const at::Tensor targets = torch::ones({2}, torch::kLong);
  const auto loss = [&] {
    return tt::linear_cross_entropy(input, model->weight, targets, {.bias = model->bias, .ignore_index = -100});
  };
  EXPECT(torch::allclose(loss(), torch::cross_entropy_loss(model(input), targets), 1e-4, 1e-5));
  EXPECT(tt::linear_cross_entropy(input, model->weight, targets).numel() == 1);
  EXPECT(tt::dropout(input, 0.5, false).equal(input) && tt::dropout(input, 0.5, true).sizes() == input.sizes());
  {
    const tt::Autocast autocast{torch::kCPU, torch::kBFloat16};
    EXPECT(model(input).scalar_type() == torch::kBFloat16);
  }

  EXPECT(tt::decay_groups(*model).size() == 2);
  tt::AdamW optimizer{tt::decay_groups(model, torch::optim::AdamWOptions{0.01})};
  const double before = loss().item<double>();
  loss().backward();
  optimizer.step();
  EXPECT(optimizer.step(loss).defined() && optimizer.step_clipped(1).item<double>() > 0);
  optimizer.step_scaled(torch::ones({}));
  optimizer.step_scaled(torch::ones({}), torch::zeros({}, torch::kBool));
  optimizer.read_step_counts();
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  EXPECT(loss().item<double>() < before);
  EXPECT(tt::footprint(model).total().parameters == 60 &&
         tt::footprint(model, optimizer).on_host().optimizer_state > 0);

  tt::GradScaler scaler{tt::GradScalerOptions{.init_scale = 4, .growth_interval = 100}};
  scaler.scale(loss()).backward();
  EXPECT(scaler.step(optimizer).defined() && scaler.step(optimizer, 1).defined() && scaler.unscale(optimizer));
  scaler.adapt(false);
  EXPECT(scaler.loss_scale() == 2 && scaler.loss_scale_on(torch::kCPU).item<double>() == 2);
  tt::GradScaler restored;
  restored.load_state(scaler.save_state());
  EXPECT(restored.loss_scale() == 2);

  tt::register_flop_count("guard::own", [](tt::OperatorArguments given) { return static_cast<double>(given.size()); });
}

void safetensors(const fs::path& folder) {
  const torch::nn::Linear model{4, 3};
  const torch::nn::Linear copy{4, 3};
  const fs::path file = folder / "model.safetensors";
  tt::save_safetensors(model, file);
  EXPECT(tt::load_safetensors(*copy, file).bytes == 60 && copy->weight.equal(model->weight));

  const tt::RenameTensor same = [](const std::string& name) { return std::optional{name}; };
  const tt::SafetensorsContent content{.tensors = {{"weight", torch::ones({3, 4})}}, .metadata = {{"key", "value"}}};
  const tt::SaveSafetensorsOptions saving{
      .rename = same, .dtype = torch::kHalf, .max_shard_bytes = std::nullopt, .metadata = content.metadata};
  tt::save_safetensors(content.tensors, file, saving);
  EXPECT(tt::read_safetensors(file).metadata.at("key") == "value");
  EXPECT(tt::read_safetensors(file, torch::kCPU).tensors.at("weight").scalar_type() == torch::kHalf);
  const tt::LoadSafetensorsResult loaded =
      tt::load_safetensors(model, file, {.rename = same, .allow_missing = true, .allow_unexpected = true});
  const tt::LoadSafetensorsResult wanted{.bytes = 24, .missing = {"bias"}, .unexpected = {}, .metadata = {}};
  EXPECT(loaded.bytes == wanted.bytes && loaded.missing == wanted.missing && loaded.unexpected.empty());
}

void checkpoints(const fs::path& folder) {
  torch::nn::Linear model{4, 1};
  tt::AdamW optimizer{model->parameters(), torch::optim::AdamWOptions{0.1}};
  tt::GradScaler scaler;
  const tt::TrainingArguments args{.output_dir = folder / "checkpoints", .resume_from_checkpoint = true};
  {
    tt::Run run{args, tt::environment(torch::kCPU)};
    tt::Checkpoints saving{run};
    saving.add_model("model", model);
    saving.add_optimizer("optimizer", optimizer);
    saving.add_state("scaler", scaler);
    EXPECT(!saving.resume());
    run.begin();
    take_a_step(run);
    saving.save();
    saving.poll();
    saving.finish();
    run.end();
  }
  const at::Tensor saved = model->weight.clone();
  model->reset_parameters();
  tt::Run run{args};
  tt::Checkpoints loading{run, model, optimizer};
  loading.add_state("scaler", scaler);
  EXPECT(loading.resume() == args.output_dir / "checkpoint-1" && model->weight.equal(saved));
  loading.restore_random_state();
}

void trainer(const fs::path& folder) {
  torch::nn::Linear model{4, 1};
  tt::AdamW optimizer{model->parameters(), 0.01};
  std::vector<at::Tensor> batches(8, torch::ones({2, 4}));
  auto step = [&](const at::Tensor& batch, tt::Context& ctx) {
    EXPECT(&ctx.get<torch::nn::Linear>() == &model && &ctx.get<torch::optim::Optimizer>() == &optimizer);
    return tt::StepResult{.loss = model(batch).square().mean(), .counts = {.samples = 2}};
  };
  tt::Trainer first{model, optimizer, batches, step, every_argument(folder / "trainer"), tt::environment(torch::kCPU)};
  using Trainer = tt::Trainer<torch::nn::Linear&, tt::AdamW&, std::vector<at::Tensor>&, decltype(step)&>;
  static_assert(std::same_as<decltype(first), Trainer> && std::derived_from<Trainer, tt::RunSetup>);
  static_assert(move_only<Trainer>);
  first.set_evaluation(batches, [&](const at::Tensor& batch) { return model(batch).square().mean(); });
  first.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  Trainer moved = std::move(first);
  const auto hooks = std::make_shared<EveryHook>();
  const tt::TrainOutput output = moved.train({hooks});
  EXPECT(output.global_step == 4 && output.checkpoints == 2 && output.metrics.number("total_flops") > 0.0);
  EXPECT(hooks->calls["substep_end"] == 4 && hooks->calls["evaluate"] == 2);
  EXPECT(moved.output().global_step == 4 && moved.args().max_steps == 4 && moved.evaluate().contains("eval_loss"));
  EXPECT(tt::Trainer{model, optimizer, batches, step}.train().global_step == 8);
}

}  // namespace

int main() {
  const fs::path folder = fs::temp_directory_path() / ("torchtally-names-" + std::to_string(std::random_device{}()));
  fs::create_directories(folder);
  try {
    arguments_and_errors(folder);
    logs_and_values();
    plain_structs();
    groups();
    own_loop(folder);
    configs(folder);
    data();
    layers_and_updates();
    safetensors(folder);
    checkpoints(folder);
    trainer(folder);
    [[maybe_unused]] const bool keeps = tt::keep_freed_memory();
  } catch (const std::exception& error) {
    expect(false, error.what(), __LINE__);
  }
  fs::remove_all(folder);
  return failures == 0 ? 0 : 1;
}
