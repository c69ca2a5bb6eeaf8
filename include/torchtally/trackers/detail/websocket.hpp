#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/trackers/detail/curl.hpp"

namespace torchtally::detail {

/// A websocket (RFC 6455) for a few questions and answers. libcurl makes the connection, with its proxies and TLS.
/// The frames are made here, because most systems' libcurl is built without them.
class WebSocket {
 public:
  WebSocket(Server server, std::string_view path) : curl_(std::move(server)) {
    const std::string& url = curl_.server().url;
    curl_.set(CURLOPT_URL, url.c_str());
    curl_.set(CURLOPT_CONNECT_ONLY, 1L);
    curl_.set(CURLOPT_HTTPPROXYTUNNEL, 1L);
    constexpr long version = CURL_HTTP_VERSION_1_1;  // An enum in older headers.
    curl_.set(CURLOPT_HTTP_VERSION, version);
    curl_.perform();
    curl_easy_getinfo(curl_.handle(), CURLINFO_ACTIVESOCKET, &socket_);

    const std::string rest = fmt::format("{}{}", url.substr(url.find("//") + 2), path);
    const std::string& authorization = curl_.server().authorization;
    asked_at_ = Clock::now();
    send(fmt::format(
        "GET {} HTTP/1.1\r\nHost: {}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: {}\r\n{}\r\n",
        rest.substr(rest.find('/')), rest.substr(0, rest.find('/')), base64(random_bytes(16)),
        authorization.empty() ? "" : "Authorization: " + authorization + "\r\n"));
    while (received_.find("\r\n\r\n") == std::string::npos) receive();
    const std::string head = take(received_.find("\r\n\r\n") + 4);
    if (!head.starts_with("HTTP/1.1 101")) {
      curl_.unavailable("no websocket: " + quoted_reply(curl_.server(), head.substr(0, head.find('\r'))));
    }
  }

  /// Sends a binary message and returns the next one from the server.
  std::string ask(std::string_view message) {
    asked_at_ = Clock::now();
    send_frame(Opcode::binary, message);
    std::string answer;
    for (;;) {
      const std::uint64_t head = from_big_endian(take(2));
      std::uint64_t size = head & 0x7FU;
      if (size >= 126) size = from_big_endian(take(size == 126 ? 2 : 8));
      const std::string payload = take(size);
      const auto opcode = static_cast<Opcode>((head >> 8U) & 15U);
      if (opcode == Opcode::close) curl_.unavailable("the server closed the websocket");
      if (opcode == Opcode::ping) send_frame(Opcode::pong, payload);
      if (opcode == Opcode::ping || opcode == Opcode::pong) continue;
      answer += payload;
      if (answer.size() > largest_answer) curl_.unavailable("the answer is too long");
      if ((head & 0x8000U) != 0) return answer;
    }
  }

  void close() { send_frame(Opcode::close, big_endian(std::uint16_t{1000})); }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Opcode : std::uint8_t { binary = 2, close = 8, ping = 9, pong = 10 };
  static constexpr std::size_t largest_answer = std::size_t{1} << 20U;

  static std::string random_bytes(std::size_t count) {
    std::random_device random;
    std::string bytes;
    while (bytes.size() < count) bytes += little_endian(random());
    return bytes.substr(0, count);
  }

  void send_frame(Opcode opcode, std::string_view payload) {
    std::string frame(1, static_cast<char>(0x80U | static_cast<unsigned>(opcode)));
    if (payload.size() < 126) {
      frame += static_cast<char>(0x80U | payload.size());
    } else if (payload.size() <= 0xFFFF) {
      frame += '\xFE' + big_endian(static_cast<std::uint16_t>(payload.size()));
    } else {
      frame += '\xFF' + big_endian(std::uint64_t{payload.size()});
    }
    const std::string mask = random_bytes(4);
    frame += mask;
    for (std::size_t i = 0; i < payload.size(); ++i) frame += static_cast<char>(payload[i] ^ mask[i % 4]);
    send(frame);
  }

  void send(std::string_view bytes) {
    while (!bytes.empty()) {
      std::size_t count = 0;
      settle(curl_easy_send(curl_.handle(), bytes.data(), bytes.size(), &count), CURL_WAIT_POLLOUT);
      bytes.remove_prefix(count);
    }
  }

  void receive() {
    std::array<char, 4096> buffer{};
    std::size_t count = 0;
    const CURLcode code = curl_easy_recv(curl_.handle(), buffer.data(), buffer.size(), &count);
    if (code == CURLE_OK && count == 0) curl_.unavailable("the server closed the connection");
    settle(code, CURL_WAIT_POLLIN);
    received_.append(buffer.data(), count);
    if (received_.size() > largest_answer) curl_.unavailable("the answer is too long");
  }

  std::string take(std::size_t count) {
    while (received_.size() < count) receive();
    std::string bytes = received_.substr(0, count);
    received_.erase(0, count);
    return bytes;
  }

  void settle(CURLcode code, short event) {
    if (std::chrono::duration<double>(Clock::now() - asked_at_).count() > curl_.server().timeout) {
      curl_.unavailable(fmt::format("no answer in {} s", curl_.server().timeout));
    }
    curl_waitfd socket{socket_, event, 0};
    if (code == CURLE_AGAIN) {
      curl_.wait(&socket);
    } else if (code != CURLE_OK) {
      curl_.unavailable("the connection broke");
    }
  }

  Curl curl_;
  curl_socket_t socket_ = CURL_SOCKET_BAD;
  Clock::time_point asked_at_;
  std::string received_;
};

}  // namespace torchtally::detail
