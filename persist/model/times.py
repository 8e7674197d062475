"""Unix time. Hours and money are counted in its whole seconds, and the bus and the epochs in its milliseconds."""

from datetime import UTC, datetime

MINUTE, HOUR, DAY = 60, 3600, 86_400


def second(time: datetime) -> int:
    return int(time.timestamp())


def time_at(second: int) -> datetime:
    return datetime.fromtimestamp(second, UTC)


def millisecond(time: datetime) -> int:
    return int(time.timestamp() * 1000)


def time_at_ms(millisecond: int) -> datetime:
    """Kafka gives -1 for a record that has no time."""
    return datetime.fromtimestamp(max(0, millisecond) / 1000, UTC)


def now_ms() -> int:
    return millisecond(datetime.now(UTC))


def rfc3339(time: datetime) -> str:
    """As Kubernetes writes it."""
    return f"{time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
