// A small convolutional network on a torch::data loader. The same program trains on several ranks.
// Usage: image_classifier [OUTPUT_DIR]

#include <torchtally/torchtally.hpp>
namespace tt = torchtally;

namespace {

constexpr std::int64_t classes = 4;

/// Noisy 16 x 16 images, each with a bright square in one of its corners.
class Corners : public torch::data::Dataset<Corners> {
 public:
  explicit Corners(std::int64_t count)
      : images_(torch::randn({count, 1, 16, 16})), labels_(torch::randint(classes, {count})) {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto corner = labels_[i].item<std::int64_t>();
      images_[i].narrow(1, corner / 2 * 10, 6).narrow(2, corner % 2 * 10, 6).add_(0.5);
    }
  }

  torch::data::Example<> get(std::size_t index) override {
    return {images_[static_cast<std::int64_t>(index)], labels_[static_cast<std::int64_t>(index)]};
  }
  [[nodiscard]] std::optional<std::size_t> size() const override { return labels_.numel(); }

 private:
  torch::Tensor images_;
  torch::Tensor labels_;
};

}  // namespace

int main(int argc, char** argv) {
  const tt::Job job = tt::join_job();
  torch::manual_seed(0);
  namespace nn = torch::nn;
  nn::Sequential model{nn::Conv2d{1, 16, 3},  nn::BatchNorm2d{16}, nn::ReLU{},    nn::MaxPool2d{2},
                       nn::Conv2d{16, 32, 3}, nn::ReLU{},          nn::Flatten{}, nn::Linear{32 * 5 * 5, classes}};
  model->to(job.device);

  const auto loader_of = [&](std::int64_t count) {  // This rank's share of the images, in batches of 64.
    return torch::data::make_data_loader(Corners{count}.map(torch::data::transforms::Stack<>{}),
                                         tt::SeededSampler{static_cast<std::size_t>(count), /*seed=*/1, *job.group},
                                         64);
  };
  const auto step = [&](const torch::data::Example<>& batch, tt::Context& ctx) {
    const torch::Tensor logits = model->forward(batch.data);
    ctx.gather("logits", logits);
    ctx.gather("labels", batch.target);
    return tt::StepResult{torch::cross_entropy_loss(logits, batch.target), {.samples = logits.size(0)}};
  };
  tt::Trainer trainer{model,
                      tt::AdamW{model->parameters()},
                      loader_of(8192),
                      step,
                      {.output_dir = argc > 1 ? argv[1] : "runs/image_classifier",
                       .overwrite_output_dir = true,
                       .num_train_epochs = 5,
                       .lr_scheduler_type = tt::SchedulerType::cosine,
                       .logging_steps = 16,
                       .eval_strategy = tt::IntervalStrategy::epoch,
                       .save_total_limit = 1,
                       .metric_for_best_model = "accuracy",
                       .load_best_model_at_end = true,
                       .move_batches_to_device = true},
                      job.environment()};
  trainer.set_evaluation(loader_of(512), step);
  trainer.set_metrics(tt::ClassificationMetrics{});
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::CpuMemory{});
  trainer.add_callback(tt::GpuMemory{});
  trainer.add_callback(tt::EarlyStopping{{.patience = 2}});
  trainer.add_callback(tt::ProgressBar{});
  trainer.add_callback(tt::HtmlReport{});

  const tt::TrainOutput output = trainer.train();
  if (job.group->rank() == 0) fmt::print("{}\n", output);
}
