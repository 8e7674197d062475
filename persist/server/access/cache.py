"""Remembering what a cluster answered, for a short while."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class SingleFlightCache(Generic[T]):
    """A short, bounded cache. Callers that want the same key at once share one attempt. A failure is not remembered."""

    def __init__(self, seconds: float, size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._seconds, self._size, self._clock = seconds, size, clock
        self._entries: OrderedDict[Hashable, tuple[float, asyncio.Future[T]]] = OrderedDict()

    async def get(self, key: Hashable, find: Callable[[], Awaitable[T]]) -> T:
        entry = self._entries.get(key)
        if entry is None or self._is_spent(*entry):
            entry = self._entries[key] = self._clock() + self._seconds, asyncio.ensure_future(find())
        self._entries.move_to_end(key)
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)
        return await asyncio.shield(entry[1])

    def _is_spent(self, expiry: float, attempt: asyncio.Future[T]) -> bool:
        return attempt.done() and (attempt.cancelled() or attempt.exception() is not None or self._clock() >= expiry)
