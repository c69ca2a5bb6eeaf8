#pragma once

#include <stdexcept>
#include <utility>

#include "torchtally/core/context.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/services.hpp"
#include "torchtally/detail/support/type_name.hpp"

namespace torchtally {

TORCHTALLY_INLINE detail::RunServices& detail::services_of(const Context& ctx) { return *ctx.services_; }

TORCHTALLY_INLINE Context::Context(const TrainingArguments& arguments, const State& run_state, Control& run_control,
                                   Logs& target, RecordKind kind, const Environment& environment,
                                   detail::RunServices& services)
    : args(arguments),
      state(run_state),
      control(run_control),
      logs(target),
      device(*environment.device),
      group(*environment.group),
      record_kind(kind),
      services_(&services) {}

TORCHTALLY_INLINE void detail::TensorSink::serve(Context& ctx) { ctx.sink_ = this; }

TORCHTALLY_INLINE void Context::gather(std::string_view name, const at::Tensor& tensor) const {
  if (sink_ != nullptr) {
    sink_->add(name, tensor);
  } else if (record_kind == RecordKind::eval) {
    detail::fail<std::logic_error>(
        "Context", "gather(\"{}\") works only in the step of set_evaluation(); elsewhere, join the tensors yourself",
        printable(name));
  }
}

TORCHTALLY_INLINE std::filesystem::path Context::checkpoint() const { return services_->checkpoint(); }

TORCHTALLY_INLINE TimeLedger Context::ledger() const { return services_->ledger(); }

TORCHTALLY_INLINE std::optional<SteadyTimes> Context::steady_times() const { return services_->steady_times(); }

TORCHTALLY_INLINE double Context::now() const { return services_->now(); }

TORCHTALLY_INLINE TimeScope Context::time(Phase phase) const { return services_->time(phase); }

TORCHTALLY_INLINE TimeScope Context::time(StepPart part) const { return services_->time(part); }

TORCHTALLY_INLINE TimeScope Context::time(std::string_view work) const { return services_->time(work); }

TORCHTALLY_INLINE void Context::observe_spans(std::shared_ptr<SpanObserver> observer) const {
  if (observer) services_->observe_spans(std::move(observer));
}

TORCHTALLY_INLINE void Context::hold_until_over(std::shared_ptr<void> object) const {
  services_->hold_until_over(std::move(object));
}

TORCHTALLY_INLINE void Context::warn(const std::string& message) const { services_->warn(message); }

TORCHTALLY_INLINE std::shared_ptr<OperatorCounter> Context::count_operators() const {
  return services_->count_operators();
}

TORCHTALLY_INLINE std::int64_t Context::history_bytes() const { return services_->history_bytes(); }

TORCHTALLY_INLINE std::shared_ptr<SystemFeed> Context::system_feed() const { return services_->system_feed(); }

TORCHTALLY_INLINE void Context::filter_tracked_records(RecordFilter filter, const nlohmann::json& monitor) const {
  services_->filter_tracked_records(std::move(filter), monitor);
}

TORCHTALLY_INLINE void Context::mute_trackers() const { services_->mute_trackers(); }

TORCHTALLY_INLINE void* Context::attached(const std::type_info& type, const std::type_info& writable_type) const {
  void* found = services_->attachments().find(type);
  return found != nullptr ? found : services_->attachments().find(writable_type);
}

TORCHTALLY_INLINE void Context::fail_as_unattached(const std::type_info& type) {
  detail::fail<std::logic_error>("Context", "no {} is attached; call attach() on the Run or the Trainer first",
                                 detail::type_name(type));
}

}  // namespace torchtally
