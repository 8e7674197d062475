"""Simulated time. An actor is a generator that yields the seconds for which it sleeps."""

import heapq
from collections.abc import Generator
from datetime import datetime
from itertools import count
from typing import TypeAlias

from persist.model.times import time_at

Script: TypeAlias = Generator[int, None, None]

UNTIL_WOKEN = -1


class Actor:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.alarm = -1  # the only entry in the clock's queue that is still valid
        self.wakes_at: int | None = None


class Clock:
    def __init__(self, now: int) -> None:
        self.now = now
        self._queue: list[tuple[int, int, Actor]] = []
        self._alarms = count()

    @property
    def time(self) -> datetime:
        return time_at(self.now)

    def start(self, script: Script) -> Actor:
        actor = Actor(script)
        self.wake(actor)
        return actor

    def wake(self, actor: Actor, after: int = 0) -> None:
        """This replaces the sleep that the actor is in."""
        actor.alarm, actor.wakes_at = next(self._alarms), None
        if after != UNTIL_WOKEN:
            actor.wakes_at = self.now + after
            heapq.heappush(self._queue, (actor.wakes_at, actor.alarm, actor))

    def step(self, limit: int) -> bool:
        """Give the next actor its turn, unless that comes after `limit`."""
        if not self._queue or self._queue[0][0] > limit:
            return False
        self.now, alarm, actor = heapq.heappop(self._queue)
        if alarm == actor.alarm and (sleep := next(actor.script, None)) is not None:
            self.wake(actor, sleep)
        return True
