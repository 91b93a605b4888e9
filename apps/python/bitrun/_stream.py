"""The Stream of text that a model writes."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_int, c_void_p, string_at
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

from bitrun import _native as native
from bitrun._errors import IncompleteError
from bitrun._native import NativeError, NativeOptions, checked, library

if TYPE_CHECKING:
    from bitrun._batch import Slots
    from bitrun._handles import Handles
    from bitrun._model import Model


class Request(NamedTuple):
    options: NativeOptions
    prompt: Callable[[int], list[int]]  # gets the context, and gives the ids


def collector(pieces: deque[str]) -> object:
    def collect(_user: int, text: int, size: int) -> int:
        if size > 0:
            pieces.append(string_at(text, size).decode())
        return 0

    return native.TextCallback(collect)


class Stream(Iterator[str]):
    """An iterator over the pieces of a text, which are computed as they are asked for.

    Streams of one model may be read in any order, and each gives the text that it would alone.
    After the last piece of an answer that cannot be used, it raises IncompleteError.
    """

    def __init__(self, model: Model, lender: Handles | Slots) -> None:
        self._context = 0
        self._model = model
        self._lender = lender  # of the context
        self._reason = native.RUNNING
        self._failure: Exception | None = None
        self._pieces: deque[str] = deque()
        self._thoughts: deque[str] = deque()
        # The library keeps these two, so they must live as long as the stream.
        self._callbacks = collector(self._pieces), collector(self._thoughts)

    @property
    def finish_reason(self) -> Literal["stop", "length"] | None:
        """None until the text has ended, and "length" if max_tokens or the context has cut it."""
        if self._reason in (native.MAX_TOKENS, native.CONTEXT_FULL):
            return "length"
        return "stop" if self._reason in (native.END_OF_TEXT, native.STOP_STRING) else None

    @property
    def reasoning(self) -> str:
        """What the model has thought before its answer."""
        return "".join(self._thoughts.copy())

    def __next__(self) -> str:
        while not self._pieces and self._is_running():
            self._model._worker.call(lambda: step([self]))
        if self._pieces:
            return self._pieces.popleft()
        if self._failure:
            raise copy.copy(self._failure)  # its traceback would keep this stream alive
        raise StopIteration

    def __del__(self) -> None:
        if self._context:
            self._model._worker.post(partial(self._lender.give_back, self._context))

    def _is_running(self) -> bool:
        return self._reason == native.RUNNING

    def _start(self, request: Request) -> Stream:
        self._options = request.options
        self._options.reasoning_callback = self._callbacks[1]
        self._model._worker.call(lambda: self._begin(request.prompt))
        return self

    def _fail(self, error: Exception) -> None:
        """Keep the error of a prompt that was refused, for whoever reads this stream."""
        self._failure, self._reason = copy.copy(error), native.FAILED

    def _release(self) -> None:
        if self._context:
            self._lender.give_back(self._context)
        self._context = 0

    def _begin(self, prompt: Callable[[int], list[int]]) -> None:
        self._context = self._lender.take_context()
        try:
            ids = prompt(self._context)
            array, callback = (c_int * len(ids))(*ids), self._callbacks[0]
            checked(
                library.bitrun_begin, self._context, array, len(ids), self._options, callback, 0
            )
        except Exception:
            self._release()
            raise

    def _end(self, reason: int, error: NativeError) -> None:
        self._failure = error.exception() if reason == native.FAILED else self._find_flaw(reason)
        self._release()
        self._reason = reason  # last, because the reader's thread may be looking at it

    def _find_flaw(self, reason: int) -> IncompleteError | None:
        if library.bitrun_is_reasoning(self._context) and self._options.max_tokens != 0:
            return IncompleteError(
                "the reply ended while the model was still thinking, so it has no answer; "
                "reasoning_budget=N or reasoning=False makes it answer sooner"
            )
        if self._options.json_schema is None or reason == native.END_OF_TEXT:
            return None
        is_full = reason == native.CONTEXT_FULL
        cause = "the context is full" if is_full else "a larger max_tokens allows more"
        int8_size = library.bitrun_context_int8_size(self._context)
        if is_full and int8_size > library.bitrun_context_size(self._context):
            cause += f"; an int8 KV cache holds more ({native.INT8_SETTINGS})"
        return IncompleteError(f"the JSON was cut off before its end; {cause}")


def step(streams: Sequence[Stream]) -> None:
    """Run one pass, on the model's worker: a token for each stream, or a part of its prompt."""
    streams = [s for s in streams if s._is_running()]  # a step that Ctrl-C left may have ended one
    if not streams:
        return
    streams[0]._model._handles.check_open()
    count = len(streams)
    contexts = (c_void_p * count)(*(stream._context for stream in streams))
    reasons, errors = (c_int * count)(), (NativeError * count)()
    library.bitrun_step(contexts, count, reasons, errors)
    for stream, reason, error in zip(streams, reasons, errors):
        if reason != native.RUNNING:
            stream._end(reason, error)
