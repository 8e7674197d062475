"""Records put aside on disk until the end of an import."""

import io
import tempfile
from collections.abc import Iterator

import zstandard

from persist.errors import PersistError
from persist.model.change import Change, Reject, decode_change, decode_json, encode_change


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `drain`)
        self._writer = zstandard.ZstdCompressor(level=1).stream_writer(self._file, closefd=False)

    def add(self, record: Change | Reject) -> None:
        try:
            self._writer.write((b"!" if isinstance(record, Reject) else b"") + encode_change(record) + b"\n")
        except OSError as error:
            raise PersistError(
                f"Cannot write a temporary file: {error.strerror}. Set TMPDIR to a roomier folder."
            ) from None

    def drain(self, wanted: bool = True) -> Iterator[Change | Reject]:
        with self._file:
            if wanted:
                self._writer.flush(zstandard.FLUSH_FRAME)
                self._file.seek(0)
                for line in io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(self._file)):
                    yield decode_json(line[1:], Reject) if line.startswith(b"!") else decode_change(line)
