"""What the script tells its user."""

import json
import sys


class InputError(Exception):
    """Something that the user gave is wrong. The message names it."""


def printable(text: str) -> str:
    """Keeps a user's text from acting on the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def excerpt(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:80] + "..."


def reason_of(error: Exception) -> str:
    """The start of a library's message, which may be pages long."""
    return " ".join(str(error).split("\n\n")[0].split())[:400] or type(error).__name__


def say(text: str) -> None:
    print("finetune:", printable(text), file=sys.stderr, flush=True)
