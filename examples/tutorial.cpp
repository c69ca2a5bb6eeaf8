#include <csignal>
#include <cstdlib>
#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

using Batch = torch::data::Example<>;

// Points on three spiral arms. The target is the number of a point's arm.
std::vector<Batch> make_spirals(std::size_t batch_count) {
  std::vector<Batch> batches(batch_count);
  for (Batch& batch : batches) {
    const torch::Tensor arm = torch::randint(3, {256}, torch::kLong);
    const torch::Tensor radius = 1 + 4 * torch::rand({256});
    const torch::Tensor angle = 2 * radius + 2.1 * arm + 0.4 * torch::randn({256});
    batch = {torch::stack({radius * angle.cos(), radius * angle.sin()}, 1), arm};
  }
  return batches;
}

// Says how near a point is to each of 128 learned centers.
class Nearness : public torch::nn::Module {
 public:
  torch::Tensor forward(const torch::Tensor& points) {
    return torch::exp(-(points.unsqueeze(1) - centers_).square().sum(2));
  }

 private:
  torch::Tensor centers_ = register_parameter("centers", 3 * torch::randn({128, 2}));
};

// Logs the largest gradient of any weight.
struct LargestGradient : tt::Callback {
  void on_pre_optimizer_step(tt::Context& ctx) override {
    for (const torch::Tensor& weights : ctx.get<torch::nn::Module>().parameters()) {
      ctx.logs.add_max("largest_gradient", weights.grad().abs().max());
    }
  }
};

int main(int argc, char** argv) {
  torch::manual_seed(1);
  torch::nn::Sequential model{{"nearness", Nearness{}},
                              {"hidden", torch::nn::Linear{128, 256}},
                              {"relu", torch::nn::ReLU{}},
                              {"head", torch::nn::Linear{256, 3}}};
  torch::optim::AdamW optimizer{model->parameters()};
  const std::vector<Batch> batches = make_spirals(100);

  auto step = [&](const Batch& batch, tt::Context& ctx) {
    const torch::Tensor logits = model->forward(batch.data);
    ctx.gather("logits", logits);
    ctx.gather("labels", batch.target);
    return tt::StepResult{torch::cross_entropy_loss(logits, batch.target), {.samples = logits.size(0)}};
  };
  const tt::TrainingArguments args{
      .output_dir = argc > 1 ? argv[1] : "runs/spirals",
      .num_train_epochs = 4,
      .logging_steps = 100,
      .eval_steps = 200,
      .save_steps = 100,
      .resume_from_checkpoint = true,
  };
  tt::Trainer trainer{model, optimizer, batches, step, args};
  trainer.add_callback(LargestGradient{});
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::Profile{});
  trainer.set_evaluation(make_spirals(10), step);
  trainer.set_metrics(tt::ClassificationMetrics{});
  trainer.on_train_begin([](tt::Context& ctx) {
    if (ctx.state.resumed) fmt::print("resumed after step {}\n", ctx.state.global_step);
  });
  trainer.on_step_end([](tt::Context& ctx) {
    if (ctx.state.global_step == 250 && std::getenv("CRASH") != nullptr) std::raise(SIGKILL);
  });

  const tt::TrainOutput out = trainer.train();
  fmt::print("{}\n\n", out);
  fmt::print("{} steps in {:.2f} s, of which {:.3f} s waited for data\n", out.global_step, out.train_runtime,
             out.time.data);
  if (out.training_loss) fmt::print("mean loss {}\n", *out.training_loss);
  for (const tt::Record& record : out.log_history) {
    if (record.kind == tt::RecordKind::train) {
      fmt::print("step {}: loss {:.4f}, largest gradient {:.4f}\n", record.step, record.logs.number("loss").value(),
                 record.logs.number("largest_gradient").value());
    } else if (record.kind == tt::RecordKind::eval) {
      fmt::print("step {}: accuracy {:.4f}\n", record.step, record.logs.number("eval_accuracy").value());
    }
  }
}
