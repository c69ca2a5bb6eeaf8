#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <functional>
#include <thread>

#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/torch/detail/flops/flop_tap.hpp"
#include "torchtally/torch/device.hpp"

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using support::figure;
using torch::Tensor;

namespace nn = torch::nn;

namespace {

/// A run of `steps` steps, each the forward that `loss` makes and its backward.
tt::TrainOutput watch(const std::function<Tensor()>& loss, int steps = 1,
                      const tt::MfuOptions& options = {.peak_flops = 1e15}) {
  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{options});
  run.begin();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    loss().sum().backward();
    run.step_end({.tokens = 1});
  }
  return run.end();
}

double counted(const std::function<Tensor()>& loss) { return figure(watch(loss).metrics, "total_flops"); }

Tensor trainable(at::IntArrayRef shape) { return torch::randn(shape, torch::requires_grad()); }

Tensor opaque(const Tensor& matrix) { return matrix.exp(); }
Tensor made_of_products(const Tensor& matrix) { return matrix.mm(matrix); }

}  // namespace

TORCH_LIBRARY(counting_test, library) {
  library.def("opaque", opaque);
  library.def("declared", opaque);
  library.def("made_of_products", made_of_products);
}

TEST_CASE("products of every form are counted once") {
  const Tensor a = trainable({3, 5});
  const Tensor b = trainable({5, 7});
  constexpr double one = 3 * (2 * 3 * 5 * 7);
  CHECK(counted([&] { return a.mm(b); }) == one);
  CHECK(counted([&] { return torch::linear(a, b.t(), trainable({7})); }) == one);
  CHECK(counted([&] { return torch::einsum("ik,kj->ij", {a, b}); }) == one);
  CHECK(counted([&] { return trainable({2, 4, 3, 5}).matmul(trainable({2, 4, 5, 7})); }) == 8 * one);
  CHECK(counted([&] { return trainable({1}).baddbmm(trainable({4, 3, 5}), trainable({4, 5, 7})); }) == 4 * one);
  CHECK(counted([&] { return a.detach().mm(b); }) == one * 2 / 3);
  CHECK(counted([&] { return a.detach().mv(trainable({5})); }) == 2 * (2 * 3 * 5));
  const Tensor wave = torch::randn({5}, torch::dtype(torch::kComplexFloat).requires_grad(true));
  CHECK(counted([&] { return wave.detach().repeat({3, 1}).mv(wave).abs(); }) == 2 * (8 * 3 * 5));
}

