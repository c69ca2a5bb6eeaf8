#include <torch/csrc/jit/api/module.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "support/torch_test.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/torch/footprint.hpp"
#include "without_torch.hpp"

namespace loaded_size_tests {
namespace {

template <class Result>
std::optional<std::int64_t> loaded_bytes(const Result& result) {
  const torchtally::ModelLoadTimer timer;
  timer.measure([&]() -> const Result& { return result; });
  return timer.bytes();
}

TEST_CASE("a load's size is that of the model that the loader returns, in any form") {
  const torch::nn::BatchNorm1d norm{10};
  constexpr std::int64_t bytes = (4 * 10 * 4) + 8;  // Two parameters, two statistics and a count.
  CHECK(loaded_bytes(norm) == bytes);
  CHECK(loaded_bytes(*norm) == bytes);
  CHECK(loaded_bytes(norm.ptr()) == bytes);
  CHECK(loaded_bytes(std::optional{norm}) == bytes);

  torch::jit::Module script{"Script"};
  script.register_parameter("weight", torch::ones({5}), /*is_buffer=*/false);
  CHECK(loaded_bytes(script) == 20);

  CHECK_FALSE(loaded_bytes(torch::nn::Linear{nullptr}));
  CHECK_FALSE(loaded_bytes(std::unique_ptr<torch::nn::Linear>{}));
  CHECK_FALSE(loaded_bytes(std::make_shared<int>(1)));
  CHECK_FALSE(loaded_bytes(torch::ones({5})));
}

TEST_CASE("a file without LibTorch weighs a model as the other files of the program do") {
  CHECK(without_torch::loaded_bytes(torch::nn::Linear{4, 2}.ptr()) == 40);
  CHECK_FALSE(without_torch::loaded_bytes(nullptr));
}

}  // namespace
}  // namespace loaded_size_tests
