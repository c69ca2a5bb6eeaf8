#pragma once

/// The version of these headers, as a string literal.
#define TORCHTALLY_VERSION "0.2.0"
