"""Runs many prompts in shared passes over the weights."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from bitrun._handles import Handles
from bitrun._stream import Request, Stream, step

if TYPE_CHECKING:
    from bitrun._model import Model

USUAL_PARALLEL = 8
MAX_PARALLEL = 256
BACKLOG = 8  # how many results for each slot may wait behind a long one

Item = TypeVar("Item")


class Slots:
    """Keeps a batch's contexts between prompts, so that each computes a common prefix once."""

    def __init__(self, handles: Handles) -> None:
        self.handles = handles
        self.idle: list[int] = []

    def take_context(self) -> int:
        self.handles.check_open()
        return self.idle.pop() if self.idle else self.handles.take_context()

    def give_back(self, context: int) -> None:
        self.idle.append(context)


def run_batch(
    model: Model, items: Iterator[Item], request: Callable[[Item], Request], parallel: int
) -> Iterator[Stream]:
    """Yield a finished stream for each item, in order."""
    slots = Slots(model._handles)
    pending: deque[Stream] = deque()
    end: Exception | None = None  # what `items` has raised; the earlier items get their turn first

    def release() -> None:
        for stream in pending:
            stream._release()
        while slots.idle:
            model._handles.give_back(slots.idle.pop())

    try:
        while pending or end is None:
            running = [stream for stream in pending if stream._is_running()]
            if pending and not pending[0]._is_running():
                yield pending.popleft()
            elif end is None and len(running) < parallel and len(pending) < BACKLOG * parallel:
                try:
                    item = next(items)
                except Exception as error:
                    end = error
                    continue
                pending.append(Stream(model, slots))
                try:
                    pending[-1]._start(request(item))
                except Exception as error:
                    model._handles.check_open()
                    pending[-1]._fail(error)
            else:
                model._worker.call(partial(step, running))
    finally:
        model._worker.post(release)  # behind a pass that Ctrl-C has left running
    if not isinstance(end, StopIteration):
        raise end
