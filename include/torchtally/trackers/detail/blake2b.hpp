#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "torchtally/detail/support/bytes.hpp"

namespace torchtally::detail {

/// Unkeyed BLAKE2b (RFC 7693) with an 8-byte digest and an 8-byte salt. It names things in Aim and protects nothing.
inline std::uint64_t blake2b_64(std::uint64_t salt, std::string_view data) {
  constexpr std::size_t block_size = 128;
  constexpr std::array<std::uint64_t, 8> initial{0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B,
                                                 0xA54FF53A5F1D36F1, 0x510E527FADE682D1, 0x9B05688C2B3E6C1F,
                                                 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179};
  // Each round's order of the block's sixteen words, one hexadecimal digit a word.
  constexpr std::array<std::uint64_t, 10> orders{
      0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194, 0x7931DCBE265A40F8, 0x905724AFE1BC683D,
      0x2C6A0B834D75FE19, 0xC51FED4A0763928B, 0xDB7EC13950F4862A, 0x6FE9B308C2D714A5, 0xA2847615FB9E3CD0};

  auto state = initial;
  state[0] ^= 0x01010008U;
  state[4] ^= salt;
  std::size_t done = 0;
  for (bool last = false; !last;) {
    std::string block{data.substr(done, block_size)};
    done += block.size();
    last = done == data.size();
    block.resize(block_size);

    std::array<std::uint64_t, 16> work{};
    for (std::size_t i = 0; i < 8; ++i) {
      work.at(i) = state.at(i);
      work.at(i + 8) = initial.at(i);
    }
    work[12] ^= done;
    if (last) work[14] = ~work[14];
    for (std::size_t round = 0; round < 12; ++round) {
      const auto word = [&](std::size_t place) {
        const std::size_t index = (orders.at(round % orders.size()) >> (60 - (4 * place))) & 15U;
        return from_little_endian(std::string_view{block}.substr(8 * index, 8));
      };
      for (std::size_t mix = 0; mix < 8; ++mix) {  // Four columns, then four diagonals.
        const std::size_t slant = mix / 4;
        auto& a = work.at(mix % 4);
        auto& b = work.at(4 + ((mix + slant) % 4));
        auto& c = work.at(8 + ((mix + (2 * slant)) % 4));
        auto& d = work.at(12 + ((mix + (3 * slant)) % 4));
        a += b + word(2 * mix);
        d = std::rotr(d ^ a, 32);
        c += d;
        b = std::rotr(b ^ c, 24);
        a += b + word((2 * mix) + 1);
        d = std::rotr(d ^ a, 16);
        c += d;
        b = std::rotr(b ^ c, 63);
      }
    }
    for (std::size_t i = 0; i < 8; ++i) state.at(i) ^= work.at(i) ^ work.at(i + 8);
  }
  return state[0];
}

}  // namespace torchtally::detail
