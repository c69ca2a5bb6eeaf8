"""A conversation as the model's template writes it, and where the assistant's answers are in that text.

Few templates mark the answers, so they are found by writing parts and variants of the conversation.
"""

import re
from typing import Any

from jinja2 import TemplateError
from messages import InputError, excerpt, reason_of
from transformers import PreTrainedTokenizerBase

Message = dict[str, Any]
Span = tuple[int, int]

# Stands in for an answer. No template trims or escapes it.
MARK = "x7f3a9c1e5b2d8046x"


def checked_message(message: object, place: str) -> Message:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        raise InputError(f'{place}: expected an object with "role" and "content", got {excerpt(message)}')
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list) and all(isinstance(each, dict) and each.get("type") == "text" for each in content):
        parts = [each.get("text") for each in content]
        content = "".join(parts) if all(isinstance(part, str) for part in parts) else content
    if not isinstance(content, str):
        raise InputError(f"{place}.content: expected text, got {excerpt(content)}")
    # Exports of a table give every message every key, and templates ask whether a key is there.
    given = {key: value for key, value in message.items() if value is not None}
    return given | {"role": message["role"].strip().lower(), "content": content}


def checked_messages(messages: object, key: str) -> list[Message]:
    if not isinstance(messages, list) or not messages:
        raise InputError(f"{key}: expected a list of at least 1 message, got {excerpt(messages)}")
    return [checked_message(message, f"{key}[{index}]") for index, message in enumerate(messages)]


def is_learnt(message: Message) -> bool:
    return bool(message["role"] == "assistant" and message.get("weight") != 0)


def end_token_pattern(tokenizer: PreTrainedTokenizerBase) -> re.Pattern[str]:
    """Any token that was added to the vocabulary, after any blanks."""
    added = {token.content for token in tokenizer.added_tokens_decoder.values()} | set(tokenizer.all_special_tokens)
    tokens = sorted((token for token in added if token.strip()), key=len, reverse=True)
    return re.compile(rf"\s*(?:{'|'.join(map(re.escape, tokens)) or '(?!)'})")


class Conversation:
    def __init__(
        self, messages: list[Message], tools: object, tokenizer: PreTrainedTokenizerBase, end_token: re.Pattern[str]
    ) -> None:
        self.messages = messages
        self.tools = tools
        self.tokenizer = tokenizer
        self.end_token = end_token
        try:
            self.text = self._written(messages)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"the model's chat template refuses these messages: {reason_of(error)}") from error

    def answers(self, first: int) -> list[Span]:
        """Each of the assistant's turns from message `first` on, without its header and with its end token."""
        turns = range(first, len(self.messages))
        return [self._answer(index) for index in turns if is_learnt(self.messages[index])]

    def _answer(self, index: int) -> Span:
        if self.messages[index].get("tool_calls") and self._written_with(index, {"tool_calls": []}) == self.text:
            raise InputError(f"the model's chat template leaves out the tool_calls of message {index + 1}")
        content = self._content(index)
        start, end = self._start(index, content), self._end(index, content)
        if start is None or end is None or end < start:
            raise InputError(f"cannot tell where the model's chat template puts the answer of message {index + 1}")
        return start, end

    def _start(self, index: int, content: Span | None) -> int | None:
        """Where the model will be asked to go on, if the template has a prompt for that."""
        prompted = self._length_as_prefix(self.messages[:index], prompt=True)
        has_prompt = prompted is not None and prompted != self._length_as_prefix(self.messages[:index])
        return prompted if has_prompt or content is None else content[0]

    def _end(self, index: int, content: Span | None) -> int | None:
        ends_with_content = content is not None and not self.messages[index].get("tool_calls")
        if content and ends_with_content and (end_token := self.end_token.match(self.text, content[1])):
            return end_token.end()
        closed = self._length_as_prefix(self.messages[: index + 1])
        if closed is None:
            return content[1] if content else None
        # The model stops at the end token, so it never writes the blanks after that.
        trimmed = len(self.text[:closed].rstrip())
        ends_with_token = any(match.end() == trimmed for match in self.end_token.finditer(self.text, 0, closed))
        return trimmed if ends_with_token else closed

    def _content(self, index: int) -> Span | None:
        """What changes in the text when only this message's content does."""
        before, mark, after = (self._written_with(index, {"content": MARK}) or "").partition(MARK)
        if not mark or not self.text.startswith(before) or not self.text[len(before) :].endswith(after):
            return None
        return len(before), len(self.text) - len(after)

    def _length_as_prefix(self, messages: list[Message], prompt: bool = False) -> int | None:
        """None where the whole conversation begins otherwise, as when a template treats the last turn apart."""
        part = self._written_or_none(messages, prompt) if messages else None
        return len(part) if part is not None and self.text.startswith(part) else None

    def _written_with(self, index: int, changes: Message) -> str | None:
        changed = self.messages[index] | changes
        return self._written_or_none([*self.messages[:index], changed, *self.messages[index + 1 :]])

    def _written_or_none(self, messages: list[Message], prompt: bool = False) -> str | None:
        try:
            return self._written(messages, prompt)
        except (TemplateError, TypeError, ValueError):
            return None

    def _written(self, messages: list[Message], prompt: bool = False) -> str:
        options = {"tools": self.tools, "add_generation_prompt": prompt, "tokenize": False}
        return str(self.tokenizer.apply_chat_template(messages, **options))
