// torchtally::core_compiled: the bodies of the public headers that need no LibTorch.

#include "torchtally/core/schedule.ipp"
