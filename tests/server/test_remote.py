import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import TCPServer

import pytest
from msgspec.structs import replace

from persist.errors import NotFound, PersistError, Unavailable
from persist.query.base import InvalidQuery
from persist.query.diff import DiffQuery
from persist.query.feed import CursorGone, FeedQuery
from persist.query.jobs import JobsQuery
from persist.query.logs import LogsQuery
from persist.query.manifests import ManifestQuery
from persist.query.nodes import NodesQuery
from persist.query.paging import every_row
from persist.query.pods import PodsQuery
from persist.query.remote import RemoteService
from persist.query.status import StatusQuery
from persist.query.story import StoryQuery
from persist.query.usage import UsageQuery
from persist.query.wire import QUERIES, NotSignedIn
from persist.settings.server import RemoteSettings
from tests.server.world import FORMULA, OURS, TIED_JOBS, least_query
from tests.services.certificates import Authority
from tests.support.history import at

SAMPLES = [
    *(query(**least_query(name)) for name, query in QUERIES.items() if name != "status"),
    JobsQuery(status=("Failed", "Stopped"), selector="project in (ours, x),!debug", reverse=True),
    JobsQuery(grep=FORMULA, since=at(1, microseconds=5), at=at(30), sort="gpu_hours"),
    StoryQuery(job="pytorchjob/bert", namespace=OURS),
    PodsQuery(job="sheet", role="worker", limit=1),
    LogsQuery(job="sheet", role="worker", index=0, lines=4, page=2, head=True),
    ManifestQuery(job="sheet", clean=True, at=at(2)),
    FeedQuery(type=("finished", "gap"), tail=3),
    JobsQuery(uid=tuple(map(str, range(50)))),
    DiffQuery(job="sheet", other="bert"),
    NodesQuery(limit=None),
    NodesQuery(limit=2**31 - 1),
    UsageQuery(by=("hour", "label:project"), timezone="Asia/Kolkata", since=at(), until=at(45)),
    UsageQuery(where=("owner=Doe, Jane",)),
]
EMPTY_PAGE = (200, {}, b'{"items": []}')
COVERED = (200, {}, b"{}")  # a command asks why its list is empty
CHALLENGE = (401, {"WWW-Authenticate": 'Bearer realm="kube-persist"'}, b'{"status": 401, "message": "Sign in."}')


def remote(url, find_token=None, warn=None, **settings):
    return RemoteService(RemoteSettings(server=url, **settings), find_token, warn)


@contextmanager
def scripted(*replies, identity=None, host="127.0.0.1", port=0):
    """A server that gives these replies in turn. Yields its URL, and the Authorization of each request.

    A reply may be a function of the request's headers.
    """
    pending, received = list(replies), []

    class Server(TCPServer):
        allow_reuse_address = True

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers["Authorization"])
            reply = pending.pop(0)
            status, headers, body = reply(dict(self.headers)) if callable(reply) else reply
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with Server((host, port), Handler) as server:
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.certificate, identity.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"{'https' if identity else 'http'}://{host}:{server.server_address[1]}", received
        finally:
            server.shutdown()


@pytest.mark.parametrize("query", SAMPLES, ids=lambda query: type(query).__name__)
def test_a_server_answers_as_the_database_does(api, world, query):
    with world.service() as local:
        assert remote(api.server.url).run(query) == local.run(query)


def test_status_differs_only_in_its_clock(api, world):
    with world.service() as local:
        here, there = local.run(StatusQuery()), remote(api.server.url).run(StatusQuery())
    assert replace(there, checked_at=here.checked_at, problems=here.problems) == here
    assert len(there.problems) == len(here.problems)


def test_pages_are_followed_behind_a_prefix(api):
    service = remote(f"{api.server.url}/tools/persist/")
    assert len({row.uid for row in every_row(service, JobsQuery(name="tied-*", limit=5))}) == TIED_JOBS


