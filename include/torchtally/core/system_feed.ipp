#pragma once

#include <utility>

#include "torchtally/core/system_feed.hpp"
#include "torchtally/detail/face/feed_target.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {

TORCHTALLY_INLINE SystemFeed::SystemFeed(std::shared_ptr<detail::FeedTarget> target) : target_(std::move(target)) {}

TORCHTALLY_INLINE void SystemFeed::publish(Logs logs, TimePoint taken) const {
  target_->publish(std::move(logs), taken);
}

TORCHTALLY_INLINE void SystemFeed::warn(const std::string& message) const { target_->warn(message); }

TORCHTALLY_INLINE Activity SystemFeed::activity() const { return target_->activity(); }

TORCHTALLY_INLINE bool SystemFeed::is_open() const { return target_->is_open(); }

TORCHTALLY_INLINE std::shared_ptr<SystemFeed> detail::FeedTarget::feed_for(std::shared_ptr<FeedTarget> target) {
  return std::shared_ptr<SystemFeed>{new SystemFeed{std::move(target)}};
}

TORCHTALLY_INLINE void detail::FeedTarget::alert_through(const SystemFeed& feed, const std::string& message) {
  feed.target_->alert(message);
}

}  // namespace torchtally
