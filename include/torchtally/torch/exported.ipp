#pragma once

#include "torchtally/torch/exported.hpp"
