#pragma once

/// @file
/// Lets Config read YAML in the whole program, once any one file includes this header. It needs yaml-cpp. Linking the
/// CMake target torchtally::yaml both includes the header and links yaml-cpp.

#include "torchtally/config/config.hpp"

// An optional component is in neither compiled library.
#include "torchtally/config/yaml.ipp"
