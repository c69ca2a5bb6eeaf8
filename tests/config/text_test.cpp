#include <catch2/catch_test_macros.hpp>

#include <string>
#include <vector>

#include "support/encodings.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/detail/support/json_text.hpp"
#include "torchtally/detail/support/text_file.hpp"
#include "torchtally/formats/text_file.hpp"

namespace text_tests {
namespace {

namespace detail = torchtally::detail;
using namespace std::string_view_literals;
using nlohmann::json;
using support::bytes_of;
using support::check_refused;

std::string decoded(std::string_view bytes, std::size_t max_bytes = detail::default_max_text_bytes) {
  const support::TempDir folder;
  support::write_file(folder / "a.txt", bytes);
  return detail::read_text("test", folder / "a.txt", max_bytes);
}

std::vector<std::string> lines(std::string_view bytes, std::size_t max_line_bytes = detail::default_max_text_bytes) {
  const support::TempDir folder;
  support::write_file(folder / "a.txt", bytes);
  std::vector<std::string> result;
  const auto keep = [&](std::string_view line, std::int64_t number) {
    result.push_back(fmt::format("{}:{}", number, line));
  };
  detail::TextReader reader{"test", folder / "a.txt"};
  detail::for_each_line(reader, keep, max_line_bytes);
  return result;
}

json parsed(std::string_view text, const detail::JsonOptions& options = {}) {
  return detail::parse_json("test", "a.json", text, options);
}

}  // namespace

TEST_CASE("Text is the same in every Unicode encoding, with or without a mark") {
  const std::string clean = "é € 𝄞 text\nmore\n";
  CHECK(decoded(clean) == clean);
  CHECK(decoded("\xEF\xBB\xBF" + clean) == clean);
  for (const bool big_endian : {false, true}) {
    for (const std::size_t skip : {0U, 1U}) {
      CHECK(decoded(bytes_of(u"\uFEFFé € 𝄞 text\r\nmore\r"sv.substr(skip), big_endian)) == clean);
      CHECK(decoded(bytes_of(U"\uFEFFé € 𝄞 text\r\nmore\r"sv.substr(skip), big_endian)) == clean);
    }
  }
  CHECK(decoded("caf\xE9 \x80\r\n") == "café €\n");
  CHECK(decoded("a\n\xEF\xBB\xBFz") == "a\nz");
  CHECK(decoded("").empty());
  CHECK(decoded("\xFF\xFE").empty());
}

TEST_CASE("Characters and CRLF survive the borders between reads") {
  for (std::size_t shift = 0; shift < 7; ++shift) {
    std::string saved(shift, 'x');
    std::u16string wide(shift, u'x');
    std::string clean = saved;
    for (int i = 0; i < 24'000; ++i) {
      saved += "𝄞\r\n";
      wide += u"𝄞\r\n";
      clean += "𝄞\n";
    }
    CHECK((decoded(saved) == clean));
    CHECK((decoded(bytes_of<char16_t>(u"\uFEFF" + wide)) == clean));
  }
}

TEST_CASE("What is not text is refused by name") {
  check_refused([] { decoded("é\n\n\xE9 x"); }, {"a.txt:3", "UTF-8", "0xE9"});
  check_refused([] { decoded("é\xC0\xAF"); }, {"broken character"});
  check_refused([] { decoded("é\xED\xA0\x80"); }, {"broken character"});
  check_refused([] { decoded("\xFF\xFEx\0y"sv); }, {"UTF-16"});
  check_refused([] { decoded("a line of ordinary text\nand then\0"sv); }, {"a.txt:2", "zero byte"});
  check_refused([] { decoded("\x1F\x8B\x08"); }, {"a.txt", "gzip"});
  check_refused([] { decoded("version https://git-lfs.github.com/spec/v1\n"); }, {"git lfs pull"});
  check_refused([] { decoded("12345", 4); }, {"a.txt", "limit of 4 bytes"});
  const support::TempDir folder;
  check_refused([&] { detail::read_text("test", folder / "gone"); }, {"gone: no such file"});
  check_refused([&] { detail::read_text("test", folder.path()); }, {"got a folder"});
}

TEST_CASE("A damaged file is refused at the line of its first broken character") {
  for (const std::string unused : {"\x81", "\x8D", "\x8F", "\x90", "\x9D"}) {
    check_refused([&] { decoded("caf\xE9\n" + unused); }, {"a.txt:2", "expected Windows-1252 text"});
    check_refused([&] { decoded("a\n" + unused); }, {"a.txt:2", "expected UTF-8 text"});
  }
  check_refused([] { decoded("\xEF\xBB\xBF\xE9 x"); }, {"a.txt:1", "expected UTF-8 text"});
  check_refused([] { decoded("é\xF4\x90\x80\x80"); }, {"broken character", "0xF4"});
  check_refused([] { decoded("é\n\xE2\x82"); }, {"a.txt:2", "0xE2"});
  check_refused([] { decoded("\xFF\xFE\n\0\x00\xD8x\0"sv); }, {"a.txt:2", "UTF-16"});
  check_refused([] { decoded("\xFF\xFE\0\0\0\0\x11\0"sv); }, {"a.txt:1", "UTF-32"});
}

TEST_CASE("The first character beyond ASCII decides the encoding, however late it comes") {
  for (std::size_t size = 131'068; size < 131'074; ++size) {
    const std::string start(size, 'x');
    CHECK((decoded(start + "\xE9 \x80") == start + "é €"));
    CHECK((decoded(start + "€ \uFEFF") == start + "€ \uFEFF"));
    check_refused([&] { decoded("é" + start + "\xE9 x"); }, {"expected UTF-8 text"});
  }
}

TEST_CASE("A file of the library's own is read as UTF-8 alone") {
  const support::TempDir folder;
  const auto stored = [&](std::string_view bytes) {
    support::write_file(folder / "a.json", bytes);
    return detail::parse_json("test", (folder / "a.json").string(), detail::read_stored_text("test", folder / "a.json"),
                              {.lenient = true});
  };
  CHECK(stored("\xEF\xBB\xBF\"é\"\r\n") == "é");
  check_refused([&] { stored("\"caf\xE9\""); }, {"a.json:1", "UTF-8"});
  check_refused([&] { stored(support::as_powershell_writes("{}")); }, {"a.json:1", "expected JSON"});
}

TEST_CASE("The first character of UTF-8 has its code and its length") {
  const auto first = [](std::string_view text) {
    const detail::Character character = detail::decode_utf8(text);
    return fmt::format("{:X}/{}", static_cast<std::uint32_t>(character.code), character.bytes);
  };
  CHECK(first("ab") == "61/1");
  CHECK(first("éab") == "E9/2");
  CHECK(first("𝄞a") == "1D11E/4");
  for (const auto* broken : {"\x80", "\xC3", "\xC3x", "\xC0\xAF", "\xED\xA0\x80", "\xFF"})
    CHECK(first(broken) == "0/0");
}

TEST_CASE("A TextFile gives its text, its JSON value, or a value for each line") {
  using torchtally::TextFile;
  const support::TempDir folder;
  const auto path = folder / "a.jsonl";
  support::write_file(path, support::as_powershell_writes("// A note\n[1, 2,]\n"));
  std::string text;
  for (TextFile file{path}; file.read_some(text);) CHECK_FALSE(text.empty());
  CHECK(text == "// A note\n[1, 2,]\n");
  CHECK(TextFile{path}.read_json() == json{1, 2});

  support::write_file(path, "1\n\n # A note\n[2]\n{oops\n");
  std::string seen;
  const auto keep = [&](const json& value, std::int64_t line) { seen += fmt::format("{}:{} ", line, value.dump()); };
  check_refused([&] { TextFile{path, "Rows"}.for_each_json_line(keep); }, {"[Rows]", "a.jsonl:5:2"});
  CHECK(seen == "1:1 4:[2] ");
  check_refused([&] { const TextFile file{folder / "gone"}; }, {"[TextFile]", "no such file"});
}

TEST_CASE("Lines keep their numbers") {
  CHECK(lines("a\r\n\r\nb\rc") == std::vector<std::string>{"1:a", "2:", "3:b", "4:c"});
  CHECK(lines("a\n") == std::vector<std::string>{"1:a"});
  CHECK(lines("").empty());
  const std::string wide(300'000, 'x');
  CHECK((lines("a\n" + wide + "\nb") == std::vector<std::string>{"1:a", "2:" + wide, "3:b"}));
  check_refused([&] { lines("a\n" + wide, 1000); }, {"a.txt:2", "limit of 1000 bytes"});
}

TEST_CASE("JSON gives the tree that nlohmann's own parser gives") {
  const auto* text = R"({"a": [1, -2, 3.5, [], {"b": null}, [[true]]], "c": {"d": "é\n"}, "e": 18446744073709551615})";
  CHECK(parsed(text) == json::parse(text));
  CHECK(detail::parse_json<nlohmann::ordered_json>("test", "a", R"({"z":{"y":1,"x":2},"a":3})").dump() ==
        R"({"z":{"y":1,"x":2},"a":3})");
}

TEST_CASE("An error in JSON names the line and the column, and quotes nothing") {
  check_refused([] { parsed("{\n \"é\": ?}"); }, {"[test] a.json:2:7: not valid JSON"});
  check_refused([] { parsed("[1,", {.first_line = 7}); }, {"a.json:7:3", "end of input"});
  check_refused([] { parsed(""); }, {"a.json:1:1", "got nothing"});
  check_refused([] { parsed("```json\n{}\n```"); }, {"a.json:1", "Markdown"});
  check_refused([] { parsed("{} {}"); }, {"expected end of input"});
  check_refused([] { parsed("[1e999]"); }, {"too large"});
  check_refused([] { parsed("{\"a\": 1,\n\"a\": 1}"); }, {"a.json:2", "\"a\" is given twice"});
  CHECK(check_refused([] { parsed("{\"token\": \"hunter2\n}"); }, {"a.json:1"}).find("hunter2") == std::string::npos);
}

TEST_CASE("JSON has limits") {
  CHECK(parsed(std::string(64, '[') + std::string(64, ']')).is_array());
  check_refused([] { parsed(std::string(1'000'000, '[')); }, {"a.json:1:65", "limit of 64 levels"});
  check_refused([] { parsed("[1, 2, 3]", {.max_values = 3}); }, {"limit of 3 values"});
}

TEST_CASE("Lenient JSON takes comments, trailing commas and Python's NaN") {
  const auto* text = "// top\n{\"a\": [NaN, -Infinity, /* x */], \"b\": \"\\\" // NaN,]\", // end\n}";
  CHECK(parsed(text, {.lenient = true}) == json{{"a", {"NaN", "-Infinity"}}, {"b", "\" // NaN,]"}});
  CHECK(parsed("[1,\u00A02]", {.lenient = true}) == json{1, 2});
  check_refused([&] { parsed(text); }, {"a.json:1:1"});
  check_refused([] { parsed("/* a\nb */ [,]", {.lenient = true}); }, {"a.json:2:7"});
  check_refused([] { parsed("[1] /* open", {.lenient = true}); }, {"not valid JSON"});
}

}  // namespace text_tests
