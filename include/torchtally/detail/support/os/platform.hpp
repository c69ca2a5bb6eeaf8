#pragma once

// All the calls that only Linux has.

#include "torchtally/detail/support/os/kernel_files.hpp"
#include "torchtally/detail/support/os/libraries.hpp"
#include "torchtally/detail/support/os/process.hpp"
#include "torchtally/detail/support/os/terminal.hpp"
