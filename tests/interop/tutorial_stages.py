"""Follows docs/tutorial.md as a reader would: edits the program, builds each stage, and types the commands."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Command:
    script: str
    shown: str = ""  # The output that the page gives.
    printed: str = ""
    status: int = 0


@dataclass
class Stage:
    source: str
    commands: list[Command]


def blocks_in(text):
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def edited(source, diff):
    lines = diff.splitlines(keepends=True)
    before = "\n" + "".join(line[1:] for line in lines if line[0] != "+")
    after = "\n" + "".join(line[1:] for line in lines if line[0] != "-")
    source = "\n" + source
    assert source.count(before) == 1, f"A reader must find exactly one place for:\n{diff}"
    return source.replace(before, after)[1:]


def read_stages(page):
    """Gives the stages by their numbers."""
    stages, source = {}, ""
    for number, section in re.findall(r"^## (\d+)\. (.*?)(?=^## )", page, re.DOTALL | re.MULTILINE):
        commands = []
        for language, block in blocks_in(section):
            if language == "cpp":
                source = block
            elif language == "diff":
                source = edited(source, block)
            elif language == "sh":
                commands.append(Command(block))
            else:
                commands[-1].shown = block
        stages[int(number)] = Stage(source, commands)
    return stages


def build_like_the_example(source, build_dir, folder):
    """The example's own commands bring the precompiled header, the compiled library and ccache."""
    objects = "examples/CMakeFiles/tutorial.dir"
    (build_dir / folder).mkdir(parents=True, exist_ok=True)
    (build_dir / folder / "train.cpp").write_text(source)
    for target in (f"{objects}/tutorial.cpp.o", "bin/tutorial"):
        command = subprocess.check_output(["ninja", "-t", "commands", "-s", target], cwd=build_dir, text=True)
        command = command.replace(objects, folder).replace("-o bin/tutorial", f"-o {folder}/train")
        command = re.sub(r" -c .*", f" -c {folder}/train.cpp", command)
        subprocess.run(command, shell=True, cwd=build_dir, check=True)
    return build_dir / folder / "train"


def follow(stages, build_dir: Path, folder: Path):
    """Runs all commands but CMake's in `folder`, and notes what they print. The last stage is the built example."""
    *earlier, _ = stages
    with ThreadPoolExecutor(2) as pool:
        builds = [pool.submit(build_like_the_example, stages[n].source, build_dir, f"tutorial/{n}") for n in earlier]
    programs = [*(build.result() for build in builds), build_dir / "bin/tutorial"]
    link = folder / "build/train"
    link.parent.mkdir()
    for stage, program in zip(stages.values(), programs, strict=True):
        link.unlink(missing_ok=True)
        link.symlink_to(program.resolve())
        for command in stage.commands:
            script = re.sub(r"^cmake .*\n", "", command.script, flags=re.MULTILINE)
            # Without the last command, bash would become the program, and report a signal in another way.
            done = subprocess.run(["bash", "-ec", script + "true"], cwd=folder, stdout=subprocess.PIPE, text=True)
            command.printed, command.status = done.stdout, done.returncode
