"""From a row of the user's data, in any of its forms, to token ids and labels."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chat import Conversation, Message, checked_messages, end_token_pattern
from messages import InputError, excerpt
from source import Source

NO_LOSS = -100
# A tokenizer needs a hundred times its input's size, so plain text goes to it in parts of about this length.
PART_CHARACTERS = 2**20
BEFORE_A_CUT = re.compile(r".*\S\n(?=\S)|.*\S(?= \S)|.*\S(?=\s)", re.DOTALL)


@dataclass(frozen=True)
class Tokens:
    """The labels are not shifted."""

    input_ids: list[int]
    labels: list[int]


def all_labelled(ids: list[int]) -> Tokens:
    return Tokens(ids, [NO_LOSS, *ids[1:]])


def checked_text(row: dict[str, Any], key: str) -> str:
    text = row[key]
    if not isinstance(text, str):
        raise InputError(f"{key}: expected text, got {excerpt(text)}")
    return text


def in_parts(pieces: Iterable[str]) -> Iterator[str]:
    """Joins the pieces, and cuts them again before a line, where a cut is least likely to change a token."""
    text = ""
    for piece in pieces:
        if len(text) + len(piece) >= PART_CHARACTERS and (head := BEFORE_A_CUT.match(piece)):
            yield text + head[0]
            text = piece[head.end() :]
        else:
            text += piece
    yield text


class Encoder:
    def __init__(self, source: Source) -> None:
        self.source = source

    def row(self, row: object) -> Tokens:
        """Where a row has several forms, the most prepared one counts. Other keys are passed over."""
        given = {key: value for key, value in row.items() if value is not None} if isinstance(row, dict) else {}
        if "input_ids" in given:
            return Tokens(given["input_ids"], given["labels"])
        if "messages" in given:
            return self._chat(checked_messages(given["messages"], "messages"), 0, given.get("tools"))
        if "prompt" in given and "completion" in given:
            return self._completion(given)
        if "text" in given:
            text = checked_text(given, "text")
            return all_labelled(self._with_end(self._ids(text)) if text.strip() else [])
        forms = '"text", "prompt" and "completion", "messages" or "input_ids"'
        raise InputError(f"expected an object with {forms}, got {excerpt(row)}")

    def plain_text(self, pieces: Iterable[str], block_size: int) -> Iterator[Tokens]:
        """One stream of tokens in rows of `block_size`, so that nothing is lost."""
        ids: list[int] = []
        for index, part in enumerate(in_parts(pieces)):
            ids += self._ids(part, special_tokens=index == 0) if part.strip() else []
            whole = len(ids) - len(ids) % block_size
            for start in range(0, whole, block_size):
                yield all_labelled(ids[start : start + block_size])
            del ids[:whole]
        if len(ids) > 1:  # One token alone has nothing to predict.
            yield all_labelled(ids)

    def _completion(self, row: dict[str, Any]) -> Tokens:
        if isinstance(row["prompt"], list):
            turns = checked_messages(row["prompt"], "prompt")
            return self._chat(turns + checked_messages(row["completion"], "completion"), len(turns), row.get("tools"))
        prompt = checked_text(row, "prompt")
        ids = self._with_end(self._ids(prompt + checked_text(row, "completion")))
        start = max(1, self._tokens_before(prompt, ids, special_tokens=True))
        return Tokens(ids, [NO_LOSS] * start + ids[start:])

    def _chat(self, messages: list[Message], first_answer: int, tools: object) -> Tokens:
        if not self.source.tokenizer.chat_template:
            raise InputError(
                f"messages need a chat template, and '{self.source.name}' has none; choose an instruction-tuned model, "
                'put a chat_template.jinja into its folder, or give rows of "prompt" and "completion"'
            )
        conversation = Conversation(messages, tools, self.source.tokenizer, self._end_token)
        ids = self._ids(conversation.text, special_tokens=False)  # The template has written them.
        labels = [NO_LOSS] * len(ids)
        for span in conversation.answers(first_answer):
            start, end = (self._tokens_before(conversation.text[:place], ids, special_tokens=False) for place in span)
            labels[start:end] = ids[start:end]
        return Tokens(ids, [NO_LOSS, *labels[1:]])

    @cached_property
    def _end_token(self) -> re.Pattern[str]:
        return end_token_pattern(self.source.tokenizer)

    def _tokens_before(self, prefix: str, ids: list[int], special_tokens: bool) -> int:
        """How many of `ids` lie wholly in a prefix of their text. A token across its end belongs to what follows."""
        own = self._ids(prefix, special_tokens)
        pairs = enumerate(zip(own, ids, strict=False))
        same = next((index for index, (one, other) in pairs if one != other), min(len(own), len(ids)))
        # The prefix may end in other tokens when it stands alone, as a blank line does.
        decode = self.source.tokenizer.decode
        rest = decode(own[same:])
        count = same
        while rest and count < len(ids) and rest.startswith(decode(ids[same : count + 1])):
            count += 1
        return count

    def _with_end(self, ids: list[int]) -> list[int]:
        end = self.source.tokenizer.eos_token_id
        return ids if end is None or ids[-1:] == [end] else [*ids, end]

    def _ids(self, text: str, special_tokens: bool = True) -> list[int]:
        tokenizer = self.source.tokenizer
        ids: list[int] = tokenizer.encode(text, add_special_tokens=special_tokens, verbose=False)
        if special_tokens and ids[:2] == [tokenizer.bos_token_id] * 2:
            del ids[0]  # The text has its own.
        if (highest := max(ids, default=0)) >= self.source.vocab_size:
            size = self.source.vocab_size
            raise InputError(f"expected tokens below {size}, the model's vocabulary, but its tokenizer gives {highest}")
        return ids
