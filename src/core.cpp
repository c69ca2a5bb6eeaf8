// torchtally::core_compiled: the bodies of the public headers that need no LibTorch.

#include "torchtally/core/read_train_output.ipp"
#include "torchtally/core/schedule.ipp"
#include "torchtally/detail/face/batch_tracker.ipp"
#include "torchtally/report/html_report.ipp"
#include "torchtally/trackers/csv.ipp"
#include "torchtally/trackers/prometheus.ipp"
#include "torchtally/trackers/sync.ipp"
#include "torchtally/trackers/tensorboard.ipp"
