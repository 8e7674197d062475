"""Files, folders and stdin as sources."""

import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import cast

from persist.errors import PersistError
from persist.importer.documents import Found, Location, ParseError, Skipped, Source, open_lists
from persist.importer.json_reader import LOG_TIME, read_json
from persist.importer.text import Lines, UnreadableFile, read_text
from persist.importer.yaml_reader import YamlReader
from persist.model.times import time_at

_WORTH_READING = re.compile(r"\.(?:(?:jsonl?|ndjson|ya?ml|log)(?:[.-][\d.T-]+)?|gz|zstd?|bz2|xz)$", re.IGNORECASE)
_DERIVED_IN_ARCHIVE = re.compile(
    r"(?:^|/)region=[^/]+/(?:(?:rules|prices)\.json$|rejected/|cluster=[^/]+/(?:jobs|logs|seals)/)"
)
_SNIFFED = 64 * 1024
_JSON_START = rb"""\{\s*["}]|\[\s*(?:\{\s*["}]|[\[\]])"""
_JSON_LINE = re.compile(rb"(?:\A\s*|^)(?:%b|%b)" % (_JSON_START, LOG_TIME), re.MULTILINE)
_YAML_LINE = re.compile(rb"^(?:---|- |apiVersion:|kind:|metadata:)", re.MULTILINE)
_KUBECTL_TABLE = re.compile(rb"\s*(?:NAME|NAMESPACE|LAST SEEN) {2,}[A-Z]|Name: {2,}")


class File(Source):
    def __init__(self, path: Path | None) -> None:
        """None is stdin."""
        self._path = path
        self.name = str(path or "stdin")
        self.time = datetime.now(UTC).replace(microsecond=0)
        if path and path.exists():
            facts = path.stat()
            self.time = time_at(int(facts.st_mtime))
            self.size = facts.st_size if stat.S_ISREG(facts.st_mode) else None

    def read(self, advance: Callable[[int], None]) -> Iterator[Found]:
        try:
            with self._open() as file:
                yield from open_lists(_documents(Lines(read_text(file, advance))))
        except UnreadableFile as error:
            yield ParseError(str(error), Location())
        except OSError as error:
            yield ParseError(error.strerror or "it cannot be opened", Location())

    def _open(self) -> AbstractContextManager[io.BufferedIOBase]:
        return self._path.open("rb") if self._path else nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))


class _OtherFile(File):
    def read(self, advance: Callable[[int], None]) -> Iterator[Found]:
        advance(self.size or 0)
        yield Skipped("other file")


def _documents(lines: Lines) -> Iterator[Found]:
    if _JSON_LINE.match(lines.peek(100)):  # a watch on a pipe may be slow to send more
        return read_json(lines)
    head = lines.peek(_SNIFFED)
    if _KUBECTL_TABLE.match(head):
        raise UnreadableFile("it is kubectl's output for people; use kubectl get -o json")
    if not head.strip() and len(head) < _SNIFFED:
        return chain(read_json(lines), [Skipped("empty file")])
    # A log's first line may be a warning, or the end of a record that was cut.
    return (
        read_json(lines) if _JSON_LINE.search(head) and not _YAML_LINE.search(head) else YamlReader(lines).documents()
    )


def find_files(arguments: Sequence[str]) -> list[Source]:
    """A wrong path stops the import before anything is stored."""
    files: list[Source] = []
    for argument in arguments:
        path = Path(argument)
        try:
            if argument == "-":
                files.append(File(None))
            elif stat.S_ISDIR(path.stat().st_mode):
                files += _walk(path)
            else:
                files.append(File(path))
        except OSError as error:
            raise PersistError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
    return files


def _walk(root: Path) -> Iterator[File]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, names in os.walk(root, onerror=refuse):
        derived = _DERIVED_IN_ARCHIVE.search(f"{Path(folder).resolve().as_posix()}/")
        folders[:] = [] if derived else sorted(name for name in folders if not name.startswith("."))
        for name in [] if derived else sorted(name for name in names if not name.startswith(".")):
            path = Path(folder, name)
            wanted = _WORTH_READING.search(name) and not _DERIVED_IN_ARCHIVE.search(path.absolute().as_posix())
            yield File(path) if wanted and path.is_file() else _OtherFile(path)
