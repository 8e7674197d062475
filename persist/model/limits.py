"""Bounds on what is read from outside, each above what a real cluster produces."""

from collections.abc import Sized
from datetime import UTC, datetime, timedelta

from persist.errors import InvalidRecord

MIB = 1024 * 1024

# etcd stores 1.5 MiB, and JSON escapes can make that six times larger.
MAX_RECORD_BYTES = 16 * MIB
TOO_LARGE = f"it is larger than {MAX_RECORD_BYTES // MIB} MiB, the limit for one record"
MAX_NESTING = 200
MAX_INTEGER = 2**63 - 1  # what a SQL BIGINT holds

# Hours are kept for all the time between the earliest and the latest that is stored, so neither may be absurd.
EARLIEST_TIME = datetime(1970, 1, 1, tzinfo=UTC)
LATEST_TIME = datetime(2100, 1, 1, tzinfo=UTC)
CLOCK_TOLERANCE = timedelta(days=1)
"""A change that is dated further ahead than this is from the future."""

MOST_PARAMETERS = 512  # of one job, in all its roles
PARAMETER_LENGTH = 1000  # of a value


def check_size(record: Sized) -> None:
    if len(record) > MAX_RECORD_BYTES:
        raise InvalidRecord(TOO_LARGE)
