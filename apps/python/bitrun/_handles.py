"""The library's model and contexts, and the prompts that are tokenized for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_int

from bitrun import _native as native
from bitrun._errors import ArgumentError, TooLongError
from bitrun._native import INT8_SETTINGS, NativeMessage, NativeOptions, checked, library

SMALL_CONTEXT = 256  # tokens


class Handles:
    """What the library has allocated for one model. Only the model's worker calls the methods."""

    def __init__(self, options: NativeOptions) -> None:
        self.options = options
        self.model = 0
        self.contexts: list[int] = []
        self.idle = 0  # the context that was used last; it may hold the start of the next prompt

    def open(self, path: bytes) -> list[str]:
        """Return the library's warnings."""
        self.model = checked(library.bitrun_open, path, self.options)
        self.idle = checked(library.bitrun_context_new, self.model, self.options)
        self.contexts.append(self.idle)
        warnings = [self.info("memory_warning"), self.info("draft_warning")]
        warnings.append(describe_shortage(self.idle))
        if faulty := self.info("faulty_kernels"):
            warnings.append(f"the kernel set {faulty} computes wrongly here, so it is not used")
        if missing := self.info("missing_kernels"):
            warnings.append(
                f"this CPU could run the faster {missing} kernels, "
                "but the compiler could not build them; see docs/porting.md"
            )
        return [warning for warning in warnings if warning]

    def check_open(self) -> None:
        if not self.model:
            raise ArgumentError("the model is closed")

    def check_options(self, options: NativeOptions) -> None:
        self.check_open()
        checked(library.bitrun_check_options, self.model, options)

    def info(self, key: str) -> str:
        self.check_open()
        value: bytes = library.bitrun_model_info(self.model, key.encode()) or b""
        return value.decode()

    def take_context(self) -> int:
        self.check_open()
        context, self.idle = self.idle, 0
        if not context:
            context = checked(library.bitrun_context_share, self.contexts[0], self.options)
            self.contexts.append(context)
        return context

    def count_fitting(self, most: int) -> int:
        """Return how many contexts, from 1 to `most`, can run at once in the memory.

        When the system runs short, KV caches wait for each other, so only a context's fixed part
        has to fit. Nothing makes them wait at the limit `memory`, so there they must fit when full.
        """
        self.check_open()
        trial = NativeOptions.from_buffer_copy(self.options)
        size: int = library.bitrun_context_size(self.contexts[0])
        trial.context = size if self.options.memory > 0 else min(size, SMALL_CONTEXT)
        for count in range(most, 1, -1):
            trial.sequences = trial.fewest_sequences = count
            context = library.bitrun_context_new(self.model, trial, None)
            fits = context and not library.bitrun_context_warning(context)
            library.bitrun_context_free(context)
            if fits:
                return count
        return 1

    def give_back(self, context: int) -> None:
        """Only one context stays idle, so that the others' memory returns to the system."""
        if not self.model:
            return
        if self.idle:
            self.contexts.remove(self.idle)
            library.bitrun_context_free(self.idle)
        self.idle = context

    def free(self) -> None:
        while self.contexts:
            library.bitrun_context_free(self.contexts.pop())
        library.bitrun_close(self.model)
        self.model = 0

    # These return a prompt's token ids, and raise TooLongError if they would not fit the context
    # even with an int8 KV cache. bitrun_begin refuses the others, and says that int8 would help.

    def tokenize(self, text: bytes, context: int) -> list[int]:
        self._check_size([text], context)
        flags = native.ADD_BOS | native.SPECIAL_TOKENS
        return self._ids(context, library.bitrun_tokenize, text, len(text), flags)

    def format_chat(
        self, messages: Sequence[NativeMessage], options: NativeOptions, context: int
    ) -> list[int]:
        """This also sets options.reply_tokens, for a reply that is continued."""
        # A template may trim any message, and cut the thinking out of a reply.
        texts = (
            m.text.rpartition(b"</think>")[2] if m.role == b"assistant" else m.text
            for m in messages
            if m.role != b"reasoning"
        )
        self._check_size((text.strip() for text in texts), context)
        if not options.continue_reply or messages[-1].role != b"assistant":
            return self._chat_ids(messages, options, context)
        has_thought = len(messages) > 1 and messages[-2].role == b"reasoning"
        is_in_thought = has_thought and not messages[-1].text
        ids = self._chat_ids(messages[:-1] if is_in_thought else messages, options, context)
        # The reply's own tokens begin where the prompt departs from that of an empty reply.
        earlier = messages[: -2 if has_thought else -1]
        empty = self._chat_ids([*earlier, NativeMessage(b"assistant", b"")], options, context)
        differences = (i for i, (a, b) in enumerate(zip(ids, empty)) if a != b)
        options.reply_tokens = len(ids) - next(differences, min(len(ids), len(empty)))
        return ids

    def _chat_ids(
        self, messages: Sequence[NativeMessage], options: NativeOptions, context: int
    ) -> list[int]:
        array = (NativeMessage * len(messages))(*messages)
        return self._ids(context, library.bitrun_format_chat_with, array, len(array), options)

    def _ids(self, context: int, tokenize: Callable[..., int], *prompt: object) -> list[int]:
        capacity = library.bitrun_context_int8_size(context)
        ids = (c_int * capacity)()
        count = checked(tokenize, self.model, *prompt, ids, capacity)
        if count > capacity:
            raise too_long(str(count), context)
        return ids[:count]

    def _check_size(self, texts: Iterable[bytes], context: int) -> None:
        """Tokenizing a huge text would take many times its size in memory."""
        fewest = sum(library.bitrun_fewest_tokens(self.model, text, len(text)) for text in texts)
        if fewest > library.bitrun_context_int8_size(context):
            raise too_long(f"at least {fewest}", context)


def describe_shortage(context: int) -> str:
    """Return the context's warning, if it has one, with the options that it advises."""
    warning: str = (library.bitrun_context_warning(context) or b"").decode()
    return f"{warning} ({INT8_SETTINGS})" if warning.endswith("an int8 KV cache") else warning


def too_long(count: str, context: int) -> TooLongError:
    capacity = library.bitrun_context_size(context)
    return TooLongError(
        f"the prompt has {count} tokens, but the context holds {capacity}; "
        "Model(..., context=N) sets it"
    )
