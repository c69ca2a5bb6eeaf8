// How batches and checkpoints travel between the host and a GPU.

#include "cuda/on_null_cuda.hpp"
#include "torchtally/torchtally.hpp"

namespace {

std::vector<null_cuda::Copy> copies_over_the_bus(std::int64_t least_bytes) {
  std::vector<null_cuda::Copy> copies = null_cuda::counts().copies;
  std::erase_if(copies, [&](const null_cuda::Copy& copy) { return copy.from == copy.to || copy.bytes < least_bytes; });
  return copies;
}

}  // namespace

TEST_CASE("Prefetch copies from pinned memory on one stream of its own, which the computing stream waits for") {
  const std::vector<torch::Tensor> source = torch::arange(12.0).split(2);
  torchtally::Prefetch ahead{source, {.batches = GENERATE(0, 2), .device = torch::kCUDA}};
  null_cuda::reset();
  std::vector<torch::Tensor> arrived;
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const torch::Tensor& batch : ahead) arrived.push_back(batch);
  }
  CHECK(null_cuda::counts().waits.total() == 0);
  CHECK(null_cuda::counts().events.stream_waits == 12);
  const std::vector<null_cuda::Copy> copies = copies_over_the_bus(1);
  REQUIRE(copies.size() == 12);
  CHECK(copies[0].stream != 0);
  CHECK(std::ranges::count(copies, copies[0].stream, &null_cuda::Copy::stream) == 12);
  CHECK(std::ranges::count(copies, null_cuda::Memory::pinned, &null_cuda::Copy::from) == 12);
  for (std::size_t i = 0; i < arrived.size(); ++i) CHECK(arrived[i].cpu().equal(source[i % 6]));
}

TEST_CASE("Prefetch does not copy into a batch that the GPU has still to read") {
  null_cuda::set({.kernel_seconds = 60});
  const std::vector<torch::Tensor> source = torch::arange(8.0).split(2);
  std::set<const void*> places;
  for (const torch::Tensor& batch : torchtally::Prefetch{source, {.batches = 0, .device = torch::kCUDA}}) {
    places.insert(batch.const_data_ptr());
    static_cast<void>(batch * 2);
  }
  CHECK(places.size() == source.size());
}

TEST_CASE("move_batches_to_device copies from pinned memory") {
  torch::nn::Linear model{256, 8};
  model->to(torch::kCUDA);
  const auto step = [&](const torch::Tensor& batch) { return model(batch).mean(); };
  torchtally::Trainer trainer{model,
                              torchtally::AdamW{model->parameters()},
                              torch::ones({6, 256}).split(2),
                              step,
                              {.move_batches_to_device = true}};
  null_cuda::reset();
  trainer.train();
  const std::vector<null_cuda::Copy> copies = copies_over_the_bus(2048);
  CHECK(copies.size() == 3);
  CHECK(std::ranges::count(copies, null_cuda::Memory::pinned, &null_cuda::Copy::from) == 3);
}

TEST_CASE("a save passes through pinned memory, keeps little of it, and holds every value") {
  const bool in_background = GENERATE(true, false);
  // Each is small enough for the stand-in to move its bytes, and together they fill the buffers three times.
  std::map<std::string, torch::Tensor> expected{{"flags", torch::arange(3001).remainder(3).eq(0)},
                                                {"empty", torch::ones({0, 3})},
                                                {"scalar", torch::full({}, 2.5, torch::kDouble)}};
  for (int i = 0; i < 7; ++i) expected["large" + std::to_string(i)] = torch::arange(3'500'001, torch::kInt) + i;
  torch::nn::Module model;
  for (const auto& [name, tensor] : expected) model.register_buffer(name, tensor.to(torch::kCUDA));

  const support::TempDir dir;
  torchtally::Run run{{.output_dir = dir.path(), .save_in_background = in_background},
                      torchtally::environment(torch::kCUDA)};
  torchtally::Checkpoints checkpoints{run};
  checkpoints.add_model("model", model);
  run.begin();
  null_cuda::reset();
  for (int step = 0; step < 2; ++step) {
    run.step_begin();
    run.step_end();
    checkpoints.save();
  }
  checkpoints.finish();
  run.end();
  const std::vector<null_cuda::Copy> copies = copies_over_the_bus(1024);
  CHECK(!copies.empty());
  CHECK(std::ranges::count(copies, null_cuda::Memory::pageable, &null_cuda::Copy::to) == 0);
  CHECK(null_cuda::counts().pinned_allocations <= 3);
  CHECK(std::ranges::max(copies, {}, &null_cuda::Copy::bytes).bytes <= 32 << 20);
  const auto saved = torchtally::read_safetensors(dir / "checkpoint-2/model.safetensors").tensors;
  for (const auto& [name, tensor] : expected) CHECK(saved.at(name).equal(tensor));
}