TEST_CASE("frozen weights cost four FLOPs a token, and adapters six") {
  // Past the first layer's input, which needs no gradient of its own.
  const Tensor tokens = trainable({10, 200});
  const Tensor frozen = torch::randn({200, 200});
  const Tensor down = trainable({200, 1});
  const Tensor up = trainable({1, 200});
  CHECK(counted([&] { return tokens.mm(frozen) + tokens.mm(down).mm(up); }) / 10 == (4 * 40'000) + (6 * 400));
}

TEST_CASE("an embedding's lookup is free and its head is not, tied or untied") {
  const nn::Embedding embedding{1000, 100};
  const Tensor head = GENERATE(true, false) ? embedding->weight : trainable({1000, 100});
  const Tensor up = trainable({100, 5000});
  const Tensor down = trainable({5000, 100});
  const auto loss = [&] { return torch::linear(embedding.ptr()->forward(torch::arange(8)).mm(up).mm(down), head); };
  CHECK(counted(loss) / 8 == 6.6e6);
}

TEST_CASE("convolutions: grouped, strided, transposed, in one to three dimensions") {
  const auto each_weight_meets = [](auto convolution, at::IntArrayRef shape, double positions) {
    const double forward = 2 * positions * static_cast<double>(convolution->weight.numel());
    CHECK(counted([&] { return convolution(trainable(shape)); }) == 3 * forward);
    CHECK(counted([&] { return convolution(torch::randn(shape)); }) == 2 * forward);
  };
  each_weight_meets(nn::Conv1d{nn::Conv1dOptions{4, 6, 3}.dilation(2)}, {2, 4, 20}, 2 * 16);
  each_weight_meets(nn::Conv2d{nn::Conv2dOptions{4, 6, 3}.groups(2).stride({2, 1}).padding(1)}, {2, 4, 9, 8},
                    2 * 5 * 8);
  each_weight_meets(nn::Conv2d{nn::Conv2dOptions{4, 6, 3}.padding(torch::kSame)}, {4, 9, 8}, 9 * 8);
  each_weight_meets(nn::Conv3d{nn::Conv3dOptions{2, 3, 2}}, {1, 2, 4, 5, 6}, 3 * 4 * 5);
  each_weight_meets(nn::ConvTranspose2d{nn::ConvTranspose2dOptions{4, 6, 3}.groups(2).stride(2)}, {2, 4, 5, 5}, 2 * 25);
}

TEST_CASE("fused attention counts in full, as its plain products would") {
  const Tensor query = trainable({2, 3, 16, 8});
  const Tensor keys = trainable({2, 3, 24, 8});
  const double plain = counted([&] { return query.matmul(keys.mT()).softmax(-1).matmul(keys); });
  CHECK(plain == 12 * 3 * 8 * 24 * (2 * 16));
  CHECK(counted([&] { return at::scaled_dot_product_attention(query, keys, keys, {}, 0, true); }) == plain);
  CHECK(counted([&] { return at::scaled_dot_product_attention(query, keys, keys, {}, 0.5); }) == plain);
}

TEST_CASE("a fused LSTM counts as its plain products would") {
  nn::LSTM lstm{nn::LSTMOptions{5, 7}.num_layers(2).bidirectional(GENERATE(false, true)).bias(GENERATE(false, true))};
  const Tensor input = torch::randn({6, 3, 5}, torch::requires_grad(GENERATE(false, true)));
  const auto loss = [&] { return std::get<0>(lstm(input)); };
  const double fused = counted(loss);
  at::globalContext().setUserEnabledMkldnn(false);
  const double plain = counted(loss);
  at::globalContext().setUserEnabledMkldnn(true);
  CHECK(fused == plain);
  CHECK(plain > 2 * 2 * 6 * 3 * 28 * 12);
}

TEST_CASE("a GPU's recurrent kernel counts as the same layers do on the CPU") {
  nn::LSTM lstm{nn::LSTMOptions{5, 7}.num_layers(2).bidirectional(true)};
  const Tensor input = torch::randn({6, 3, 5});
  const auto by_formula = [&](const char* name) {
    const c10::FunctionSchema schema =
        c10::Dispatcher::singleton().findSchemaOrThrow((std::string{"aten::"} + name).c_str(), "").schema();
    std::vector<c10::IValue> args(schema.arguments().size());
    const auto set = [&](const char* argument, c10::IValue value) {
      args.at(static_cast<std::size_t>(schema.argumentIndexWithName(argument).value())) = std::move(value);
    };
    set("input", input);
    set("weight", lstm->all_weights());
    set("weight_stride0", 4);
    set("hx", torch::zeros({4, 3, 7}));
    set("bidirectional", true);
    const auto& formulas = tt::detail::flops::formulas;
    return std::ranges::find(formulas, name, &tt::detail::flops::Formula::name)->count(args);
  };
  const double on_cpu = counted([&] { return std::get<0>(lstm(input)); });
  CHECK(by_formula("_cudnn_rnn") + by_formula("_cudnn_rnn_backward") == on_cpu);
  CHECK(by_formula("miopen_rnn") + by_formula("miopen_rnn_backward") == on_cpu);
}

TEST_CASE("steps of uneven shape are each counted, though they report the same counts") {
  const Tensor weight = trainable({4, 4});
  std::int64_t rows = 0;
  const auto loss = [&] { return torch::ones({++rows, 4}).mm(weight); };
  CHECK(watch(loss, 100).metrics.number("total_flops") == 5050 * 2 * 32);
}

TEST_CASE("only the step's own work is counted") {
  const Tensor matrix = torch::ones({4, 4});
  tt::Run run{{}, tt::environment(torch::kCPU)};
  run.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  run.on_optimizer_step([&](tt::Context&) { matrix.mm(matrix); });
  run.begin();
  matrix.mm(matrix);
  std::thread{[&] { matrix.mm(matrix); }}.join();
  run.step_begin();
  matrix.mm(matrix);
  {
    const auto scope = run.time(tt::StepPart::optimizer);
    matrix.mm(matrix);
  }
  run.optimizer_step();
  std::thread{[&, state = at::ThreadLocalState{}] {
    const at::ThreadLocalStateGuard helps_the_step{state};
    matrix.mm(matrix);
  }}.join();
  run.step_end();
  CHECK(run.end().metrics.number("total_flops") == 2 * 128);
}

TEST_CASE("counting ends with the run, however that ends, and leaves an operator's own errors") {
  CHECK_THROWS_WITH(watch([] { return trainable({3}).mm(trainable({3, 3})); }), ContainsSubstring("must be a matrix"));
  CHECK_FALSE(c10::impl::tls_is_dispatch_key_included(tt::detail::counting_key));
  CHECK(counted([] { return trainable({2, 2}).mm(trainable({2, 2})); }) == 48);
}

TEST_CASE("a heavy operator without a count is named once, and MFU is absent") {
  const auto call = [](const char* name) {
    return [name] {
      const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Tensor(const Tensor&)>();
      return op.call(trainable({4, 4}));
    };
  };
  const auto is_named = [](const std::function<Tensor()>& loss, const char* name) {
    const tt::TrainOutput output = watch([&] { return loss().mm(trainable({4, 4})); }, 3);
    CHECK_FALSE(output.metrics.contains("mfu"));
    CHECK_FALSE(output.metrics.contains("total_flops"));
    REQUIRE(output.warnings.size() == 1);
    CHECK_THAT(output.warnings[0], ContainsSubstring(name));
  };
  is_named(call("counting_test::opaque"), "counting_test::opaque");
  is_named([] { return torch::fft::fft(trainable({4, 4})).abs(); }, "_fft_");
  is_named([] { return torch::inverse(trainable({4, 4})); }, "aten::linalg_");

  CHECK(counted(call("counting_test::made_of_products")) == 3 * 128);
  tt::register_flop_count("counting_test::declared", [](tt::OperatorArguments args) {
    return 10 * static_cast<double>(args[0].toTensor().numel());
  });
  CHECK(counted(call("counting_test::declared")) == 160);
  support::check_refused([] { tt::register_flop_count("declared", {}); }, {"namespace::name"});
}

TEST_CASE("ordinary layers are not taken for heavy") {
  nn::Sequential layers{
      nn::Conv2d{2, 4, 3},
      nn::BatchNorm2d{4},
      nn::GroupNorm{2, 4},
      nn::Upsample{nn::UpsampleOptions{}.scale_factor({{2, 2}}).mode(torch::kBilinear).align_corners(false)},
      nn::MaxPool2d{2},
      nn::Dropout{},
      nn::Flatten{},
      nn::LayerNorm{std::vector<std::int64_t>{64}},
      nn::LogSoftmax{1}};
  nn::TransformerEncoderLayer encoder{nn::TransformerEncoderLayerOptions{64, 4}.dim_feedforward(8)};
  nn::Bilinear bilinear{64, 64, 8};
  nn::GRU gru{8, 8};
  const auto loss = [&] {
    const Tensor encoded = encoder(layers->forward(torch::randn({3, 2, 6, 6})).unsqueeze(1));
    return std::get<0>(gru(bilinear(encoded, encoded))).norm();
  };
  CHECK(watch(loss, 2).warnings == std::vector<std::string>{});
}

TEST_CASE("the peak follows the precision that the products ran in") {
  const auto loss = [] {
    at::autocast::set_autocast_enabled(at::kCPU, true);
    const Tensor product = trainable({8, 8}).mm(trainable({8, 8}));
    at::autocast::set_autocast_enabled(at::kCPU, false);
    at::autocast::clear_cache();
    return product;
  };
  const tt::TrainOutput output = watch(loss, 2, {});
  CHECK(output.metrics.text("peak_flops_precision") == "bf16");
  CHECK(output.metrics.number("total_flops") == 2 * 3 * 1024);
  CHECK(watch(loss, 2, {.num_params = 64}).metrics.text("peak_flops_precision") == "bf16");

  const auto on_cuda = [](at::Float32Op family) { return tt::detail::precision_of(at::kFloat, at::kCUDA, family); };
  CHECK(on_cuda(at::Float32Op::MATMUL) == tt::Precision::fp32);
  CHECK(on_cuda(at::Float32Op::CONV) == tt::Precision::tf32);
  at::globalContext().setAllowTF32CuBLAS(true);
  CHECK(on_cuda(at::Float32Op::MATMUL) == tt::Precision::tf32);
  at::globalContext().setAllowTF32CuBLAS(false);
}

TEST_CASE("the peak is measured once, without touching the random generator") {
  const auto device = tt::environment(torch::kCPU).device;
  const Tensor before = at::globalContext().defaultGenerator(at::kCPU).get_state();
  const double peak = device->measure_peak_flops(tt::Precision::fp64).value();
  CHECK(std::isfinite(peak));
  CHECK(peak > 0);
  CHECK(tt::environment(torch::kCPU).device->measure_peak_flops(tt::Precision::fp64) == peak);
  CHECK(torch::equal(before, at::globalContext().defaultGenerator(at::kCPU).get_state()));
}
