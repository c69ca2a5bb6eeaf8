#include "finetune/reference.hpp"
#include "gpt2.hpp"
#include "support/counting_allocator.hpp"
#include "support/torch_test.hpp"
#include "torchtally/torchtally.hpp"

namespace reference {

TEST_CASE_METHOD(Finetune, "finetune's gradient_checkpointing gives the same model and FLOPs, and an hfu") {
  change_model_config({{"attn_pdrop", 0.1}, {"resid_pdrop", 0.1}});
  for (const char* variant : {"lora=false", "lora.rank=2", "bf16=true"}) {
    CAPTURE(variant);
    const auto metrics = [&](const char* setting) {
      return train({variant, setting, "max_steps=3", "overwrite_output_dir=true"}).metrics;
    };
    const tt::Logs plain = metrics("gradient_checkpointing=false");
    const auto weights = weights_in(out / "model");
    const tt::Logs recomputed = metrics("gradient_checkpointing=true");
    CHECK((weights_in(out / "model") == weights));
    CHECK(recomputed.number("total_flops").value() == plain.number("total_flops").value());
    CHECK(recomputed.number("hfu").value() > recomputed.number("mfu").value());
    CHECK_FALSE(plain.contains("hfu"));
  }
}

TEST_CASE("recompute gives the 4-layer GPT-2 the same weights and FLOPs in at most half the step's memory") {
  struct Outcome {
    std::vector<torch::Tensor> weights;
    double flops;
    double step_gib;
  };
  const auto train = [](bool recomputes) {
    torch::manual_seed(1);
    finetune::Gpt2 model{{.vocab_size = 256, .n_positions = 128, .n_embd = 128, .n_layer = 4, .n_head = 4}};
    model.recompute_blocks(recomputes);
    const torch::Tensor ids = torch::randint(256, {8, 128});
    tt::AdamW optimizer{model.parameters()};
    tt::Run run{{}, tt::environment(at::kCPU)};
    run.add_callback(tt::Mfu{{.peak_flops = 1e13}});
    run.begin();
    std::optional<support::CountingAllocator> allocator;
    for (int step = 0; step < 2; ++step) {
      if (step == 1) allocator.emplace();  // By now the optimizer has its state.
      run.step_begin();
      model.loss(ids, ids.roll(-1, 1)).backward();
      optimizer.step();
      optimizer.zero_grad();
      run.step_end();
    }
    const double step_gib = support::CountingAllocator::peak_gib();
    return Outcome{model.parameters(), run.end().metrics.number("total_flops").value(), step_gib};
  };
  const Outcome plain = train(false);
  const Outcome recomputed = train(true);
  CHECK(std::ranges::equal(plain.weights, recomputed.weights, [](const auto& a, const auto& b) { return a.equal(b); }));
  CHECK(recomputed.flops == plain.flops);
  CHECK(recomputed.step_gib <= plain.step_gib / 2);
}

}  // namespace reference
