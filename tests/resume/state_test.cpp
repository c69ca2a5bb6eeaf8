// Every kind of state that a checkpoint can hold.

#include <catch2/generators/catch_generators_range.hpp>

#include "resume/toy.hpp"
#include "support/thread_group.hpp"

namespace resume {
namespace {

struct Cursor {
  json value;
  [[nodiscard]] json save_state() const { return value; }
  void load_state(const json& state) { value = state; }
};

struct CursorCallback : tt::Callback {
  json value;
  [[nodiscard]] json save_state() const override { return value; }
  void load_state(const json& state) override { value = state; }
};

json nested(int levels) {
  json value = 1;
  for (int level = 0; level < levels; ++level) value = json::array({std::move(value)});
  return value;
}

/// Tensors of every kind, whose values follow from `scale`.
std::map<std::string, Tensor> odd_tensors(double scale) {
  const Tensor dense = torch::arange(8.0).view({2, 4}) * scale;
  return {{"expanded", dense[0].clone().expand({3, 4})},
          {"overlapping", dense.flatten().clone().unfold(0, 4, 2)},
          {"transposed", dense.clone().t()},
          {"empty", torch::empty({0, 3})},
          {"sparse", dense.to_sparse()},
          {"uncoalesced", torch::sparse_coo_tensor(torch::tensor({{1, 1}}), dense[1].narrow(0, 0, 2).clone(), {3})},
          {"csr", dense.to_sparse_csr()},
          {"bsc", dense.to_sparse_bsc({2, 2})},
          {"complex", torch::complex(dense, dense).to(torch::kComplexDouble)},
          {"conjugate", torch::complex(dense, dense).conj()},
          {"quantized", torch::quantize_per_tensor(dense, scale, 1, torch::kQInt8)},
          {"by_channel",
           torch::quantize_per_channel(dense, torch::tensor({scale, scale}), torch::tensor({0, 1}), 0, torch::kQUInt8)},
          {"nested", torch::_nested_tensor_from_tensor_list({dense[0], dense[1].narrow(0, 0, 2)})}};
}

Tensor values_of(const Tensor& tensor) {
  if (tensor.is_nested()) return tensor.to_padded_tensor(0);
  return tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense();
}

struct Twelve : torch::data::datasets::BatchDataset<Twelve, std::vector<std::size_t>> {
  std::vector<std::size_t> get_batch(c10::ArrayRef<std::size_t> indices) override { return indices.vec(); }
  [[nodiscard]] std::optional<std::size_t> size() const override { return 12; }
};

}  // namespace

TEST_CASE("a variable is restored the way in which training changes it") {
  struct State {
    Tensor start = torch::zeros({2});
    Tensor assigned = start;
    Tensor written = torch::zeros({2});
    Tensor view = written.narrow(0, 1, 1);
    Tensor late;
    Tensor dropped = torch::ones({1});
  };
  across_a_resume<State>(
      [](Toy& toy, State& state) {
        toy.trainer.add_tensor("assigned", state.assigned);
        toy.trainer.add_tensor("written", state.written);
        toy.trainer.add_tensor("late", state.late);
        toy.trainer.add_tensor("dropped", state.dropped);
        after_step(toy, 1, [&] {
          state.assigned = state.assigned + (toy.weight * 3);  // With a graph, and of another type.
          state.written += 5;
          state.late = torch::arange(6).view({2, 3}).t();
          state.dropped = Tensor{};
        });
      },
      [](Toy&, State& state) {
        CHECK(torch::equal(state.assigned, torch::full({2}, 3.0, torch::kDouble)));
        CHECK_FALSE(state.assigned.requires_grad());
        CHECK(torch::equal(state.start, torch::zeros({2})));
        CHECK(state.view.item<double>() == 5);
        CHECK(torch::equal(state.late, torch::arange(6).view({2, 3}).t()));
        CHECK(state.late.stride(0) == 1);
        CHECK_FALSE(state.dropped.defined());
      });
}

TEST_CASE("every buffer that LibTorch can hold resumes") {
  using Tensors = std::map<std::string, Tensor>;
  const bool as_variables = GENERATE(false, true);
  across_a_resume<Tensors>(
      [&](Toy& toy, Tensors& tensors) {
        tensors = odd_tensors(toy.trainer.args().max_steps == 2 ? 2 : 1);
        for (auto& [name, tensor] : tensors) {
          if (as_variables) toy.trainer.add_tensor(name, tensor);
          if (!as_variables) toy.model.register_buffer(name, tensor);
        }
        toy.model.register_buffer("undefined", {});
      },
      [](Toy&, Tensors& tensors) {
        for (const auto& [name, expected] : odd_tensors(2)) {
          CAPTURE(name);
          CHECK(tensors.at(name).layout() == expected.layout());
          CHECK(tensors.at(name).scalar_type() == expected.scalar_type());
          CHECK(torch::equal(values_of(tensors.at(name)), values_of(expected)));
        }
        CHECK(tensors.at("expanded").stride(0) == 0);
        CHECK_FALSE(tensors.at("uncoalesced").is_coalesced());
      });
}

TEST_CASE("a callback keeps tensors in the same checkpoint") {
  struct Sum : tt::TensorCallback {
    Tensor total = torch::zeros({1}, torch::kDouble);
    double factor = 1;
    void on_step_end(tt::Context& ctx) override { total += ctx.get<nn::Module>().parameters()[0].detach() * factor; }
    [[nodiscard]] std::map<std::string, Tensor> save_tensors() const override { return {{"a total", total}}; }
    void load_tensors(const std::map<std::string, Tensor>& tensors) override { total = tensors.at("a total"); }
  };
  using Sums = std::array<Sum*, 2>;
  across_a_resume<Sums>(
      [](Toy& toy, Sums& sums) {
        for (Sum*& sum : sums) sum = &toy.trainer.add_callback(Sum{});
        sums[1]->factor = 2;
      },
      [](Toy&, Sums& sums) {
        CHECK(sums[0]->total.item<double>() == 10);
        CHECK(sums[1]->total.item<double>() == 20);
      });
}

TEST_CASE("a state that is large, deep, binary or not UTF-8 is read back as it was saved") {
  const int kind = GENERATE(range(0, 3));
  const json value = kind == 0   ? json{{"text", std::string(115'000'000, 'x')}, {"list", std::vector<int>(4'100'000)}}
                     : kind == 1 ? nested(150)
                                 : json{json::binary({1, 2}, 7), "latin-1 \xE9", -INFINITY};
  const auto check = [&](const json& loaded) {
    const bool is_same = loaded == value;
    CHECK(is_same);
  };
  if (kind != 0) {
    across_a_resume<Cursor>(
        [&](Toy& toy, Cursor& cursor) {
          toy.trainer.add_state("cursor", cursor);
          after_step(toy, 1, [&] { cursor.value = value; });
        },
        [&](Toy&, Cursor& cursor) { check(cursor.value); });
  }
  across_a_resume<CursorCallback*>(
      [&](Toy& toy, CursorCallback*& callback) {
        callback = &toy.trainer.add_callback(CursorCallback{});
        after_step(toy, 1, [&] { callback->value = value; });
      },
      [&](Toy&, CursorCallback*& callback) { check(callback->value); });
}

TEST_CASE("a state that could not be read back is refused by the first save") {
  const TempDir folder;
  Toy toy{{.output_dir = folder.path(), .save_steps = 1}};
  Cursor cursor{GENERATE(nested(201), json{{"latin-1 \xE9", 1}})};
  toy.trainer.add_state("cursor", cursor);
  check_refused([&] { toy.trainer.train(); }, {"saved state"});
  CHECK(checkpoints_in(folder.path()).empty());
  check_refused([&] { toy.trainer.add_metadata({{"deep", nested(201)}}); }, {"metadata", "200 levels"});
}

TEST_CASE("the Trainer refuses a name that is wrong or taken when it is added") {
  Toy toy{{}};
  Tensor tensor;
  toy.trainer.add_tensor("once", tensor);
  for (const char* name : {"once", "model", "data", "random"}) {
    check_refused([&] { toy.trainer.add_tensor(name, tensor); }, {name, "is taken"});
  }
  check_refused([&] { toy.trainer.add_tensor("../up", tensor); }, {"a-z, 0-9 and _"});
  toy.trainer.on_step_end([&](tt::Context&) { toy.trainer.add_tensor("late", tensor); });
  CHECK_THROWS_WITH(toy.trainer.train(), ContainsSubstring("before training begins"));
}

TEST_CASE("frozen weights are written once, and again only if they change") {
  const TempDir folder;
  const auto train = [&](std::int64_t steps) {
    Toy toy{{.output_dir = folder.path(),
             .max_steps = steps,
             .save_steps = 1,
             .save_total_limit = 3,
             .resume_from_checkpoint = true,
             .save_frozen_weights_once = true}};
    const Tensor base = toy.model.register_parameter("base", torch::full({1000}, steps), /*requires_grad=*/false);
    const Tensor average = toy.model.register_parameter("average", torch::zeros({1}), /*requires_grad=*/false);
    toy.trainer.on_step_end([&](tt::Context&) { average.data() += 1; });
    toy.trainer.train();
    CHECK(base.sum().item<double>() == 4000);
    CHECK(average.item<double>() == static_cast<double>(steps));
  };
  train(4);
  train(6);
  CHECK(fs::hard_link_count(folder / "checkpoint-6/model.frozen.safetensors") == 3);
  CHECK(fs::file_size(folder / "checkpoint-6/model.safetensors") < 1000);
  fs::remove_all(folder / "checkpoint-4");
  fs::remove_all(folder / "checkpoint-5");
  train(7);
}

TEST_CASE("a loader that is resumed with another batch size gives each sample once, and a warning") {
  const TempDir folder;
  const std::size_t workers = GENERATE(0U, 2U);
  std::vector<std::size_t> seen;
  const auto train = [&](std::size_t batch_size, std::optional<std::int64_t> steps) {
    Toy toy{{}};
    auto loader = torch::data::make_data_loader(Twelve{}, tt::SeededSampler{12, 3},
                                                torch::data::DataLoaderOptions{batch_size}.workers(workers));
    const auto step = [&](const std::vector<std::size_t>& batch) {
      seen.insert(seen.end(), batch.begin(), batch.end());
      return toy.weight.sum();
    };
    return tt::Trainer{
        toy.model,
        toy.optimizer,
        loader,
        step,
        {.output_dir = folder.path(), .max_steps = steps, .save_steps = 1, .resume_from_checkpoint = true}}
        .train();
  };
  train(2, 3);
  check_one_warning(train(4, 4).warnings, "batch size was 2 and is now 4");
  CHECK(train(4, std::nullopt).warnings.empty());
  std::ranges::sort(seen);
  CHECK(seen == std::vector<std::size_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
}

TEST_CASE("a TorchScript model resumes exactly without the optimizing executor, and else a warning says how") {
  const bool optimizes = GENERATE(true, false);
  const torch::jit::GraphOptimizerEnabledGuard guard{optimizes};
  Strings warnings;
  const tt::ResumeCheck check = tt::check_resume([&](const tt::TrainingArguments& args) {
    torch::jit::Module model{"Net"};
    model.register_attribute("training", c10::BoolType::get(), true);
    model.register_attribute("calls", c10::IntType::get(), 0);
    model.register_parameter("weight", torch::ones({4}, torch::requires_grad()), /*is_buffer=*/false);
    model.register_buffer("mean", torch::zeros({4}));
    model.register_buffer("variance", torch::ones({4}));
    model.define(R"(
      def forward(self, x):
          self.calls += 1
          x = torch.batch_norm(x * self.weight, None, None, self.mean, self.variance, self.training, 0.1, 1e-5, False)
          return (torch.dropout(x * self.weight, 0.5, self.training) - self.calls).square().mean()
    )");
    const auto step = [&](int) { return model.forward({torch::randn({8, 4})}).toTensor(); };
    tt::Trainer trainer{model, optim::SGD{{model.attr("weight").toTensor()}, 0.01}, std::vector{0}, step, args};
    const tt::TrainOutput output = trainer.train();
    warnings = output.warnings;
    return output;
  });
  if (optimizes) check_one_warning(warnings, "setGraphExecutorOptimize(false)");
  if (!optimizes) CHECK((check.exact && warnings.empty()));
}

TEST_CASE("each rank gets its own tensors back, and what they share is written once") {
  const TempDir folder;
  Numbers carried;
  for (const std::int64_t steps : {2, 4}) {
    carried = support::on_ranks(3, [&](const std::shared_ptr<tt::Group>& group) {
      Toy toy{{}};
      Tensor own;
      Tensor shared = torch::zeros({1});
      tt::Trainer trainer{
          toy.model,
          toy.optimizer,
          toy.batches,
          toy.step,
          {.output_dir = folder.path(), .max_steps = steps, .save_steps = 2, .resume_from_checkpoint = true},
          {.group = group}};
      trainer.add_tensor("own", own);
      trainer.add_tensor("shared", shared);
      trainer.on_step_end([&](tt::Context& ctx) {
        shared += 1;
        if (ctx.state.global_step == 1 && group->rank() != 1) own = torch::ones({group->rank() + 1});
      });
      trainer.train();
      return (own.defined() ? own.sum() + shared : shared).item<double>();
    });
  }
  CHECK(carried == Numbers{5, 4, 7});
  CHECK_FALSE(fs::exists(folder / "checkpoint-4/shared-1.safetensors"));
}

}  // namespace resume
