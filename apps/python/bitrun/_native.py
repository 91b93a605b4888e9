"""bitrun.h for ctypes, and the thread that calls it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
)
from queue import SimpleQueue
from typing import TypeVar

from bitrun._errors import ArgumentError, Error, ModelError, TooLongError
from bitrun._names import INSTALLED

ADD_BOS, SPECIAL_TOKENS = 1, 2
FAILED, END_OF_TEXT, STOP_STRING, MAX_TOKENS, CONTEXT_FULL, CANCELLED, RUNNING = range(-1, 6)
AUTO = -1000
CACHE_TYPES = {"int16": 0, "f16": 0, "q8_0": 1, "int8": 1}
REMEDY_INT8_CACHE = 2
INT8_SETTINGS = 'cache_type_k="q8_0", cache_type_v="q8_0"'
EXCEPTIONS = {1: ArgumentError, 2: ModelError, 3: MemoryError, 4: TooLongError}  # by kind

TextCallback = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
ProgressCallback = CFUNCTYPE(c_int, c_void_p, c_double)


class NativeError(Structure):
    _fields_ = [("message", c_char * 512)]

    def exception(self) -> Exception:
        kind = EXCEPTIONS.get(library.bitrun_error_kind(self), Error)
        hint = (
            f" ({INT8_SETTINGS})" if library.bitrun_error_remedy(self) == REMEDY_INT8_CACHE else ""
        )
        return kind(self.message.decode(errors="replace") + hint)


class NativeMessage(Structure):
    _fields_ = [("role", c_char_p), ("text", c_char_p)]


class NativeOptions(Structure):
    """bitrun_options. The library gives any later fields their defaults."""

    _fields_ = [
        ("size", c_size_t),
        ("max_tokens", c_int),
        ("top_k", c_int),
        ("temperature", c_double),
        ("top_p", c_double),
        ("min_p", c_double),
        ("repeat_penalty", c_double),
        ("seed", c_int64),
        ("stop", POINTER(c_char_p)),
        ("ignore_eos", c_int),
        ("context", c_int),
        ("batch", c_int),
        ("threads", c_int),
        ("progress", ProgressCallback),
        ("progress_user", c_void_p),
        ("no_mmap", c_int),
        ("full_head", c_int),
        ("vocabulary_only", c_int),
        ("kernels", c_char_p),
        ("chat_format", c_char_p),
        ("presence_penalty", c_double),
        ("frequency_penalty", c_double),
        ("repeat_last_n", c_int),
        ("special", c_int),
        ("logit_bias", c_void_p),
        ("logit_bias_count", c_size_t),
        ("no_draft", c_int),
        ("reserved", c_int),
        ("reasoning", c_int),
        ("reasoning_budget", c_int),
        ("reasoning_effort", c_char_p),
        ("reasoning_callback", TextCallback),
        ("json_schema", c_char_p),
        ("tools", c_char_p),
        ("tool_required", c_int),
        ("max_tool_calls", c_int),
        ("tool_callback", c_void_p),
        ("logprobs_callback", c_void_p),
        ("top_logprobs", c_int),
        ("no_reuse", c_int),
        ("reply_tokens", c_int),
        ("continue_reply", c_int),
        ("preserve_thinking", c_int),
        ("mean_pooling", c_int),
        ("hash_file", c_int),
        ("memory", c_int),
        ("sequences", c_int),
        ("fewest_sequences", c_int),
        ("cache_type_k", c_int),
        ("cache_type_v", c_int),
    ]

    def __init__(self) -> None:
        """Start from BITRUN_DEFAULTS."""
        super().__init__(NativeOptions.cache_type_v.offset + sizeof(c_int))
        self.max_tokens = self.top_k = self.seed = self.context = self.repeat_last_n = -1
        self.temperature = self.top_p = self.min_p = self.repeat_penalty = -1.0
        self.presence_penalty = self.frequency_penalty = AUTO
        self.reasoning = self.reasoning_budget = self.preserve_thinking = -1


def load_library() -> CDLL:
    found = CDLL(str(INSTALLED / "lib" / "libbitrun"))
    handle, ints = c_void_p, POINTER(c_int)
    options, error, messages = POINTER(NativeOptions), POINTER(NativeError), POINTER(NativeMessage)
    signatures: dict[str, tuple[type | None, list[type]]] = {
        "version": (c_char_p, []),
        "error_kind": (c_int, [error]),
        "error_remedy": (c_int, [error]),
        "open": (handle, [c_char_p, options, error]),
        "close": (None, [handle]),
        "model_info": (c_char_p, [handle, c_char_p]),
        "model_number": (c_int64, [handle, c_char_p]),
        "fewest_tokens": (c_size_t, [handle, c_char_p, c_size_t]),
        "tokenize": (c_int, [handle, c_char_p, c_size_t, c_int, ints, c_int, error]),
        "format_chat_with": (c_int, [handle, messages, c_int, options, ints, c_int, error]),
        "context_new": (handle, [handle, options, error]),
        "context_share": (handle, [handle, options, error]),
        "context_free": (None, [handle]),
        "context_size": (c_int, [handle]),
        "context_int8_size": (c_int, [handle]),
        "context_warning": (c_char_p, [handle]),
        "is_reasoning": (c_int, [handle]),
        "check_options": (c_int, [handle, options, error]),
        "begin": (c_int, [handle, ints, c_int, options, TextCallback, c_void_p, error]),
        "step": (c_int, [POINTER(handle), c_int, ints, error]),
        "embed": (c_int, [handle, POINTER(c_char_p), c_int, POINTER(c_float), error]),
    }
    for name, (result, arguments) in signatures.items():
        function = getattr(found, f"bitrun_{name}")
        function.restype, function.argtypes = result, arguments
    return found


library = load_library()


def checked(function: Callable[..., int | None], *arguments: object) -> int:
    """Call a function whose last argument is an error, and raise that if it fails."""
    error = NativeError()
    result = function(*arguments, error)
    if result is None or result < 0:
        raise error.exception()
    return result


Result = TypeVar("Result")


def run_jobs(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # it refers to the model, which could never be freed


class Worker:
    """Runs all the calls for one model in turn, on a thread of its own.

    Python handles Ctrl-C on the main thread and only between calls, and ctypes would swallow it
    in a callback. So the main thread only waits. An executor would refuse the calls of threads
    that outlive the main one.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._process = os.getpid()
        abandoned = self._abandoned = [threading.Event()]  # of the job that is running
        self.progress = ProgressCallback(lambda _user, _done: abandoned[0].is_set())
        threading.Thread(target=run_jobs, args=[self._jobs], name="bitrun", daemon=True).start()

    def call(self, job: Callable[[], Result]) -> Result:
        if os.getpid() != self._process:
            raise Error("a model's thread does not survive fork(); open it in the new process")
        abandoned = threading.Event()
        outcome: Future[Result] = Future()

        def run() -> None:
            self._abandoned[0] = abandoned
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

        try:
            self._jobs.put(run)
            return outcome.result()
        finally:
            abandoned.set()

    def post(self, job: Callable[[], None]) -> None:
        """Have a job run without waiting for it. This is safe in __del__, on any thread."""
        self._jobs.put(job)

    def end_with(self, job: Callable[[], None]) -> None:
        self.post(job)
        self._jobs.put(None)
