"""Seeded fuzzing of what reads a watch."""

import random
from contextlib import suppress
from itertools import pairwise

import pytest

from persist.errors import InvalidRecord, PersistError
from persist.kube.errors import error_for
from persist.kube.resources import PODS
from persist.kube.wire import Lines, read_event, read_object, read_outline
from persist.model.change import version_number
from persist.model.limits import MAX_RECORD_BYTES, MIB
from tests.kube.scripted import line

METADATA = {"uid": "u", "resourceVersion": "7", "labels": {"a": "é"}, "ownerReferences": [{"uid": "o", "kind": "Job"}]}
LINES = [
    line("ADDED", {"metadata": METADATA, "involvedObject": {"kind": "Pod"}, "spec": {"list": [1, 2.5, None]}}),
    line("ERROR", {"code": 429, "message": "wait", "details": {"retryAfterSeconds": 1}}),
]
SPLINTERS = [
    b'"',
    b"\\",
    b"\\ud800",
    b"\xff",
    b"\0",
    b"null",
    b"1e999",
    b"9" * 5000,
    b"[" * 3000,
    b'{"a":' * 3000,
    b"}",
]


def mangled(chance):
    content = bytearray(chance.choice(LINES))
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(content) + 1)
        content[start : start + chance.randint(0, 8)] = chance.choice([*SPLINTERS, chance.randbytes(1), b""])
    return bytes(content)


def test_a_mangled_line_is_read_or_refused():
    chance, read = random.Random(1), 0
    for _ in range(3000):
        with suppress(InvalidRecord):
            event = read_event(mangled(chance))
            obj = read_object(event.object)
            assert isinstance(error_for(obj.get("code"), obj), PersistError)
            read += version_number(read_outline(event.object)["metadata"]["resourceVersion"]) >= 0
    assert 0 < read < 3000


@pytest.mark.parametrize("seed", range(5))
def test_lines_are_the_same_wherever_the_stream_is_cut(seed):
    chance, content, lines = random.Random(seed), b"".join(LINES) * 20 + b"\n \n", Lines()
    cuts = [0, *sorted(chance.sample(range(len(content)), 200)), len(content)]
    found = [each for start, end in pairwise(cuts) for each in lines.feed(content[start:end])]
    assert found == [each.rstrip() for each in LINES] * 20 and not lines.unfinished


def test_an_endless_line_is_not_held():
    lines, chunk = Lines(), b"x" * MIB
    assert not any(lines.feed(chunk) for _ in range(100))
    assert len(lines.unfinished) <= MAX_RECORD_BYTES + MIB


def test_a_name_stays_one_step_of_a_path():
    assert PODS.path("..", "a/b?c", "log") == "/api/v1/namespaces/%2E%2E/pods/a%2Fb%3Fc/log"
