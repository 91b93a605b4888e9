"""Model, and the Stream of text that it writes."""

from __future__ import annotations

import os
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from ctypes import c_char_p, c_float, c_int, c_void_p, string_at
from typing import TYPE_CHECKING, Literal

from bitrun import _native as native
from bitrun._errors import ArgumentError, TooLongError
from bitrun._names import find_model
from bitrun._native import NativeError, NativeMessage, NativeOptions, checked, library
from bitrun._options import Options, encode, native_messages, native_options, set_option

if TYPE_CHECKING:
    from typing_extensions import Unpack

THINKING_CONTEXT = 16384  # the makers advise room for 8192 tokens of thinking or more


class Handles:
    """What the library has allocated for one model. Only the model's worker calls the methods."""

    def __init__(self, options: NativeOptions) -> None:
        self.options = options
        self.model = 0
        self.contexts: list[int] = []
        self.idle: list[int] = []  # the last is the one that was used last

    def open(self, path: bytes) -> None:
        self.model = checked(library.bitrun_open, path, self.options)
        if self.options.context < 0 and self.info("reasoning") == "on":
            self.options.context = min(int(self.info("context_length")), THINKING_CONTEXT)
        self.contexts.append(checked(library.bitrun_context_new, self.model, self.options))
        self.idle.append(self.contexts[0])

    def check_open(self) -> None:
        if not self.model:
            raise ArgumentError("the model is closed")

    def info(self, key: str) -> str:
        self.check_open()
        value: bytes = library.bitrun_model_info(self.model, key.encode()) or b""
        return value.decode()

    def take_context(self) -> int:
        """The context that was used last is likely to hold the start of the next prompt."""
        self.check_open()
        if self.idle:
            return self.idle.pop()
        self.contexts.append(checked(library.bitrun_context_share, self.contexts[0], self.options))
        return self.contexts[-1]

    def free(self) -> None:
        while self.contexts:
            library.bitrun_context_free(self.contexts.pop())
        library.bitrun_close(self.model)
        self.model = 0


class Model:
    """A GGUF file, by its path or by a name from `python -m bitrun list`.

    Any threads may use it, and take turns. What a prompt shares with the last one is not computed
    again, so a chat passes all its messages each time.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        context: int | None = None,
        threads: int | None = None,
        chat_format: str | None = None,
    ) -> None:
        """`context` is in tokens, and 0 is all that the model was trained for."""
        name = os.fsdecode(model)
        if "\0" in name:
            raise ArgumentError("the model's path has a NUL character")
        path = os.fsencode(find_model(name))
        self._worker = native.Worker()
        options = NativeOptions()
        options.progress = self._worker.progress
        set_option(options, "context", context)
        set_option(options, "threads", threads)
        if chat_format is not None:
            options.chat_format = encode(chat_format, "chat_format")
        self._handles = Handles(options)
        weakref.finalize(self, self._worker.end_with, self._handles.free).atexit = False
        self._worker.call(lambda: self._handles.open(path))
        self._warn_of("memory_warning")

    def generate(self, text: str, **options: Unpack[Options]) -> Stream:
        """Continue a text, as -p does. The name of a control token in it counts as that token."""
        data = encode(text, "the text")
        flags = native.ADD_BOS | native.SPECIAL_TOKENS
        settings = native_options(options)
        settings.reasoning = 0  # only a reply thinks
        return Stream(self, settings, library.bitrun_tokenize, data, len(data), flags)

    def chat(self, messages: Iterable[Mapping[str, str]], **options: Unpack[Options]) -> Stream:
        """Reply to messages such as {"role": "user", "content": "Hi"}."""
        listed, settings = native_messages(messages), native_options(options)
        self._warn_of("chat_warning")
        array = (NativeMessage * len(listed))(*listed)
        return Stream(self, settings, library.bitrun_format_chat_with, array, len(array), settings)

    def embed(self, texts: Iterable[str]) -> list[list[float]]:
        """Return an embedding model's vector of unit length for each text."""
        if isinstance(texts, str):
            raise TypeError("embed takes a list of texts; for one, use embed([text])[0]")
        encoded = [encode(text, "a text") for text in texts]
        return self._worker.call(lambda: self._embed(encoded))

    def close(self) -> None:
        """Free the memory and the threads now. They also go when the object does."""
        self._worker.call(lambda: self._handles.free())

    def __enter__(self) -> Model:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _warn_of(self, key: str) -> None:
        warning = self._worker.call(lambda: self._handles.info(key))
        if warning:
            warnings.warn(warning, stacklevel=3)

    def _embed(self, texts: list[bytes]) -> list[list[float]]:
        size = int(self._handles.info("embedding_size") or 0)
        vectors = (c_float * (len(texts) * size))()
        context = self._handles.take_context()
        try:
            array = (c_char_p * len(texts))(*texts)
            checked(library.bitrun_embed, context, array, len(texts), vectors)
        finally:
            self._handles.idle.append(context)
        return [vectors[i * size : (i + 1) * size] for i in range(len(texts))]


def collector(pieces: deque[str]) -> object:
    def collect(_user: int, text: int, size: int) -> int:
        if size > 0:
            pieces.append(string_at(text, size).decode())
        return 0

    return native.TextCallback(collect)


class Stream:
    """An iterator over the pieces of a text, which are computed as they are asked for.

    Streams of one model may be read in any order, and each gives the text that it would alone.
    """

    def __init__(
        self, model: Model, options: NativeOptions, tokenize: Callable[..., int], *prompt: object
    ) -> None:
        self._context = 0
        self._model = model
        self._reason = native.RUNNING
        self._pieces: deque[str] = deque()
        self._thoughts: deque[str] = deque()
        # The library keeps these two, so they must live as long as the stream.
        self._callbacks = collector(self._pieces), collector(self._thoughts)
        options.reasoning_callback = self._callbacks[1]
        model._worker.call(lambda: self._begin(options, tokenize, prompt))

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

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> str:
        while not self._pieces and self._reason == native.RUNNING:
            self._model._worker.call(self._step)
        if not self._pieces:
            raise StopIteration
        return self._pieces.popleft()

    def __del__(self) -> None:
        self._release()

    def _release(self) -> None:
        if self._context:
            self._model._handles.idle.append(self._context)
        self._context = 0

    def _begin(
        self, options: NativeOptions, tokenize: Callable[..., int], prompt: tuple[object, ...]
    ) -> None:
        handles = self._model._handles
        self._context = handles.take_context()
        try:
            ids = (c_int * library.bitrun_context_size(self._context))()
            count = checked(tokenize, handles.model, *prompt, ids, len(ids))
            if count > len(ids):
                raise TooLongError(
                    f"the prompt has {count} tokens, but the context holds {len(ids)}; "
                    "Model(..., context=N) sets it"
                )
            checked(library.bitrun_begin, self._context, ids, count, options, self._callbacks[0], 0)
        except Exception:
            self._release()
            raise

    def _step(self) -> None:
        """Run one pass: a token, or a part of the prompt."""
        if self._reason != native.RUNNING:
            return  # a step that Ctrl-C left behind has ended the text
        self._model._handles.check_open()
        reason, error = c_int(), NativeError()
        library.bitrun_step(c_void_p(self._context), 1, reason, error)
        self._reason = reason.value
        if self._reason != native.RUNNING:
            self._release()
        if self._reason == native.FAILED:
            raise error.exception()
