// Logs::histogram() and Logs::image() on tensors.

#include <torch/torch.h>

#include <string>
#include <vector>

#include "support/media.hpp"
#include "support/torch_test.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/torch/device.hpp"

namespace tensor_media_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;

tt::detail::Histogram histogram_of(const torch::Tensor& values) {
  tt::Logs logs;
  logs.histogram("weights", values);
  return support::media_at<tt::detail::Histogram>(logs, "weights");
}

tt::detail::Image image_of(const torch::Tensor& pixels) {
  tt::Logs logs;
  logs.image("samples", pixels);
  return support::media_at<tt::detail::Image>(logs, "samples");
}

/// As [C, H, W].
torch::Tensor shown(const torch::Tensor& pixels) {
  tt::detail::Image image = image_of(pixels);
  const auto size = [](std::size_t count) { return static_cast<std::int64_t>(count); };
  return torch::from_blob(image.pixels.data(), {size(image.height), size(image.width), size(image.channels)}, at::kByte)
      .permute({2, 0, 1})
      .clone();
}

}  // namespace

TEST_CASE("a histogram of a tensor equals histc, for any type and layout") {
  const torch::Tensor values = (torch::arange(40'000) * 7919 % 101).view({200, 200});
  const torch::Tensor expected = values.to(at::kDouble).histc(64).to(at::kLong);
  const torch::Tensor reals = values.to(at::kFloat);
  for (const torch::Tensor& form :
       {values, values.t(), values.to(at::kByte), values.to(at::kBFloat16), values.to(at::kHalf), reals.to_sparse(),
        reals.clone().requires_grad_(), torch::_neg_view(-values.to(at::kDouble))}) {
    CHECK(torch::tensor(histogram_of(form).counts).equal(expected));
  }
  CHECK(histogram_of(torch::tensor(2.5)).counts == std::vector<std::int64_t>{1});
  CHECK(histogram_of(torch::empty({0, 3})).counts.empty());
  CHECK(histogram_of(torch::zeros({3}).div(0).to(at::kHalf)).nans == 3);
}

TEST_CASE("an image is read with its channels first or last, from bytes or floats") {
  for (const std::int64_t channels : {1, 3, 4}) {
    const torch::Tensor bytes = torch::arange(channels * 35).view({channels, 5, 7}).to(at::kByte);
    const torch::Tensor last = bytes.permute({1, 2, 0});
    for (const torch::Tensor& form :
         {bytes, last, last.contiguous(), bytes.unsqueeze(0), last.unsqueeze(0), bytes.to(at::kLong),
          (bytes / 255).requires_grad_(), (bytes / 255).to(at::kHalf)}) {
      CHECK(shown(form).equal(bytes));
    }
    CHECK(shown(bytes[0]).equal(bytes.slice(0, 0, 1)));
  }
  CHECK(image_of(torch::eye(2).to(at::kBool)).pixels == std::string{"\xFF\0\0\xFF", 4});
}

TEST_CASE("a batch of images becomes a grid") {
  const torch::Tensor batch = torch::arange(1, 91).view({3, 3, 2, 5}).to(at::kByte);
  const torch::Tensor expected = torch::zeros({3, 6, 12}, at::kByte);
  expected.narrow(1, 0, 2).narrow(2, 0, 5).copy_(batch[0]);
  expected.narrow(1, 0, 2).narrow(2, 7, 5).copy_(batch[1]);
  expected.narrow(1, 4, 2).narrow(2, 0, 5).copy_(batch[2]);
  CHECK(shown(batch).equal(expected));
}

TEST_CASE("an image's values out of range are clipped, and counted") {
  const auto image = image_of(torch::tensor({{-1.0, 0.2}, {HUGE_VAL, std::nan("")}}));
  CHECK(image.pixels == std::string{"\0\x33\xFF\0", 4});
  CHECK((image.clipped == 2 && image.nans == 1));
}

TEST_CASE("an image of a wrong shape is named, with the shapes that are right") {
  for (const auto& shape : std::vector<std::vector<std::int64_t>>{
           {}, {9}, {2, 5, 5}, {8, 2, 5, 5}, {0, 3, 5, 5}, {5, 0}, {1, 1, 3, 5, 5}}) {
    CHECK_THROWS_WITH(image_of(torch::zeros(shape)),
                      ContainsSubstring("'samples'") && ContainsSubstring("[N, C, H, W]") &&
                          ContainsSubstring(fmt::format("got [{}]", fmt::join(shape, ", "))));
  }
  CHECK_THROWS_WITH(image_of({}), ContainsSubstring("'samples'") && ContainsSubstring("undefined"));
  CHECK_THROWS_WITH(histogram_of(torch::zeros({2}, at::kComplexFloat)),
                    ContainsSubstring("'weights'") && ContainsSubstring("complex"));
  CHECK_THROWS_WITH(histogram_of(torch::empty({2}, at::kMeta)), ContainsSubstring("meta"));
}

TEST_CASE("histograms and images change neither the tensor, the random state nor a step's FLOPs") {
  const auto train = [](bool with_media) {
    torch::manual_seed(0);
    const torch::Tensor weight = torch::randn({8, 8}).requires_grad_();
    tt::Run run{{}, tt::environment(torch::kCPU)};
    run.add_callback(tt::Mfu{{.peak_flops = 1e12}});
    run.begin();
    for (int step = 0; step < 3; ++step) {
      run.step_begin();
      const torch::Tensor output = weight.mm(torch::randn({8, 8})).sigmoid();
      if (with_media) {
        run.logs().histogram("weight", weight);
        run.logs().image("output", output);
      }
      output.sum().backward();
      run.step_end();
    }
    return std::pair{weight.grad(), run.end().metrics.number("total_flops")};
  };
  const auto [plain_gradient, plain_flops] = train(false);
  const auto [gradient, flops] = train(true);
  CHECK(gradient.equal(plain_gradient));
  CHECK(plain_flops > 0);
  CHECK(flops == plain_flops);
}

}  // namespace tensor_media_tests
