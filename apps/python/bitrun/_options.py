"""Checks what the caller gives, and turns it into the library's structures."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from ctypes import c_char_p
from typing import Literal, TypedDict

from bitrun._errors import ArgumentError
from bitrun._native import CACHE_TYPES, NativeMessage, NativeOptions

CacheType = Literal["int16", "f16", "q8_0", "int8"]


class Options(TypedDict, total=False):
    """The keywords of Model.generate and Model.chat. They mean what the flags of the same names do.

    One that is left out, or None, takes the model's recommendation.
    """

    max_tokens: int | None
    seed: int | None  # the same text on every machine, and as from the command line
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repeat_last_n: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool | None
    schema: Mapping[str, object] | str | None  # a JSON Schema that the text is to fit
    reasoning: bool | None
    reasoning_budget: int | None
    reasoning_effort: str | None


def encode(text: object, name: str) -> bytes:
    """Return UTF-8 for a C string, which would end at a NUL."""
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ArgumentError(f"{name} has a NUL character")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"{name} has a lone surrogate at index {error.start}") from None


def set_option(options: NativeOptions, name: str, value: object) -> None:
    """Set a number. ctypes would cut one that is too large, and a negative one means a default."""
    if name == "repeat_last_n" and value == -1:
        value = 2**31 - 1  # as for the flag, this is the whole context
    if value is None or (value == -1 and name in ("seed", "max_tokens", "reasoning_budget")):
        return
    try:
        setattr(options, name, value)
    except TypeError:
        raise TypeError(f"{name} cannot be a {type(value).__name__}") from None
    stored = getattr(options, name)
    is_cut = isinstance(stored, int) and stored != operator.index(value)  # type: ignore[arg-type]
    if is_cut or (stored < 0 and name not in ("presence_penalty", "frequency_penalty")):
        raise ArgumentError(f"{name} is out of range: {value}")


def native_cache_type(value: object, name: str) -> int:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if value not in CACHE_TYPES:
        raise ArgumentError(f"{name} is {value!r}, not int16 or q8_0")
    return CACHE_TYPES[value]


def snapshot(given: Options) -> Options:
    """Copy options that are read more than once. `stop` may be an iterator."""
    copied = given.copy()
    stop = given.get("stop")
    if isinstance(stop, Iterable) and not isinstance(stop, str):
        copied["stop"] = list(stop)
    return deepcopy(copied)


def native_options(given: Options) -> NativeOptions:
    options = NativeOptions()
    for name, value in given.items():
        if name not in Options.__annotations__:
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {name}; the options are {known}")
        if value is None:
            continue
        if name == "stop":
            stops = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
            encoded = [encode(stop, "a stop string") for stop in stops]
            options.stop = (c_char_p * (len(encoded) + 1))(*encoded)
        elif name == "schema":
            text = value if isinstance(value, str) else json.dumps(value)
            options.json_schema = encode(text, name)
        elif name == "reasoning_effort":
            options.reasoning_effort = encode(value, name)
        else:
            set_option(options, name, value)
    return options


def native_messages(messages: Iterable[Mapping[str, str]]) -> list[NativeMessage]:
    """Reasoning is a member of OpenAI's reply, and a message of its own for the library."""
    result = []
    for message in messages:
        if not isinstance(message, Mapping):
            raise TypeError('messages must be a list such as [{"role": "user", "content": "Hi"}]')
        role = "system" if message.get("role") == "developer" else message.get("role")
        if role == "tool" or message.get("tool_calls") or message.get("function_call"):
            raise ArgumentError("tool calls need bitrun-server")
        if role not in ("system", "user", "assistant"):
            raise ArgumentError(f"a message's role is {role!r}, not system, user or assistant")
        thought = message.get("reasoning_content") or message.get("reasoning")
        if role == "assistant" and thought:
            result.append(NativeMessage(b"reasoning", encode(thought, "reasoning_content")))
        result.append(NativeMessage(role.encode(), encode(message.get("content"), "content")))
    if not result:
        raise ArgumentError("there are no messages")
    return result
