#pragma once

// Fits the typical recorded step to the time that the run's steps really took.

#include <algorithm>
#include <optional>
#include <vector>

#include "torchtally/detail/profile/typical_step.hpp"

namespace torchtally::detail::profile {

/// What the device can do. Each figure may be unknown.
struct Roofline {
  std::optional<double> flops_per_second{};
  std::optional<double> bytes_per_second{};

  /// The seconds to supply a page at its first touch, and to give it back.
  struct PageFault {
    double touch = 0;
    double release = 0;
  };
  std::optional<PageFault> page_fault{};

  /// The least time that the work could take.
  [[nodiscard]] std::optional<double> least_seconds(const Work& work) const {
    if (!bytes_per_second || (work.flops > 0 && !flops_per_second)) return std::nullopt;
    return std::max(work.bytes / *bytes_per_second, work.flops / flops_per_second.value_or(1));
  }
};

/// The working time of a mean step, by the ledger.
struct Pace {
  BookedSeconds step{};
  double data = 0;
  /// Named work between steps.
  double other_work = 0;

  [[nodiscard]] double working() const { return step.model + step.optimizer + step.communication + data + other_work; }
};

struct FittedSite {
  Site site{};
  /// Its seconds leave out those of page faults.
  Work work{};
  double fault_seconds = 0;

  [[nodiscard]] double seconds() const { return work.seconds + fault_seconds; }
  /// Whether its calls have so little to do that their time is the dispatcher's.
  [[nodiscard]] bool is_tiny() const {
    return work.bytes <= 16384 * work.calls && work.flops <= 65536 * work.calls && work.seconds <= 25e-6 * work.calls;
  }
  [[nodiscard]] bool is_in_model() const { return site.stage == Stage::forward || site.stage == Stage::backward; }
};

/// A mean step of the run. Its kernels, the two overheads and the stalls add up to the model's and the optimizer's
/// booked time.
struct FittedStep {
  std::vector<FittedSite> kernels{};
  /// The part of the overheads that can be placed.
  std::vector<FittedSite> overheads{};
  double model_overhead = 0;
  double optimizer_overhead = 0;
  /// What the mean step takes beyond anything that the recorded steps explain.
  double stalls = 0;
};

class StepFitter {
 public:
  StepFitter(const TypicalStep& typical, const Pace& pace, const Roofline& roofline) : pace_(pace) {
    for (const auto& [site, work] : typical.work()) {
      (site.is_overhead ? step_.overheads : step_.kernels).push_back({site, work});
    }
    std::optional<OverheadRange> in_model = typical.model_overhead();
    std::optional<OverheadRange> in_optimizer = typical.optimizer_overhead();
    if (roofline.page_fault && in_model && in_optimizer) {
      take_out_releases(*roofline.page_fault, *in_model, *in_optimizer);
      split_off_page_faults(*roofline.page_fault, typical.page_faults());
    }
    step_.model_overhead = fit(Stage::forward, pace.step.model, in_model);
    step_.optimizer_overhead = fit(Stage::optimizer, pace.step.optimizer, in_optimizer);
    fit(Stage::communication, pace.step.communication, std::nullopt);
    move_unbooked_optimizer();
  }

  [[nodiscard]] const FittedStep& step() const { return step_; }

 private:
  /// A mean step is somewhat slower than a median one. Beyond this, the time went to something that was not recorded.
  static constexpr double most_stretch = 1.25;

  struct Group {
    std::vector<FittedSite*> sites{};
    double seconds = 0;
    double calls = 0;

    void add(FittedSite& site) {
      sites.push_back(&site);
      seconds += site.seconds();
      calls += site.work.calls;
    }
    /// A call keeps a tenth of its time. Gives the seconds that were taken off.
    double shorten_each_call(double by) {
      double taken = 0;
      for (FittedSite* site : sites) {
        const double own = std::min(by * site->work.calls, 0.9 * site->work.seconds);
        site->work.seconds -= own;
        taken += own;
      }
      seconds -= taken;
      return taken;
    }
    void limit_to(double most) {
      if (seconds > most && seconds > 0) scale(std::max(most, 0.0) / seconds);
    }
    void scale(double factor) {
      seconds *= factor;
      for (FittedSite* site : sites) {
        site->work.seconds *= factor;
        site->fault_seconds *= factor;
      }
    }
  };

  /// Stage::forward stands for the model's account.
  [[nodiscard]] Stage account_of(const FittedSite& each) const {
    const Stage stage = each.site.stage;
    if (stage == Stage::optimizer && pace_.step.optimizer > 0) return stage;
    return stage == Stage::communication && pace_.step.communication > 0 ? stage : Stage::forward;
  }

