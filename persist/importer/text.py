"""From a file's bytes to lines of UTF-8, whatever its compression, encoding and line ends."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

from xopen import xopen

from persist.errors import InvalidRecord
from persist.importer.documents import SAMPLE_LENGTH
from persist.model.limits import MAX_RECORD_BYTES, MIB, TOO_LARGE

PIECE = 128 * 1024
MAX_EXPANSION = 500  # real histories shrink by 10 to 100 times
FREE_EXPANSION = 64 * MIB
_MOST_LAYERS = 2  # Firehose compresses what CloudWatch has compressed
_BUNDLE = re.compile(rb"PK\x03\x04|.{257}ustar[\0 ]", re.DOTALL)
_LOOKBEHIND = 1024


class UnreadableFile(Exception):
    """Nothing more of the file can be read."""


class _Stream(io.RawIOBase):
    """A file made of an iterator's pieces. It has no name, so `xopen` goes by its content."""

    def __init__(self, pieces: Iterator[bytes], advance: Callable[[int], None] = lambda _: None) -> None:
        self.consumed = 0
        self._pieces, self._advance, self._rest = pieces, advance, memoryview(b"")

    def readable(self) -> bool:
        return True

    def peek(self, size: int = 512) -> bytes:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        return bytes(self._rest[:size])

    def readinto(self, buffer: Any) -> int:
        self.peek(0)
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        self.consumed += size
        self._advance(size)
        return size


def read_text(file: io.BufferedIOBase, advance: Callable[[int], None]) -> Iterator[bytes]:
    """`advance` hears of the file's own bytes."""
    try:
        plain = _decompressed(_Stream(_pieces(file.read1, PIECE), advance))
        if _BUNDLE.match(head := plain.peek()):
            raise InvalidRecord("it is a zip or tar archive; unpack it, and import the folder")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        for text in codecs.iterdecode(_pieces(plain.read, PIECE), json.detect_encoding(head), "surrogateescape"):
            yield newlines.decode(text).encode(errors="surrogateescape")
    except InvalidRecord as error:
        raise UnreadableFile(error) from None
    except EOFError:
        raise UnreadableFile("its compressed data ends too soon; copy the file again") from None
    except UnicodeError:
        raise UnreadableFile("it starts as UTF-16 and does not go on so; save it as UTF-8") from None
    except Exception as error:  # each decompressor has errors of its own
        reason = getattr(error, "strerror", None) or "its compressed data is damaged; copy it again"
        raise UnreadableFile(reason) from None


def _pieces(read: Callable[[int], Any], size: int) -> Iterator[bytes]:
    return iter(partial(read, size), b"")


def _decompressed(stored: _Stream) -> _Stream:
    file: Any = stored
    for _ in range(_MOST_LAYERS + 1):
        by_pzstd = file.peek()[1:4] == b"\x2a\x4d\x18"  # which starts with a skippable frame
        inner: Any = xopen(file, "rb", threads=0, format="zst" if by_pzstd else None)
        if inner is file:
            return cast(_Stream, file)
        # In small reads, because one that meets the end of a cut file gives nothing.
        file = _Stream(_unless_bomb(_pieces(inner.read1, 256), stored))
    raise InvalidRecord("it is compressed several times over; decompress it first")


def _unless_bomb(pieces: Iterator[bytes], stored: _Stream) -> Iterator[Any]:
    """What expands too much is held back, so that a bomb is refused before any time goes into parsing it."""
    held, released = bytearray(), 0
    try:
        for piece in pieces:
            held += piece
            allowed = (stored.consumed - PIECE) * MAX_EXPANSION  # a decompressor reads ahead
            if PIECE <= len(held) <= allowed - released:
                yield held
                held, released = bytearray(), released + len(held)
            elif len(held) > FREE_EXPANSION:
                raise InvalidRecord(f"it expands more than {MAX_EXPANSION} times; if you trust it, decompress it first")
    except EOFError:
        yield from filter(None, [held])
        raise
    yield held


class Lines:
    """Feeds a parser. It keeps the current record's text, so that reading can go on after a broken one."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.first = 1  # the line on which the current record starts
        self._starts_line = True  # whether its text is kept from the start of that line
        self._pieces = pieces
        self._text = bytearray()
        self._start = self._end = 0  # of what was read last
        self._failure: UnreadableFile | None = None

    @property
    def number(self) -> int:
        return self.first + self._text.count(b"\n", 0, self._start)

    def peek(self, size: int) -> bytes:
        while len(self._text) < size and self._fill():
            pass
        return bytes(self._text[:size])

    def read(self) -> bytes:
        """The next line, or part of a long one. Empty at the end."""
        if self._end > MAX_RECORD_BYTES:
            raise InvalidRecord(TOO_LARGE)
        searched = start = self._end
        while not (end := self._text.find(b"\n", searched) + 1):
            searched = len(self._text)
            # The parts grow, because a parser reads an unfinished string again with each.
            if searched - start >= max(PIECE, start // 2) or not self._fill():
                end = searched
                break
        if end == start and self._failure:
            raise self._failure
        self._start, self._end = start, end
        return bytes(self._text[start:end]).removeprefix(codecs.BOM_UTF8)

    def ahead(self, end: bytes) -> bytes:
        """What follows what was read last, up to `end`. Empty unless that has arrived already."""
        return bytes(self._text[self._end : max(self._text.find(end, self._end), self._end)])

    def skip(self, size: int) -> None:
        self._start = self._end = self._end + size

    def start_record(self, line: int | None = None) -> None:
        """Forget what lies before this line, or before what was read last."""
        if line is None:
            self._forget(self._start)
        elif line > self.first:
            self._forget(self._end - len(self._text[: self._end].split(b"\n", line - self.first)[-1]))

    def next_record(self) -> bytes:
        self._forget(self._end)
        return self.read()

    def skip_record(self, following: re.Pattern[bytes]) -> str:
        """Go to the first line after the record's own that starts like this. Gives the start of what was passed."""
        sample, whole = b"", self._starts_line
        while not (found := following.search(self._text)):
            passed = max(len(self._text) - _LOOKBEHIND, 0)
            sample += self._text[: min(passed, SAMPLE_LENGTH - len(sample))]
            self._forget(passed)
            if not self._fill():
                break
        passed = found.start() + 1 if found else len(self._text)
        sample += self._text[: min(passed, SAMPLE_LENGTH - len(sample))]
        self._forget(passed)
        self._start = self._end = 0
        # Text from the middle of a line may be the end of a Secret, with nothing left to show that.
        return sample.decode(errors="surrogateescape") if whole else ""

    def _forget(self, size: int) -> None:
        self.first += self._text.count(b"\n", 0, size)
        if size:
            self._starts_line = self._text.endswith(b"\n", 0, size)
        del self._text[:size]
        self._start, self._end = max(self._start - size, 0), max(self._end - size, 0)

    def _fill(self) -> bool:
        try:
            piece = next(self._pieces, None)
        except UnreadableFile as failure:
            piece, self._failure = None, failure  # all that came before it is used first
        self._text += piece or b""
        return piece is not None
