"""What the API server's refusals mean to a caller."""

import re
from collections.abc import Mapping
from typing import Any

from persist.errors import NotFound, PersistError, Unavailable
from persist.kube.wire import WatchEvent, read_object
from persist.model.text import one_line

_LONGEST_RETRY_SECONDS = 60


class Forbidden(PersistError):
    """The caller is known, but lacks this permission."""


class Expired(PersistError):
    """The server no longer has that resourceVersion or continue token: list again."""


class Conflict(PersistError):
    """Someone else wrote first, or a precondition did not hold: read again."""


class Rejected(PersistError):
    """The request is wrong, and repeating it will not help."""


class ServerError(Unavailable):
    """The server is there, but busy or failing."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def oldest_watchable(error: Expired) -> int | None:
    """Where the server's cache begins, which only the message tells."""
    told = re.search(r"too old resource version: \d+ \((\d{1,20})\)", str(error))
    return int(told[1]) if told else None


def error_in(event: WatchEvent) -> PersistError:
    status = read_object(event.object)
    return error_for(status.get("code"), status)


def error_for(code: object, status: Mapping[str, Any], retry_after: str | None = None) -> PersistError:
    """Translate an HTTP status, with its Status object."""
    message = one_line(status.get("message") or f"status {code}").rstrip(".")
    match code:
        case 403:
            return Forbidden(f"{message}. Ask the cluster's administrator for that permission.")
        case 404:
            return NotFound(message)
        case 409:
            return Conflict(message)
        case 410:
            return Expired(message)
        case int() if 300 <= code < 500 and code not in (408, 429):
            return Rejected(f"The API server refused the request: {message}")
    details = status.get("details")
    seconds = str(retry_after or (details.get("retryAfterSeconds") if isinstance(details, dict) else ""))
    delay = min(float(seconds), _LONGEST_RETRY_SECONDS) if seconds.isdecimal() else 0
    return ServerError(f"The API server is busy or failing: {message}", delay)