  /// Pages go back between operators, so the recorded overhead holds that time.
  void take_out_releases(const Roofline::PageFault& cost, OverheadRange& in_model, OverheadRange& in_optimizer) {
    for (const FittedSite& kernel : step_.kernels) recorded_faults_ += kernel.work.page_faults;
    const double overhead = in_model.most + in_optimizer.most;
    const double releases = std::min(recorded_faults_ * cost.release, overhead);
    release_seconds_ = recorded_faults_ > 0 ? releases / recorded_faults_ : cost.release;
    if (overhead <= 0) return;
    in_model.most *= 1 - (releases / overhead);
    in_optimizer.most *= 1 - (releases / overhead);
  }

  void split_off_page_faults(const Roofline::PageFault& cost, std::optional<double> usual_faults) {
    // Too few recorded faults do not tell where the usual ones strike. They are then spread by bytes.
    const double faults = usual_faults.value_or(recorded_faults_);
    const double placed = std::min(faults, 2 * recorded_faults_);
    double bytes = 0;
    for (const FittedSite& kernel : step_.kernels) bytes += kernel.work.bytes;
    for (FittedSite& kernel : step_.kernels) {
      Work& work = kernel.work;
      const double touching = std::min(work.page_faults * cost.touch, work.seconds);
      const double each = (work.page_faults > 0 ? touching / work.page_faults : cost.touch) + release_seconds_;
      work.seconds -= touching;
      work.page_faults = recorded_faults_ > 0 ? work.page_faults * placed / recorded_faults_ : 0;
      if (bytes > 0) work.page_faults += (faults - placed) * work.bytes / bytes;
      kernel.fault_seconds = work.page_faults * each;
    }
  }

  /// Scales the sites of an account to its `seconds`, and gives its overhead. Recording slows the overhead and the tiny
  /// kernels, so those get what the others leave over, within the range. Without a range the overhead gets all of it.
  double fit(Stage account, double seconds, const std::optional<OverheadRange>& range) {
    Group firm;
    Group tiny;
    Group idle;
    Group pauses;
    Group overheads;
    for (FittedSite& each : step_.kernels) {
      if (account_of(each) == account) (range && each.is_tiny() ? tiny : firm).add(each);
    }
    for (FittedSite& each : step_.overheads) {
      if (account_of(each) != account) continue;
      if (each.site.mark == Mark::wait) {
        idle.add(each);
      } else {
        (each.site.mark == Mark::own_code ? pauses : overheads).add(each);
      }
    }
    const double left_over = std::max(0.0, seconds - firm.seconds);
    double overhead = range ? range->most : left_over;
    const double recorded = overhead + tiny.seconds;
    const double least = range ? std::max(recorded - range->doubt, recorded / 10) : 0;
    const double soft = std::min(std::max(left_over, least), recorded);
    if (firm.seconds + soft <= 0) return seconds;
    if (range) {
      const double per_call = (recorded - soft) / std::max(tiny.calls + overheads.calls, 1.0);
      overheads.limit_to(overhead);
      pauses.limit_to(overhead - overheads.seconds);  // The loop may have booked a pause to something else.
      overhead -= overheads.shorten_each_call(per_call);
      tiny.shorten_each_call(per_call);
    }
    const double factor = std::min(seconds / (firm.seconds + soft), most_stretch);
    if (factor == most_stretch) step_.stalls += seconds - (factor * (firm.seconds + soft));
    const double soft_factor = soft > 0 ? factor * soft / (overhead + tiny.seconds) : 0;
    firm.scale(factor);
    tiny.scale(soft_factor);
    overheads.scale(soft_factor);
    pauses.scale(soft_factor);
    // An accelerator's idle time was measured on the device, so it comes before the host's times.
    idle.limit_to(soft_factor * overhead);
    overheads.limit_to((soft_factor * overhead) - idle.seconds);
    pauses.limit_to((soft_factor * overhead) - idle.seconds - overheads.seconds);
    return soft_factor * overhead;
  }

  void move_unbooked_optimizer() {
    if (pace_.step.optimizer > 0) return;
    for (const FittedSite& each : step_.overheads) {
      if (each.site.stage == Stage::optimizer) step_.optimizer_overhead += each.seconds();
    }
    step_.model_overhead = std::max(0.0, step_.model_overhead - step_.optimizer_overhead);
  }

  Pace pace_;
  FittedStep step_;
  double recorded_faults_ = 0;
  double release_seconds_ = 0;  // For each fault.
};

/// The seconds that a kernel takes beyond the roofline. A copy computes nothing, so all of its time is lost.
inline std::optional<double> seconds_lost(const FittedSite& kernel, const Roofline& roofline) {
  if (is_a_copy(kernel.site.name)) return kernel.seconds();
  const std::optional<double> least = roofline.least_seconds(kernel.work);
  return least ? std::optional{std::max(0.0, kernel.seconds() - *least)} : std::nullopt;
}

}  // namespace torchtally::detail::profile
