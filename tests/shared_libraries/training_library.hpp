#pragma once

/// What each of the two libraries exports, as `training_library`.
struct TrainingLibrary {
  /// Trains with Mfu{}, and gives the FLOPs of a step. A step is two products of [rows, 4] by [4, 4]. Gives -1 if the
  /// run has no MFU.
  double (*flops_per_step)(int rows);
  /// Registers a count for that product.
  void (*count_each_product_as)(double flops);
  /// An object that each copy of torchtally makes once.
  const void* (*cpu_device)();
};
