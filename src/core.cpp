// torchtally::core_compiled: the bodies of the public headers that need no LibTorch.

#include "torchtally/core/schedule.ipp"
#include "torchtally/detail/face/batch_tracker.ipp"
#include "torchtally/trackers/csv.ipp"
#include "torchtally/trackers/prometheus.ipp"
#include "torchtally/trackers/tensorboard.ipp"
