// torchtally::compiled: the bodies of the public headers that need LibTorch.

#include <torch/torch.h>
