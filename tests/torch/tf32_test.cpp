#include <optional>
#include <stdexcept>
#include <string>
#include <torchtally/torchtally.hpp>
#include <utility>
#include <vector>

#include "support/files.hpp"
#include "support/torch_test.hpp"

namespace {

/// Through the older getters, which also throw if LibTorch's two sets of switches disagree.
std::pair<bool, bool> cublas_and_cudnn() {
  return {at::globalContext().allowTF32CuBLAS(), at::globalContext().allowTF32CuDNN()};
}

constexpr std::pair libtorchs_tf32{false, true};

struct Tf32Toy {
  torch::nn::Linear model{2, 1};
  std::vector<torch::Tensor> data{2, torch::ones({1, 2})};
  std::vector<std::pair<bool, bool>> seen{};

  auto step() {
    return [this](const torch::Tensor& batch) {
      seen.push_back(cublas_and_cudnn());
      return model(batch).sum();
    };
  }

  auto trainer(const torchtally::TrainingArguments& args) {
    torchtally::Trainer made{model, torch::optim::SGD{model->parameters(), 0.1},
                             data,  step(),
                             args,  torchtally::Environment{.warn = [](const std::string&) {}}};
    made.set_evaluation(data, step());
    return made;
  }
};

}  // namespace

TEST_CASE("tf32 sets both switches for training and evaluation, and puts them back") {
  const auto tf32 = GENERATE(std::optional<bool>{}, std::optional{true}, std::optional{false});
  Tf32Toy toy;
  auto trainer = toy.trainer({.tf32 = tf32});
  CHECK(cublas_and_cudnn() == libtorchs_tf32);
  const torchtally::TrainOutput output = trainer.train();
  CHECK(cublas_and_cudnn() == libtorchs_tf32);
  trainer.evaluate();
  CHECK(cublas_and_cudnn() == libtorchs_tf32);
  CHECK(toy.seen == std::vector(4, tf32 ? std::pair{*tf32, *tf32} : libtorchs_tf32));
  const std::vector<std::string> no_units{"[Run] tf32 has no effect on 'cpu', which has no TF32 units"};
  CHECK(output.warnings == (tf32 == true ? no_units : std::vector<std::string>{}));
}

TEST_CASE("tf32 puts back the program's own setting, also after a failure") {
  at::globalContext().setFloat32MatmulPrecision("medium");
  Tf32Toy toy;
  auto trainer = toy.trainer({.tf32 = false});
  trainer.on_step_end([](torchtally::Context&) { throw std::runtime_error{"planted"}; });
  CHECK_THROWS_WITH(trainer.train(), "planted");
  CHECK(at::globalContext().float32MatmulPrecision() == at::Float32MatmulPrecision::MEDIUM);
  CHECK(cublas_and_cudnn() == std::pair{true, true});
  at::globalContext().setFloat32MatmulPrecision("highest");
}

TEST_CASE("Runs of your own loops follow tf32, in whichever order they end") {
  torchtally::Run first{{.tf32 = true}};
  std::optional<torchtally::Run> second{std::in_place, torchtally::TrainingArguments{.tf32 = false}};
  first.begin();
  CHECK(cublas_and_cudnn() == std::pair{true, true});
  second->begin();
  CHECK(first.end().warnings.empty());
  CHECK(cublas_and_cudnn() == std::pair{false, false});
  second.reset();
  CHECK(cublas_and_cudnn() == libtorchs_tf32);
}

TEST_CASE("A resume warns of a change of tf32") {
  const support::TempDir folder;
  Tf32Toy toy;
  toy.trainer({.output_dir = folder.path(), .max_steps = 1, .save_steps = 1}).train();
  const auto output =
      toy.trainer({.output_dir = folder.path(), .max_steps = 2, .resume_from_checkpoint = true, .tf32 = false}).train();
  REQUIRE(output.warnings.size() == 1);
  CHECK_THAT(output.warnings[0], Catch::Matchers::ContainsSubstring("tf32 was unset and is now false"));
}
