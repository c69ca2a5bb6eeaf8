#pragma once

#include <exception>
#include <string>
#include <utility>

#include "torchtally/callbacks/detail/mfu_meter.hpp"
#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE Mfu::Mfu() : meter_(std::in_place) {}
TORCHTALLY_INLINE Mfu::Mfu(const MfuOptions& options) : Mfu() { set_options(options); }

TORCHTALLY_INLINE const MfuOptions& Mfu::options() const { return meter_->options(); }
TORCHTALLY_INLINE void Mfu::set_options(const MfuOptions& options) { meter_->set_options(options); }

TORCHTALLY_INLINE void Mfu::on_train_begin(Context& ctx) { meter_->begin(ctx); }
TORCHTALLY_INLINE void Mfu::on_substep_end(Context& ctx) { meter_->add_micro_batch(ctx); }
TORCHTALLY_INLINE void Mfu::on_step_end(Context& ctx) { meter_->end_step(ctx); }
TORCHTALLY_INLINE void Mfu::on_gather(Context& ctx) { meter_->share_doubt(ctx); }
TORCHTALLY_INLINE void Mfu::on_log(Context& ctx) { meter_->log(ctx); }
TORCHTALLY_INLINE void Mfu::on_train_end(Context& /*ctx*/) { meter_->stop_counting(); }
TORCHTALLY_INLINE void Mfu::on_exception(Context& ctx, std::exception_ptr /*error*/) { meter_->log_failure(ctx); }

TORCHTALLY_INLINE std::string Mfu::name() const { return "Mfu"; }
TORCHTALLY_INLINE nlohmann::json Mfu::save_state() const { return meter_->save(); }
TORCHTALLY_INLINE void Mfu::load_state(const nlohmann::json& state) { meter_->load(state); }

}  // namespace torchtally
