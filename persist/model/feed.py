"""The feed's types of entry, and its cursors."""

import re
from datetime import datetime, timedelta
from enum import StrEnum

from persist.model.limits import EARLIEST_TIME


class EntryType(StrEnum):
    """As filters name them."""

    STATUS = "status"
    FINISHED = "finished"
    CORRECTED = "corrected"
    SUSPECT = "suspect"
    GAP = "gap"


OF_JOBS = frozenset({EntryType.STATUS, EntryType.FINISHED, EntryType.CORRECTED})

CURSOR = re.compile(r"[0-9]{12}-[0-9a-f]{13}")


def cursor_of(number: int, appended_at: datetime) -> str:
    """A database that was restored, or another one, has another time under that number.

    So a cursor is checked against its row, and nothing has to notice a restore.
    """
    return f"{number:012d}-{(appended_at - EARLIEST_TIME) // timedelta.resolution:013x}"


def number_in(cursor: str) -> int:
    return int(cursor.partition("-")[0])