@pytest.mark.parametrize(
    ("query", "kind"),
    [
        (StoryQuery(job="nothing"), NotFound),
        (JobsQuery(selector="a in ("), InvalidQuery),
        (FeedQuery(after=f"{0:012}-{0:013}"), CursorGone),
    ],
)
def test_errors_arrive_as_themselves(api, world, query, kind):
    with world.service() as local, pytest.raises(kind) as here:
        local.run(query)
    with pytest.raises(kind) as there:
        remote(api.server.url).run(query)
    assert str(there.value) == str(here.value)


def test_the_kubeconfigs_token_is_sent_only_once_it_is_asked_for_and_is_renewed():
    tokens = iter(["first", "second"])
    with scripted(EMPTY_PAGE, CHALLENGE, EMPTY_PAGE, EMPTY_PAGE, CHALLENGE, EMPTY_PAGE) as (url, received):
        service = remote(url, lambda _: next(tokens))
        for _ in range(4):
            service.run(JobsQuery())
    assert received == [None, None, *["Bearer first"] * 3, "Bearer second"]


def test_a_refused_token_is_not_replaced_by_the_kubeconfigs():
    with scripted(CHALLENGE) as (url, received), pytest.raises(NotSignedIn, match="--token-cluster"):
        remote(url, token="given").run(JobsQuery())
    assert received == ["Bearer given"]


@pytest.mark.parametrize(("token", "requests"), [(None, [None]), ("given", [])])
def test_no_token_travels_over_plain_http_to_another_machine(monkeypatch, token, requests):
    monkeypatch.setattr("persist.query.remote.is_loopback", lambda host: False)
    monkeypatch.setenv("no_proxy", "*")
    with scripted(CHALLENGE) as (url, received), pytest.raises(PersistError, match="plain http"):
        remote(url, lambda _: "found", token=token).run(JobsQuery())
    assert received == requests


def test_a_private_ca_is_trusted_only_when_named(tmp_path):
    authority = Authority(tmp_path / "certificates")
    with scripted(EMPTY_PAGE, identity=authority.server()) as (url, received):
        with pytest.raises(PersistError, match="--server-ca-file"):
            remote(url, token="given").run(JobsQuery())
        remote(url, token="given", server_ca_file=authority.certificate).run(JobsQuery())
    assert received == ["Bearer given"]


@pytest.mark.parametrize(
    ("reply", "kind", "words"),
    [
        ((302, {"Location": "/sign-in?state=1"}, b""), PersistError, "redirects to /sign-in\\."),
        ((200, {}, b"<html>"), PersistError, "Check --server"),
        ((502, {}, b"<html>"), Unavailable, "502"),
        ((401, {"WWW-Authenticate": "Bearer"}, b""), NotSignedIn, "A proxy"),
        ((200, {"Content-Length": "99"}, b"{"), Unavailable, "Cannot reach"),
        ((404, {}, b'{"status": 404, "message": "a\\n\\u001b[2J"}'), NotFound, r"^a \\x1b\[2J$"),
    ],
)
def test_any_other_reply_is_one_line_and_is_not_followed(reply, kind, words):
    with scripted(reply) as (url, received), pytest.raises(kind, match=words):
        remote(url).run(JobsQuery())
    assert received == [None]


def test_a_command_that_needs_no_kubeconfig_loads_no_client_for_a_cluster_or_a_database():
    script = "import sys; from persist.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    with scripted(EMPTY_PAGE, COVERED) as (url, received):
        loaded = subprocess.check_output([sys.executable, "-c", script, "jobs", "-A", "--server", url], text=True)
    assert (received, {"aiohttp", "sqlalchemy", "httpx"}.intersection(loaded.split())) == ([None, None], {"httpx"})


def test_a_servers_warning_is_passed_on_once():
    warned, reply = [], (200, {"Persist-Warning": "lab is left out."}, EMPTY_PAGE[2])
    with scripted(reply, reply) as (url, _):
        service = remote(url, warn=warned.append)
        for _ in range(2):
            service.run(JobsQuery())
    assert warned == ["lab is left out."]
