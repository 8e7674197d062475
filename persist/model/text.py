"""Users' text: made fit to store and safe to show, or parsed as a quantity or a time zone."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from fractions import Fraction
from functools import lru_cache
from zoneinfo import ZoneInfo

from persist.errors import InvalidRecord
from persist.model.limits import MAX_INTEGER

CUT_MARK = "…[cut]"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - len(CUT_MARK)] + CUT_MARK


def yaml_advice(text: str) -> str:
    """For the end of a message about broken YAML: the likely cause, which libyaml's own words do not name."""
    advice = {
        "\n\t": "indent with spaces, not tabs",
        "\xa0": "replace its no-break spaces",
        "{{": "render the template first",
        "```": "remove the code fence",
    }
    return next((f"; {fix}" for sign, fix in advice.items() if sign in text), "")


def spreadsheet_text(text: str) -> str:
    """Keep a CSV cell from being run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey. Newlines and tabs stay."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: object, length: int = 500) -> str:
    """Someone else's words, for a message of ours."""
    return cut(printable(" ".join(str(text)[: 8 * length].split())), length)


_SCALES = {
    "": Fraction(1),
    **{suffix: Fraction(1, 1000**power) for power, suffix in enumerate("mun", 1)},
    **{suffix: Fraction(1000**power) for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Fraction(1024**power) for power, suffix in enumerate("KMGTPE", 1)},
}
# The digits are bounded so that no input makes the arithmetic slow.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)


def parse_quantity(quantity: str | float) -> Fraction:
    """The exact value. Custom resources may hold bare numbers. As in Kubernetes, the size is capped at 2^63 - 1."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match:
        raise InvalidRecord(f"{str(quantity)[:40]!r} is not a quantity: write one such as 2, 500m or 16Gi")
    return _value_of(*match.groups())


@lru_cache(maxsize=1024)
def _value_of(number: str, exponent: str | None, suffix: str) -> Fraction:
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SCALES[suffix])
    return max(Fraction(-MAX_INTEGER), min(value, Fraction(MAX_INTEGER)))


def parse_zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return UTC
    if match := re.fullmatch(r"([+-])(0\d|1[0-4]):([0-5]\d)", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3]))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("name a time zone, such as Asia/Shanghai, UTC or +08:00") from None
