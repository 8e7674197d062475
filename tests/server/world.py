"""A history of two teams in which every text of the second is marked, and servers over it."""

from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from jsonschema import Draft202012Validator

from persist.archive import Archive
from persist.db.database import Database
from persist.model.notices import Action, CapturedLog, Gap, GapCause
from persist.model.origin import Origin, log_key
from persist.query.base import LocalService
from persist.query.wire import QUERIES, ROOT
from persist.server import openapi
from persist.server.access.authorizer import Authorizer
from persist.server.api import Api
from persist.settings.storage import ArchiveSettings
from persist.testing import event, job
from tests.services.processes import Persist
from tests.support.history import ORIGIN, History, at, heartbeat, seen

MARK = "zebra"
OURS, THEIRS = "team-ours", f"team-{MARK}"
LAB = Origin(f"{MARK}-region", f"{MARK}-lab")
LOG_MARK = "okapi"
LOG = [*(f"step {step}" for step in range(25)), "\x1b[2J<b>", f"RuntimeError: CUDA out of memory in {LOG_MARK}"]
FORMULA = "=1+1"
TIED_JOBS = 12
ROUTES = [route.name for route in Api(None, Authorizer()).routes()]


def failed_job(name, namespace, word, gpus, origin=ORIGIN, start=0):
    """`word` is in every text that a person chose."""
    made = job("PyTorchJob", name).namespace(namespace).uid(f"{word}-{name}-uid").created(at(start))
    made = made.role("Master").role("Worker", 1).request("nvidia.com/gpu", gpus).label("project", word)
    made = made.image(f"{word}:1").command("train", word).annotation("note", word).queue(f"{word}-queue")
    running = made.running(at(start + 1))
    changes = [seen(made, origin=origin), seen(running, origin=origin)]
    for pod, node, minute in zip(running.pods(), ["shared-node", f"{word}-node"], [60, 61], strict=True):
        pod = pod.scheduled(node, at(start + 1)).running(at(start + 1))
        ended = pod.terminated(1, at=at(start + minute))
        warning = event(pod, f"Reason{word}", f"about {word}").warning()
        changes += [seen(each, origin=origin, gpu_model=f"{word}-gpu") for each in (pod, ended)]
        changes += [seen(warning, origin=origin), _log(ended.build(), word, origin)]
    action = Action(
        audit_id=f"{word}-{name}",
        api_group="kubeflow.org",
        kind="PyTorchJob",
        namespace=namespace,
        name=name,
        object_uid=made.build()["metadata"]["uid"],
        verb="create",
        username=f"{word}-user",
        requested_at=at(start),
    )
    return [*changes, seen(running.failed(at(start + 62), message=word), origin=origin), action.change(origin, at())]


def _log(pod, word, origin):
    names = pod["metadata"]["namespace"], pod["metadata"]["name"], pod["metadata"]["uid"]
    container, last = pod["spec"]["containers"][0]["name"], f"{LOG[-1]} {word}"
    return CapturedLog(
        **dict(zip(("namespace", "pod_name", "pod_uid"), names, strict=True)),
        container=container,
        run=0,
        text="\n".join([*LOG[:-1], last]) + "\n",
        key=log_key(origin, *names, container, 0),
        excerpt=last,
    ).change(origin, at(70))


def our_changes():
    tied = [job("Job", f"tied-{n}").namespace(OURS).created(at(5)).succeeded(at(6)) for n in range(TIED_JOBS)]
    beats = [heartbeat(at(minute), gpus={"ours-gpu": 16}, watches={"pods": at(minute)}) for minute in (-600, 0, 600)]
    return [*failed_job("bert", OURS, "ours", 2), *failed_job("sheet", OURS, FORMULA, 1), *map(seen, tied), *beats]


def their_changes():
    """In our cluster, one with the name of ours and newer; and in another cluster, one in a namespace named as ours."""
    gap = Gap(resource="pods", namespace=THEIRS, cause=GapCause.WATCH_EXPIRED, started_at=at(9), finished_at=at(19))
    return [
        *failed_job("bert", THEIRS, MARK, 8, start=30),
        *failed_job(f"{MARK}-job", THEIRS, MARK, 8, start=-300),
        *failed_job(f"{MARK}-abroad", OURS, MARK, 4, LAB),
        heartbeat(at(900), LAB, gpus={f"{MARK}-gpu": 64}),
        gap.change(ORIGIN, at(19)),
    ]


@dataclass
class World:
    folder: Path

    @property
    def url(self):
        return f"sqlite:///{self.folder / 'persist.db'}"

    @property
    def archive(self):
        return Archive(ArchiveSettings(data_dir=self.folder))

    def write(self, changes):
        with closing(History(self.url)) as history:
            history.write(*changes)
        self.archive.store(changes)
        return self

    @contextmanager
    def service(self, visibility=None):
        with closing(Database(self.url)) as database:
            yield LocalService(database, self.archive, visibility=visibility)

    @contextmanager
    def served(self, *flags, auth="none"):
        """A client of a `persist serve` of its own. Paths are relative to the API's root."""
        with Persist("serve", "--data-dir", self.folder, *(["--auth", auth] if auth else []), *flags) as server:
            server.wait_ready()
            with httpx.Client(base_url=f"{server.url}{ROOT}/", trust_env=False, timeout=60) as client:
                client.server = server
                yield client


def fields_of(route):
    query = QUERIES.get(route.partition(".")[0])
    return list(query.parameters()) if query else []


def least_query(route):
    """The least with which a route answers, and answers the same a moment later."""
    if route in ("overview", "coverage", "capacity"):
        return {"until": at(days=31)}
    if route == "runs":
        return {"group": "bert"}
    needs_job = "job" in fields_of(route) and QUERIES[route.partition(".")[0]].parameters()["job"].required
    return {"job": "bert"} if needs_job else {}


def check_schema(route, response):
    document = openapi.document()
    declared = document["paths"][f"{ROOT}/{route}"]["get"]["responses"][str(response.status_code)]
    if "$ref" in declared:
        declared = document["components"]["responses"][declared["$ref"].rpartition("/")[2]]
    media = response.headers["content-type"].partition(";")[0]
    schema = declared["content"][media]["schema"] | {"components": document["components"]}
    Draft202012Validator(schema).validate(response.json() if media == "application/json" else response.text)
