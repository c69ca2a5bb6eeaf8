#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#ifndef __GLIBC__
#include <iconv.h>
#endif

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally::detail {

#ifdef __GLIBC__
// glibc's own functions, without <iconv.h>. In a conda environment that header is GNU libiconv's, whose macros would
// make a program need -liconv or not, depending on the order of its include path.
void* iconv_open(const char* to, const char* from) __asm__("iconv_open");
std::size_t iconv(void* converter, char** in, std::size_t* in_left, char** out, std::size_t* out_left) __asm__("iconv");
int iconv_close(void* converter) __asm__("iconv_close");
#endif

struct ConvertedText {
  std::string text;
  /// How many bytes of the input the text stands for.
  std::size_t bytes_used = 0;
};

/// Converts between two encodings, by iconv's names for them. It stops before a character that is broken or cut off.
inline ConvertedText convert_text(std::string_view bytes, const char* from, const char* to) {
  std::string text(4 * bytes.size(), '\0');  // No byte becomes more than four.
  auto* const converter = iconv_open(to, from);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    const std::string reason = std::generic_category().message(errno);
    fail<IoError>("torchtally", "this system's iconv cannot convert {} to {}: {}", from, to, reason);
  }
  char* in = const_cast<char*>(bytes.data());  // iconv only reads it.
  std::size_t in_left = bytes.size();
  char* out = text.data();
  std::size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return {std::move(text), bytes.size() - in_left};
}

}  // namespace torchtally::detail
