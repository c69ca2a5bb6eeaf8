"""Each C++ snippet of the manual compiles with only the includes that it shows."""

import json
import os
import re
import shlex
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

INCLUDE = re.compile(r"^#include (<.*?>).*", re.MULTILINE)


def snippets_in(pages):
    """Each snippet's place, as a #line directive, and its code. The tutorial has a test of its own."""
    for path, text in pages.items():
        if path.name == "tutorial.md":
            continue
        for block in re.finditer(r"```cpp\n(.*?)```", text, re.DOTALL):
            line = text.count("\n", 0, block.start(1)) + 1
            yield f'#line {line} "{path}"\n', block[1]


def source_for(includes, snippets):
    """One file for snippets that show the same includes. Each stands in a loop of its own, so it may use `break`."""
    lines = [f"#include {name}\n" for name in includes]
    if any("torchtally/" in name for name in includes):
        lines.append("namespace tt = torchtally;\n")
    lines += [
        f'#include "docs_context/{name}"\n'
        for name in ("core.hpp", "torchtally.hpp")
        if f"<torchtally/{name}>" in includes
    ]
    for number, (place, code) in enumerate(snippets):
        lines.append(f"auto snippet_{number}() {{ for (;;) {{\n{place}{INCLUDE.sub('', code)}}} }}\n")
    return "".join(lines)


@pytest.fixture(scope="module")
def errors_of(source_dir, build_dir):
    """Compiles a source as an example is compiled, but without the precompiled header, and gives the errors."""
    commands = json.loads((build_dir / "compile_commands.json").read_text())
    words = shlex.split(next(each["command"] for each in commands if each["file"].endswith("/quickstart.cpp")))
    flags = [*words[: words.index("-Winvalid-pch")], "-w", "-fsyntax-only", f"-I{source_dir}/tests/interop"]

    def compile_source(source):
        result = subprocess.run([*flags, "-xc++", "-"], input=source, text=True, capture_output=True, check=False)
        assert (result.returncode == 0) == (result.stderr == "")
        return result.stderr

    return compile_source


def test_each_snippet_compiles_with_the_includes_that_it_shows(pages, errors_of):
    programs, by_includes = [], defaultdict(list)
    for place, code in snippets_in(pages):
        assert INCLUDE.match(code), f"{place}A snippet begins with its includes."
        if "int main(" in code:
            programs.append(place + code)
        else:
            by_includes[tuple(sorted(INCLUDE.findall(code)))].append((place, code))
    assert sum(map(len, by_includes.values())) > 40
    sources = programs + [source_for(*each) for each in by_includes.items()]
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        errors = "".join(pool.map(errors_of, sources))
    assert not errors, errors


def test_a_snippet_that_lacks_an_include_is_caught(errors_of):
    snippet = [("", "const tt::MlflowOptions options; tt::MlflowTracker tracker{options};")]
    core = "<torchtally/core.hpp>"
    assert "MlflowTracker" in errors_of(source_for([core], snippet))
    assert errors_of(source_for([core, "<torchtally/trackers/mlflow.hpp>"], snippet)) == ""


def test_the_readme_shows_the_quickstart(pages, source_dir):
    program = (source_dir / "examples/quickstart.cpp").read_text()
    assert f"```cpp\n{program}```" in pages[source_dir / "README.md"]
