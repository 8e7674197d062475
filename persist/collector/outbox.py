"""The way to the bus. Whatever is put in later, a position too, counts only once all before it is durable."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from persist.bus.base import Bus
from persist.model.change import Change, encode_change
from persist.model.checkpoint import Checkpoint, Position
from persist.model.limits import MIB
from persist.model.notices import Notice
from persist.model.origin import Origin
from persist.runtime.outages import retry_until_available
from persist.runtime.tasks import wait_at_most

_FULL_BYTES = 4 * MIB
_ENVELOPE_BYTES = 600
_GATHER_SECONDS = 0.05  # a publication costs us and the broker as much as dozens of changes


class Outbox:
    """Publishes at once when idle. What arrives during a publication, or just after it, makes the next batch."""

    def __init__(self, bus: Bus, checkpoint: Checkpoint, now: Callable[[], datetime]) -> None:
        self.origin, self.epoch, self.now = Origin(checkpoint.region, checkpoint.cluster), checkpoint.epoch, now
        self.positions = dict(checkpoint.positions)  # the bus holds every change before these
        self._identity = encode_change(checkpoint.cluster_identity).decode()
        self._bus = bus
        self._changes: list[Change] = []
        self._pending_positions: dict[str, Position | None] = {}
        self._bytes = 0
        self._wanted = asyncio.Event()
        self._pressed = asyncio.Event()
        self._taken = asyncio.Event()
        self._published = asyncio.Event()

    def add(self, change: Change) -> None:
        self._changes.append(replace(change, identity=self._identity))
        self._bytes += len(change.data) + _ENVELOPE_BYTES
        self._wanted.set()

    def publish(self, notice: Notice) -> None:
        self.add(notice.change(self.origin, self.now()))

    def set_position(self, key: str, position: Position | None) -> None:
        """Move an informer's position, or forget it."""
        self._pending_positions[key] = position
        self._wanted.set()

    async def room(self) -> None:
        """Wait while the next batch is full. This is what bounds memory when the bus is slow or away."""
        while self._bytes >= _FULL_BYTES:
            self._pressed.set()
            await self._taken.wait()

    async def flush(self) -> None:
        """Wait until the bus has all that was put in so far."""
        self._wanted.set()
        self._pressed.set()
        await self._published.wait()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            busy = bool(self._changes)
            await self._publish_batch()
            if busy:
                await wait_at_most(self._pressed, _GATHER_SECONDS)

    async def _publish_batch(self) -> None:
        changes, positions, published = self._changes, self._pending_positions, self._published
        self._taken.set()
        self._pressed.clear()
        self._changes, self._pending_positions, self._bytes = [], {}, 0
        self._taken, self._published = asyncio.Event(), asyncio.Event()
        if changes:
            await retry_until_available("publisher", partial(self._bus.publish, changes))
        for key, position in positions.items():
            if position:
                self.positions[key] = position
            else:
                self.positions.pop(key, None)
        published.set()
