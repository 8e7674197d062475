"""Waiting out an outage."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from persist.errors import Unavailable
from persist.runtime import health

T = TypeVar("T")
log = logging.getLogger(__name__)

_REMINDER_SECONDS = 60


def backoff(first: float = 0.2, longest: float = 5.0) -> Iterator[float]:
    """Endless, growing delays, with jitter so that replicas do not return all at once."""
    delay = first
    while True:
        yield delay * random.uniform(0.7, 1.0)
        delay = min(delay * 2, longest)


class OutageLog:
    """Tells the log and `/readyz` what one part waits for, and when it goes on. The log is reminded once a minute."""

    def __init__(self, part: str, essential: bool = True) -> None:
        self._part, self._essential = part, essential
        self._logged_at: float | None = None

    def report(self, reason: str) -> None:
        health.waiting(self._part, reason, self._essential)
        if self._logged_at is None or time.monotonic() - self._logged_at > _REMINDER_SECONDS:
            log.warning("%s is waiting: %s", self._part, reason)
            self._logged_at = time.monotonic()

    def end(self) -> None:
        if self._logged_at is not None:
            log.info("%s goes on", self._part)
            health.ready(self._part)
            self._logged_at = None


async def retry_until_available(part: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` while it raises Unavailable."""
    delays, outage, has_waited = backoff(), OutageLog(part), False
    try:
        while True:
            try:
                result = await attempt()
            except Unavailable as error:
                has_waited = True
                outage.report(str(error))
                await asyncio.sleep(next(delays))
            else:
                outage.end()
                return result
    finally:
        if has_waited:  # also when it is cancelled
            health.ready(part)
