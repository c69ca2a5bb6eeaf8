#pragma once

#include <fmt/format.h>

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "torchtally/config/registry.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/torch/allocation_failure.hpp"
#include "torchtally/torch/detail/device/torch_device.hpp"
#include "torchtally/torch/detail/profile/profiler.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/profile.hpp"

namespace torchtally {

TORCHTALLY_INLINE Profile::Profile(ProfileOptions options) { set_options(options); }

TORCHTALLY_INLINE void Profile::set_options(const ProfileOptions& options) {
  if (!detail::is_above(options.budget, 0) || options.budget > 1) {
    detail::fail("Profile", "budget must be above 0 and at most 1, got {}", options.budget);
  }
  options_ = options;
}

TORCHTALLY_INLINE void Profile::on_train_begin(Context& ctx) {
  detail::RunServices& run = detail::services_of(ctx);
  if (!run.insight().profiler.expired()) {
    ctx.warn("[Profile] the run has another Profile, so this one stands back");
    return;
  }
  const auto* device = dynamic_cast<const detail::TorchDevice*>(&ctx.device);
  const bool is_on_the_host = !model_ || detail::training_device(model_->parameters()).is_cpu();
  if (device == nullptr && (ctx.device.is_accelerator() || !is_on_the_host)) {
    ctx.warn("[Profile] there is no profile: on an accelerator, give the run tt::environment(device)");
    return;
  }
  const c10::Device place = device != nullptr ? device->place() : c10::Device{at::kCPU};
  const auto profiler = std::make_shared<detail::profile::Profiler>(ctx, model_, place, options_.budget);
  run.watch_steps(profiler);
  run.insight().profiler = profiler;
  run.insight().explain_memory = [weak = run.insight().profiler](const auto&... failure) {
    const auto explainer = weak.lock();
    return explainer ? explainer->explain_memory(failure...) : std::string{};
  };
}

TORCHTALLY_INLINE void Profile::on_train_end(Context& ctx) {
  const auto profiler = detail::services_of(ctx).insight().profiler.lock();
  if (profiler) profiler->finish(ctx, /*run_has_failed=*/false);
}

TORCHTALLY_INLINE void Profile::on_exception(Context& ctx, std::exception_ptr error) {
  const auto profiler = detail::services_of(ctx).insight().profiler.lock();
  if (!profiler) return;
  // The Trainer's error is explained already, and gives no cause here.
  const std::optional<std::string> cause = allocation_failure(error);
  const bool is_in_a_step = detail::profile::stage_of(detail::services_of(ctx).current_span()).has_value();
  const std::string advice = cause && is_in_a_step ? profiler->explain_memory(ctx, *cause, std::nullopt) : "";
  if (!advice.empty())
    ctx.warn(fmt::format("[Profile] out of memory at step {}. {}", ctx.state.global_step + 1, advice));
  profiler->finish(ctx, /*run_has_failed=*/true);
}

TORCHTALLY_INLINE std::string Profile::name() const { return std::string{detail::profile_account}; }

TORCHTALLY_INLINE detail::Recipe detail::make_profile_recipe() {
  return adjusting_recipe<Profile>([](const Config& section, ProfileOptions& options) {
    section.read("budget", options.budget);
    section.refuse_unknown_keys();
  });
}

}  // namespace torchtally
