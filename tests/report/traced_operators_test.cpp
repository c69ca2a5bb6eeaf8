// The operators in a trace.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <nlohmann/json.hpp>

#include "support/files.hpp"
#include "support/scripted_run.hpp"
#include "torchtally/callbacks/detail/trace_events.hpp"
#include "torchtally/callbacks/trace.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/face/step_watch.hpp"

namespace traced_operators_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using nlohmann::json;
using tt::detail::OperatorSpan;
using tt::detail::TraceEvents;
using Lines = std::vector<std::string>;

/// Stands for a Profile. It gives the same operators for each step that some observer wants.
struct ScriptedProfile final : tt::detail::StepWatcher {
  support::Script* script = nullptr;
  double seconds_a_call = 0.25;
  std::vector<OperatorSpan> operators{{"aten::mm", "fc", "[2x3] [3x4]", 0, 0.125, 0.5},
                                      {"aten::sum", "", "", 2, 0.5, 0.25}};
  std::vector<std::int64_t> recorded;

  void begin_step(tt::Context& /*ctx*/) noexcept override { script->now += seconds_a_call; }
  void end_micro_batch(tt::Context& /*ctx*/) noexcept override {}
  void end_step(tt::Context& ctx) noexcept override {
    script->now += seconds_a_call;
    const std::int64_t step = ctx.state.global_step + 1;
    const auto& observers = tt::detail::services_of(ctx).insight().observers;
    if (std::ranges::none_of(observers, [&](const auto& each) { return each->first_wanted(step) == step; })) return;
    recorded.push_back(step);
    for (const auto& observer : observers) observer->on_operators(step, operators);
  }
};

struct Traced {
  void train(const std::vector<tt::TraceOptions>& traces) {
    profile->script = &script;
    profile->account = tt::detail::profile_account;
    tt::Run run{{}, script.environment()};
    for (const tt::TraceOptions& options : traces) run.add_callback(tt::Trace{options});
    run.on_train_begin([&](tt::Context& ctx) { tt::detail::services_of(ctx).watch_steps(profile); });
    run.begin();
    for (int step = 0; step < 5; ++step) script.step(run, 1, 1);
    run.end();
  }

  [[nodiscard]] json events_in(const std::string& file) const {
    return json::parse(support::read_file(folder / file)).at("traceEvents");
  }

  support::TempDir folder;
  support::Script script;
  std::shared_ptr<ScriptedProfile> profile = std::make_shared<ScriptedProfile>();
};

/// Each operator's track, name, start and length in seconds, and arguments.
Lines operators_among(const json& events) {
  std::map<int, std::string> tracks;
  Lines lines;
  for (const json& event : events) {
    if (event.at("name") == "thread_name") tracks[event.at("tid")] = event.at("args").at("name");
    if (event.value("cat", "") != "operator") continue;
    lines.push_back(fmt::format("{}: {} {} {} {}", tracks.at(event.at("tid")), event.at("name").get<std::string>(),
                                event.at("ts").get<double>() / 1e6, event.at("dur").get<double>() / 1e6,
                                event.at("args").dump()));
  }
  return lines;
}

TEST_CASE_METHOD(Traced, "each trace has the operators of its own steps, on a track for each thread") {
  train({{.first_step = 2, .steps = 1, .path = folder / "a.json"},
         {.first_step = 4, .steps = 9, .path = folder / "b.json"}});
  CHECK(profile->recorded == std::vector<std::int64_t>{2, 4, 5});
  CHECK(operators_among(events_in("a.json")) ==
        Lines{R"(operators: aten::mm 1.875 0.5 {"module":"fc","shapes":"[2x3] [3x4]"})",
              "operators of thread 2: aten::sum 2.25 0.25 {}"});
  const Lines later = operators_among(events_in("b.json"));
  REQUIRE(later.size() == 4);
  CHECK_THAT(later[2], ContainsSubstring("aten::mm 6.375 0.5"));
  CHECK(script.warnings.empty());
}

TEST_CASE_METHOD(Traced, "a trace is valid JSON whatever its operators are, and however quick the profile is") {
  profile->seconds_a_call = 0;
  profile->operators = {{"a\"b\\", "\xFF\n", "{}\x1b", 0, 0, 1}, {"untimed", "", "", 0, tt::detail::not_a_number(), 1}};
  train({{.first_step = 3, .steps = 1, .path = folder / "a.json"}});
  CHECK(operators_among(events_in("a.json")) ==
        Lines{"operators: a\"b\\ 2 1 {\"module\":\"\xEF\xBF\xBD\\n\",\"shapes\":\"{}\\u001b\"}"});
}

TEST_CASE("operators that come before the spans of their step wait for them") {
  TraceEvents events{1, 3, 0};
  const std::vector<OperatorSpan> operators{{"aten::mm", "", "", 0, 1, 2}};
  for (const std::int64_t step : {1, 2, 3}) events.on_operators(step, operators);
  events.on_span({.name = tt::detail::profile_account, .step = 1, .start = 0, .seconds = 10});  // A user's named work.
  events.on_span({tt::Phase::callbacks, tt::detail::profile_account, 1, 10, 1});
  events.on_span({tt::Phase::callbacks, tt::detail::profile_account, 1, 15, 1});
  events.on_span({tt::Phase::callbacks, tt::detail::profile_account, 2, 20, 1});
  CHECK(operators_among(json::parse('[' + events.close() + ']')) ==
        Lines{"operators: aten::mm 12 2 {}", "operators: aten::mm 22 2 {}"});
  CHECK_FALSE(events.first_wanted(1));
}

TEST_CASE("too many operators stay within a trace's limit, and leave room for the later steps") {
  const bool operators_come_first = GENERATE(false, true);
  TraceEvents events{1, 2, 0};
  const tt::Span origin{tt::Phase::callbacks, tt::detail::profile_account, 1, 0, 1};
  const std::vector<OperatorSpan> operators{{"aten::cat", "", std::string(std::size_t{1} << 20U, 'x'), 0, 0, 1}};
  if (!operators_come_first) events.on_span(origin);
  for (int call = 0; call < 120; ++call) events.on_operators(1, operators);
  CHECK(events.is_cut());
  CHECK_FALSE(events.first_wanted(2));
  if (operators_come_first) events.on_span(origin);
  events.on_span({tt::Phase::step, "", 2, 5, 1});
  const std::string text = events.close();
  CHECK(text.size() > TraceEvents::most_bytes / 2);
  CHECK(text.size() < TraceEvents::most_bytes);
  CHECK(text.rfind("step 2") != std::string::npos);
}

}  // namespace
}  // namespace traced_operators_tests
