"""Model, which writes text or gives vectors."""

from __future__ import annotations

import operator
import os
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from ctypes import c_char_p, c_float
from functools import partial
from typing import TYPE_CHECKING, Literal

from bitrun._batch import MAX_PARALLEL, USUAL_PARALLEL, run_batch
from bitrun._errors import ArgumentError
from bitrun._handles import Handles
from bitrun._names import find_model
from bitrun._native import NativeOptions, Worker, checked, library
from bitrun._options import (
    CacheType,
    Options,
    encode,
    native_cache_type,
    native_messages,
    native_options,
    set_option,
    snapshot,
)
from bitrun._stream import Request, Stream

if TYPE_CHECKING:
    from typing_extensions import Unpack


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
        pooling: Literal["last", "mean"] = "last",
        memory: int | None = None,
        streams: int | None = None,
        cache_type_k: CacheType = "int16",
        cache_type_v: CacheType = "int16",
    ) -> None:
        """`context` is in tokens; the default is what the model was trained for.

        That default shrinks, with a warning, until the model and `streams` full contexts fit into
        `memory` MB. These default to one stream, and to the memory that is free. With both cache
        types "q8_0", the keys and values are int8, and a context takes half the memory.
        """
        name = os.fsdecode(model)
        if "\0" in name:
            raise ArgumentError("the model's path has a NUL character")
        if pooling not in ("last", "mean"):
            raise ArgumentError(f"pooling is {pooling!r}, not last or mean")
        path = os.fsencode(find_model(name))
        options = NativeOptions()
        options.mean_pooling = pooling == "mean"
        set_option(options, "context", context)
        set_option(options, "threads", threads)
        set_option(options, "memory", memory)
        set_option(options, "sequences", streams)
        options.fewest_sequences = options.sequences
        options.cache_type_k = native_cache_type(cache_type_k, "cache_type_k")
        options.cache_type_v = native_cache_type(cache_type_v, "cache_type_v")
        if chat_format is not None:
            options.chat_format = encode(chat_format, "chat_format")
        self._worker = Worker()
        options.progress = self._worker.progress
        self._handles = Handles(options)
        weakref.finalize(self, self._worker.end_with, self._handles.free).atexit = False
        for warning in self._worker.call(lambda: self._handles.open(path)):
            warnings.warn(warning, stacklevel=2)

    def generate(self, text: str, **options: Unpack[Options]) -> Stream:
        """Continue a text, as -p does. The name of a control token in it counts as that token."""
        return Stream(self, self._handles)._start(self._text_request(options, text))

    def chat(
        self,
        messages: Iterable[Mapping[str, str]],
        *,
        continue_reply: bool | None = None,
        preserve_thinking: bool | None = None,
        **options: Unpack[Options],
    ) -> Stream:
        """Reply to messages such as {"role": "user", "content": "Hi"}.

        A last message of the assistant's is continued, unless `continue_reply` is False.
        `preserve_thinking` says whether earlier replies keep theirs, if the template has a choice.
        """
        request = self._chat_request(options, continue_reply, preserve_thinking, messages)
        self._warn_of_chat_format()
        return Stream(self, self._handles)._start(request)

    def generate_batch(
        self, texts: Iterable[str], *, parallel: int | None = None, **options: Unpack[Options]
    ) -> Iterator[Stream]:
        """Continue many texts in shared passes, and give a finished Stream for each, in order.

        Each has the text that `generate` would give, and raises its own error when it is read.
        `texts` is read as needed. `parallel` of them run at once: by default the model's `streams`,
        or else as many as fit the memory, up to 8.
        """
        if isinstance(texts, str):
            raise TypeError("generate_batch takes a list of texts; for one, use generate")
        options = snapshot(options)
        parallel = self._check_batch(parallel, self._text_request(options, "").options)
        return run_batch(self, iter(texts), partial(self._text_request, options), parallel)

    def chat_batch(
        self,
        chats: Iterable[Iterable[Mapping[str, str]]],
        *,
        parallel: int | None = None,
        continue_reply: bool | None = None,
        preserve_thinking: bool | None = None,
        **options: Unpack[Options],
    ) -> Iterator[Stream]:
        """Reply to many lists of messages. This is to `chat` what generate_batch is to generate."""
        options = snapshot(options)
        parallel = self._check_batch(parallel, native_options(options))
        self._warn_of_chat_format()
        request = partial(self._chat_request, options, continue_reply, preserve_thinking)
        return run_batch(self, iter(chats), request, parallel)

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

    def _text_request(self, options: Options, text: str) -> Request:
        data, settings = encode(text, "the text"), native_options(options)
        settings.reasoning = 0  # only a reply thinks
        return Request(settings, partial(self._handles.tokenize, data))

    def _chat_request(
        self,
        options: Options,
        continue_reply: bool | None,
        preserve_thinking: bool | None,
        messages: Iterable[Mapping[str, str]],
    ) -> Request:
        listed, settings = native_messages(messages), native_options(options)
        settings.continue_reply = listed[-1].role == b"assistant"
        if continue_reply and not settings.continue_reply:
            raise ArgumentError("continue_reply needs the last message to be the assistant's")
        set_option(settings, "continue_reply", continue_reply)
        set_option(settings, "preserve_thinking", preserve_thinking)
        return Request(settings, partial(self._handles.format_chat, listed, settings))

    def _warn_of_chat_format(self) -> None:
        if warning := self._worker.call(lambda: self._handles.info("chat_warning")):
            warnings.warn(warning, stacklevel=3)

    def _check_batch(self, parallel: int | None, settings: NativeOptions) -> int:
        """Refuse at once what every prompt would be refused for. Return how many run together."""
        self._worker.call(lambda: self._handles.check_options(settings))
        if parallel is None:
            streams: int = min(self._handles.options.sequences, MAX_PARALLEL)
            return streams or self._worker.call(lambda: self._handles.count_fitting(USUAL_PARALLEL))
        if not 1 <= operator.index(parallel) <= MAX_PARALLEL:
            raise ArgumentError(f"parallel is {parallel}, not from 1 to {MAX_PARALLEL}")
        return parallel

    def _embed(self, texts: list[bytes]) -> list[list[float]]:
        self._handles.check_open()
        size: int = library.bitrun_model_number(self._handles.model, b"embedding_size")
        vectors = (c_float * (len(texts) * size))()
        context = self._handles.take_context()
        try:
            array = (c_char_p * len(texts))(*texts)
            checked(library.bitrun_embed, context, array, len(texts), vectors)
        finally:
            self._handles.give_back(context)
        return [vectors[i * size : (i + 1) * size] for i in range(len(texts))]
