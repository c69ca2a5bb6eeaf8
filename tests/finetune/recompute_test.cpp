#include <fstream>

#include "finetune/reference.hpp"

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
    const auto manifest = nlohmann::json::parse(std::ifstream{out / "run_manifest.json"});
    CHECK(manifest.at("metadata").at("gradient_checkpointing") == true);
  }
}

}  // namespace reference
