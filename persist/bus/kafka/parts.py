"""A change too large for a broker travels in parts, under its own key, each with the header `DIGEST NUMBER COUNT`.

A consumer passes over every part but the last. There it looks back in the partition for the others. So it holds
nothing between records: a restart, a rebalance, a second producer or one that died half-way needs no care of its own.
"""

import re
from hashlib import blake2b
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord, TopicPartition

from persist.bus.kafka.clients import read
from persist.bus.kafka.producer import BATCH_BYTES, Message
from persist.model.limits import MAX_RECORD_BYTES

_HEADER = "persist-part"
CLOUD_EVENT = [("content-type", b"application/cloudevents+json")]
_MOST_PARTS = MAX_RECORD_BYTES // BATCH_BYTES + 1
# Far more than other producers can put between the parts in the seconds for which a send may last.
_LOOK_BACK_RECORDS = 1_000_000


class Part(NamedTuple):
    digest: bytes
    number: int  # from 1
    of: int


def messages_of(key: bytes, record: bytes) -> list[Message]:
    if len(record) <= BATCH_BYTES:
        return [Message(key, record, CLOUD_EVENT)]
    digest, starts = _digest(record), range(0, len(record), BATCH_BYTES)
    return [
        Message(key, record[start : start + BATCH_BYTES], [(_HEADER, b"%s %d %d" % (digest, number, len(starts)))])
        for number, start in enumerate(starts, 1)
    ]


def part_in(record: ConsumerRecord) -> Part | None:
    for name, value in record.headers:
        if name == _HEADER and (match := re.fullmatch(rb"(\w+) (\d\d?) (\d\d?)", value or b"")):
            part = Part(match[1], int(match[2]), int(match[3]))
            return part if 1 <= part.number <= part.of <= _MOST_PARTS else None
    return None


async def assemble(reader: Any, last: ConsumerRecord, part: Part, first_offset: int) -> bytes | None:
    """The change that `last` completes, or None if the partition does not hold all of it."""
    partition = TopicPartition(last.topic, last.partition)
    found = {part.number: last.value or b""}
    floor = max(first_offset, last.offset - _LOOK_BACK_RECORDS)
    end, width = last.offset, part.of - 1
    while len(found) < part.of and end > floor:
        offsets = range(max(floor, end - width), end)
        async for record in read(reader, partition, offsets):
            if (other := part_in(record)) and (other.digest, other.of) == (part.digest, part.of):
                found.setdefault(other.number, record.value or b"")
        end, width = offsets.start, width * 4
    whole = b"".join(found[number] for number in sorted(found))
    return whole if _digest(whole) == part.digest else None


def _digest(record: bytes) -> bytes:
    return blake2b(record, digest_size=16).hexdigest().encode()
