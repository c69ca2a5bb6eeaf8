"""./run finetune: downloads, tokenizes and exports with transformers, and then becomes the C++ program that trains."""

import argparse
import os
import shlex
import signal
import sys
import warnings
from pathlib import Path

from messages import InputError, printable, say
from prepared import Prepared
from program import Program, Settings

USAGE = """./run finetune --model NAME_OR_FOLDER --data FILE --output-dir DIR
                      [--config FILE] [--set KEY=VALUE]... [--prepare-to FOLDER]"""
DESCRIPTION = """Fine-tunes a causal language model from the Hugging Face Hub or a folder, and writes DIR/model. The
data is plain text, or JSONL rows of text, prompt and completion, messages, or input_ids. docs/finetune.md has the keys
for --config and --set."""
BAD_INPUT = 2
IO_FAILURE = 3


def prepare(program: Program, settings: Settings, cache: Path) -> Prepared:
    # These take seconds to import, so a wrong argument is refused first.
    from exporting import prepare_model
    from source import Source
    from tokenizing import DataPreparer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    source = Source(settings)
    data = DataPreparer(program, settings, source, cache)
    train_file = data.prepare(settings.train_file)
    validation_file = data.prepare(settings.validation_file) if settings.validation_file else None
    return Prepared(settings, prepare_model(settings, source, cache), train_file, validation_file, data.block_size)


def prepare_to(folder: Path, program: Program, arguments: list[str], cache: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--prepare-to: expected a new or empty folder, but '{folder}' is taken")
    settings = program.settings([f"--output-dir={folder / 'output'}", *arguments])
    prepare(program, settings, cache).copy_to(folder)
    say(f"'{folder}' can be moved anywhere. This trains on it, with no Python:")
    command = [program.path, "--config", str(folder / "config.json"), "--output-dir", settings.output_dir]
    print(printable(shlex.join(command)))


def train(program: Program, arguments: list[str], cache: Path) -> None:
    """The program takes this process over, so signals, launchers and the exit code reach it directly."""
    # Importing torch may set variables, and bind this thread to one core.
    environment, cores = dict(os.environ), os.sched_getaffinity(0)
    prepared = prepare(program, program.settings(arguments), cache)
    os.sched_setaffinity(0, cores)
    say(f"training with {program.path}; --prepare-to FOLDER gives a folder and a command that need no Python")
    os.execve(program.path, [program.path, *arguments, *prepared.arguments()], environment)


def refuse_a_piped_config(arguments: list[str]) -> None:
    """The program reads the config once for this script, and again to train."""
    parser = argparse.ArgumentParser("./run finetune", USAGE, add_help=False, allow_abbrev=False)
    parser.add_argument("--config", type=Path)
    config = parser.parse_known_args(arguments)[0].config
    if config and (config.is_fifo() or config.is_char_device()):
        raise InputError(f"--config: expected a file, but '{config}' is a pipe or a device")


def main(program: str, cache: str, *given: str) -> int:
    parser = argparse.ArgumentParser("./run finetune", USAGE, DESCRIPTION, allow_abbrev=False)
    purpose = "do not train: write a folder that the C++ program trains on by itself, and print the command for that"
    parser.add_argument("--prepare-to", type=Path, metavar="FOLDER", help=purpose)
    options, arguments = parser.parse_known_args(given)
    try:
        refuse_a_piped_config(arguments)
        if options.prepare_to:
            prepare_to(options.prepare_to, Program(program), arguments, Path(cache))
        else:
            train(Program(program), arguments, Path(cache))
    except InputError as error:
        say(str(error))
        return BAD_INPUT
    except OSError as error:
        say(str(error))
        return IO_FAILURE
    return 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # The libraries' warnings are about this script's calls, not the user's input.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # No traceback. The cache removes a draft that is left.
    sys.exit(main(*sys.argv[1:]))
