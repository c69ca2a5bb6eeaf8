#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/files.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/detail/support/os/page_cache.hpp"
#include "torchtally/detail/time/load_trace.hpp"
#include "torchtally/torch/allocation_failure.hpp"
#include "torchtally/torch/safetensors.hpp"
#include "torchtally/torch/trainer.hpp"

namespace measured_load_tests {
namespace {

namespace tt = torchtally;
using support::figure;
using Tensors = std::map<std::string, torch::Tensor>;

constexpr std::int64_t too_many = std::int64_t{1} << 56;

tt::Logs summary_of(const tt::ModelLoadTimer& timer, std::int64_t trained_bytes = 0) {
  tt::Run run;
  run.add_callback(timer);
  run.attach(tt::ModelFootprint{.total = [=] { return tt::ModelBytes{.parameters = trained_bytes}; }});
  run.begin();
  return run.end().metrics;
}

/// False where the file system keeps the file in memory, or does not say.
bool drop_from_page_cache(const std::filesystem::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY);
  ::fsync(file);
  ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  ::close(file);
  const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path));
  const auto pages = tt::detail::platform::cached_pages(path, size);
  return pages && pages->among(0, size) == 0;
}

TEST_CASE("a measured load converts to the same values, and times plain reads on the way") {
  const auto [in_file, in_model] =
      GENERATE(std::pair{torch::kBFloat16, torch::kFloat}, std::pair{torch::kFloat, torch::kBFloat16});
  const support::TempDir dir;
  // The first is larger than all the file's data when it is widened, and takes two slices.
  const Tensors saved{{"a", torch::rand({(1 << 21) + 5}).to(in_file)},
                      {"b", torch::rand({3, 2}).to(in_file)},
                      {"c", torch::rand({0}).to(in_file)}};
  tt::save_safetensors(saved, dir.path());
  const Tensors model{{"a", torch::empty({(1 << 21) + 5}, in_model)},
                      {"b", torch::empty({2, 3}, in_model).t()},
                      {"c", torch::empty({0}, in_model)}};
  const tt::detail::LoadTrace trace;
  tt::load_safetensors(model, dir.path());
  for (const auto& [name, tensor] : saved) CHECK(model.at(name).equal(tensor.to(in_model)));
  REQUIRE(trace.loads().size() == 3);
  for (const auto& load : trace.loads()) {
    CHECK(load.model_bytes == (in_model == torch::kFloat ? 2 * load.bytes : load.bytes / 2));
    CHECK((load.plain_bytes > 0) == (load.bytes > 0));
    CHECK((load.convert_seconds > 0) == (load.bytes > 0));
  }
}

TEST_CASE("building an fp32 model is not counted twice for a bf16 file and an adapter") {
  const support::TempDir dir;
  tt::save_safetensors(torch::nn::Linear{10, 10}, dir / "base", {.dtype = torch::kBFloat16});
  tt::save_safetensors(Tensors{{"lora", torch::ones({10})}}, dir / "adapter");
  double now = 0;
  const tt::ModelLoadTimer timer{{.clock = [&] { return now; }}};
  auto model = timer.measure([&] {
    now += 1e6;  // The real reads vanish beside this.
    return torch::nn::Linear{10, 10};
  });
  timer.measure([&] { tt::load_safetensors(model, dir / "base"); });
  timer.measure([&] {
    model->register_parameter("lora", torch::zeros({10}));
    tt::load_safetensors(model, dir / "adapter", {.allow_missing = true});
  });
  const tt::Logs logs = summary_of(timer, 480);
  CHECK(figure(logs, "predicted_load_time") == Catch::Approx(1e6));
  CHECK(figure(logs, "model_load_build_time") == Catch::Approx(1e6));
}

TEST_CASE("a timer keeps no weight in memory") {
  const support::TempDir dir;
  tt::save_safetensors(Tensors{{"a", torch::ones({1})}}, dir.path());
  float value = 0;
  bool is_freed = false;
  const tt::ModelLoadTimer timer;
  {
    const Tensors model{{"a", torch::from_blob(&value, {1}, [&](void*) { is_freed = true; })}};
    timer.measure([&] { tt::load_safetensors(model, dir.path()); });
  }
  CHECK(value == 1);
  CHECK(is_freed);
}

TEST_CASE("a load tells storage from the page cache") {
  const support::TempDir dir;
  const Tensors model{{"a", torch::ones({10'000})}, {"b", torch::ones({5000})}};
  tt::save_safetensors(model, dir.path());
  if (!drop_from_page_cache(dir / "model.safetensors")) SKIP("this file system does not show an uncached file");
  const auto load = [&] {
    const tt::ModelLoadTimer timer;
    timer.measure([&] { tt::load_safetensors(model, dir.path()); });
    return summary_of(timer);
  };
  const tt::Logs cold = load();
  CHECK(figure(cold, "model_load_storage_bytes") == 60'000);
  CHECK(figure(cold, "model_load_cached_bytes") == 0);
  CHECK(figure(cold, "model_load_convert_time") == 0);
  const tt::Logs warm = load();
  CHECK(figure(warm, "model_load_storage_bytes") == 0);
  CHECK(figure(warm, "model_load_cached_bytes") == 60'000);
}

TEST_CASE("LibTorch's want of memory in a load is an OutOfMemoryError, and still an allocation failure") {
  const tt::ModelLoadTimer timer;
  const bool on_a_device = GENERATE(false, true);
  try {
    timer.measure([&] {
      if (on_a_device) C10_THROW_ERROR(OutOfMemoryError, "Tried to allocate 2 GiB");
      return torch::empty({too_many});
    });
    FAIL("nothing was thrown");
  } catch (const tt::OutOfMemoryError& error) {
    const std::string cause = tt::allocation_failure(std::current_exception()).value();
    CHECK_THAT(cause, Catch::Matchers::ContainsSubstring("to allocate"));
    CHECK_THAT(error.what(), Catch::Matchers::EndsWith(cause));
    CHECK_THROWS_AS(std::rethrow_if_nested(error), c10::Error);
  }
  CHECK_THROWS_AS(timer.measure([] { return torch::empty({-1}); }), c10::Error);
}

TEST_CASE("a Trainer that runs out of memory in its first step reports its load time") {
  const support::TempDir dir;
  double now = 0;
  const tt::ModelLoadTimer timer{{.clock = [&] { return now; }}};
  auto model = timer.measure([&] {
    now += 3;
    return torch::nn::Linear{2, 1};
  });
  torch::optim::SGD optimizer{model->parameters(), 0.1};
  std::vector<torch::Tensor> batches{torch::ones({1, 2})};
  const auto step = [](const torch::Tensor&) { return tt::StepResult{torch::empty({too_many}).sum(), {.samples = 1}}; };
  tt::Trainer trainer{model, optimizer, batches, step, {.output_dir = dir / "out", .max_steps = 1}};
  trainer.add_callback(timer);
  CHECK_THROWS_AS(trainer.train(), tt::OutOfMemoryError);
  CHECK(nlohmann::json::parse(support::read_file(dir / "out/train_output.json")).at("model_load_time") == 3);
}

}  // namespace
}  // namespace measured_load_tests
