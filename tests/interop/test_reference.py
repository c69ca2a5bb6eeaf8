"""`./run docs` on a copy of the scripts and the headers, in which names without a comment are planted."""

import html
import os
import re
import shutil
import subprocess

import pytest

# Each name that begins with `bare` or `Bare` has no comment, and stands for one kind of name.
PLANTED = """\
#pragma once

#define TORCHTALLY_BARE_MACRO 1
#define TORCHTALLY_BARE_FUNCTION_MACRO(x) x

void bare_global_function();

namespace torchtally {

class BareClass {};
struct BareStruct {};
union BareUnion {};
template <class T>
class BareTemplate {};
enum class BareEnum {};
using BareAlias = int;
template <class T>
concept BareConcept = true;
inline constexpr int bare_constant = 1;
static constexpr int bare_static_constant = 1;
void bare_function();
template <class T>
void bare_function_template(T);
// An ordinary comment is not one for the reference.
void bare_under_a_plain_comment();
///
void bare_under_an_empty_comment();

/// Described.
void overloaded(int);
void overloaded(int, int bare_overload);

/// Described.
enum class Choice {
  described,  ///< Described.
  bare_enumerator
};

/// Described.
class Host : public Callback {
 public:
  Host();
  explicit Host(int bare_constructor);
  ~Host();
  void bare_member();
  static void bare_static_member();
  bool operator<(const Host& bare_operator) const;
  friend bool operator>(const Host& bare_friend, const Host&) { return true; }
  using BareMemberAlias = int;
  struct BareNested {};
  int bare_field;
  /// Described.
  int described;
  int bare_after_a_described_field;

  /// @{
  /// Described.
  void first_of_a_group();
  void bare_in_a_group();
  /// @}

  void on_log(Context& ctx) override;

 protected:
  void bare_protected();

 private:
  void hidden_private();
};

bool operator==(const Host& bare_free_operator, const Host&);

#ifdef TORCHTALLY_NEVER_DEFINED
void bare_behind_if();
#else
void bare_behind_else();
#endif

namespace bare_namespace {
void anything();
}

namespace detail {
struct hidden_type {};
void hidden_function();
}  // namespace detail
}  // namespace torchtally
"""
BARE = [*re.findall(r"\b(?:TORCHTALLY_BARE|[bB]are)\w+", PLANTED), "Host()", "~Host()"]


def make_reference(source_dir, copy, header=None):
    for folder in ("scripts", ".ci", "include"):
        shutil.copytree(source_dir / folder, copy / folder)
    shutil.copy(source_dir / "run", copy)
    if header:
        (copy / "include/torchtally/planted.hpp").write_text(header)
    environment = os.environ | {"TORCHTALLY_BUILD": str(copy / "build")}
    return subprocess.run(["bash", copy / "run", "docs"], env=environment, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def refusal(source_dir, tmp_path_factory):
    result = make_reference(source_dir, tmp_path_factory.mktemp("planted"), PLANTED)
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("name", BARE)
def test_a_name_without_a_comment_is_named(refusal, name):
    assert re.search(rf"planted\.hpp:\d+: .*(?<![\w~]){re.escape(name)}(?!\w)", refusal), refusal


def test_a_message_has_the_line_of_the_header(refusal):
    line = PLANTED.splitlines().index("void bare_behind_else();") + 1
    assert f"planted.hpp:{line}: bare_behind_else() has no comment" in refusal


@pytest.mark.parametrize("name", ["hidden_", "on_log", "described", "first_of_a_group"])
def test_other_names_are_not_asked_for(refusal, name):
    assert not re.search(rf"\b{name}", refusal)


def test_a_name_from_detail_in_a_public_declaration_is_refused(source_dir, tmp_path):
    header = "namespace torchtally {\n/// Described.\nvoid leak(detail::Engine& engine);\n}\n"
    result = make_reference(source_dir, tmp_path, header)
    assert result.returncode != 0
    assert "show a name from detail" in result.stderr


def test_the_pages_show_the_public_names_and_no_others(source_dir, tmp_path):
    copy = tmp_path / "a folder with spaces"
    result = make_reference(source_dir, copy)
    assert result.returncode == 0, result.stderr
    assert str(copy / "build/reference/index.html") in result.stdout

    pages = "".join(page.read_text() for page in (copy / "build/reference").glob("*.html"))
    text = html.unescape(re.sub(r"<[^>]*>", "", pages))
    version = re.search(r'"(.*)"', (source_dir / "include/torchtally/version.hpp").read_text())[1]
    assert re.search(rf"torchtally\s{re.escape(version)}", text)
    for shown in ("MpiGroup", "MlflowTracker", "C10dGroup", "ScalarLike", "TORCHTALLY_VERSION", "torchtally_<key>"):
        assert shown in text
    for header in ("core/run.hpp", "torch/dropout.hpp"):  # That of a class, and that of a function.
        assert f"#include <torchtally/{header}>" in text
    for hidden in (tmp_path.name, "refuse_slicing", "TrainerBase", "TORCHTALLY_INLINE", "detail/"):
        assert hidden not in pages
