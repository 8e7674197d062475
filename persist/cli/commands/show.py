"""`persist show`: the verdict first, then the evidence."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from persist.cli import listing
from persist.cli.command import command
from persist.cli.output import Format, Instead, age, amount, print_document, print_table
from persist.cli.service import QuerySettings, open_service, warn_of_namesakes
from persist.cli.terminal import paint
from persist.cli.utilization import utilization_facts
from persist.derive.prices import round_money
from persist.model.text import cut, printable
from persist.model.vocabulary import FINAL, Status
from persist.query.position import QueuePosition
from persist.query.rows import ActionRow, EventRow, JobRow
from persist.query.story import ENTERING, Diagnosis, Story, StoryQuery
from persist.query.words import counted, duration, moment
from persist.settings.links import LinkSettings

_INDENT = "  "
_LONGEST_TEXT = 600
_COLOURS = {Status.SUCCEEDED: "green", Status.RUNNING: "green", Status.FAILED: "red"}
_DONE = {
    "create": "Submitted",
    "delete": "Deleted",
    "deletecollection": "Deleted",
    "patch": "Changed",
    "update": "Changed",
}


@command("show", "persist show bert", "persist show pytorchjob/bert -n vision", "persist show 3f2a9c1e -o json")
def show(*, query: StoryQuery, output: Instead = None, settings: QuerySettings, links: LinkSettings) -> None:
    """Describe a job: why it failed or waits, its timeline, its attempts, and who touched it."""
    with open_service(settings, links=links.links) as service:
        story = service.run(query)
    warn_of_namesakes(query.job, story.job, story.namesakes)
    if output:
        print_document(story, Format(output))
    else:
        _print_story(story)


def print_verdict(story: Story) -> None:
    job = story.job
    verdict = f"{job.status} ({job.failure_cause})" if job.failure_cause else job.status
    title = paint(_line(f"{job.kind} {job.namespace}/{job.name}"), "bold")
    print(f"{title}  {paint(verdict, _COLOURS.get(job.status, 'yellow'))}")
    if story.waiting:
        _section("Why it waits", [story.waiting])
    if story.queue:
        _print_position(story.queue)
    if story.diagnosis:
        _print_diagnosis(story.diagnosis, job)


def _print_story(story: Story) -> None:
    print_verdict(story)
    _section("Job", _aligned(_facts(story)))
    if story.utilization:
        _section("Utilization", [*_aligned(utilization_facts(story)), *story.utilization.advice])
    _table("Roles", "ROLE REPLICAS GPUS CPUS MEMORY IMAGE", _roles(story))
    _table("Timeline (UTC)", "SINCE STATUS FOR", _timeline(story))
    _print_attempts(story)
    _print_pods(story)
    told = [*story.diagnosis.events, *story.diagnosis.node_events] if story.diagnosis else []
    _print_events("Latest Events", [event for event in story.events if event not in told])
    _table("Who", "TIME WHAT USER FROM", map(_action, story.actions))
    _table("Links", "TO URL", ([link.title, link.url] for link in story.links))
    _section("Caution", story.warnings)
    _section("More", _next_steps(story))


def _print_position(position: QueuePosition) -> None:
    _section("Its queue", position.summary)
    if position.holders:
        print()
        holders = [[it.namespace, it.name, it.kind, amount(it.gpus)] for it in position.holders]
        print_table(["NAMESPACE", "HOLDER", "KIND", "GPUS"], holders, _INDENT)
    if (rest := position.total_holders - len(position.holders)) > 0:
        print(f"{_INDENT}and {rest:,} more")


def _print_diagnosis(diagnosis: Diagnosis, job: JobRow) -> None:
    title = {Status.FAILED: "Why it failed", Status.STOPPED: "What was wrong"}.get(
        job.status, "Why its last attempt ended"
    )
    _section(title, filter(None, [diagnosis.summary, diagnosis.message]))
    if diagnosis.log_lines:
        print()
        for line in diagnosis.log_lines:
            print(f"{_INDENT}{paint('|', 'dim')} {printable(line)}")
    events = sorted([*diagnosis.events, *diagnosis.node_events], key=lambda event: event.last_at)
    _print_events(None, events)
    if diagnosis.blame:
        _section("Whose fault", diagnosis.blame.summary)


def _facts(story: Story) -> Iterator[tuple[str, str | None]]:
    job = story.job
    about = "about " if job.estimated else ""
    queued = f" ({duration(job.queued_seconds)} for quota)" if job.queued_seconds else ""
    setbacks = (
        counted(count, noun) for count, noun in [(job.preemptions, "preemption"), (job.restarts, "restart")] if count
    )
    chief = next((role for role in story.roles if role.is_chief), next(iter(story.roles), None))
    yield "UID", job.uid
    yield "Cluster", f"{job.cluster}, in region {job.region}"
    yield "Tenant", job.tenant
    yield "Owner", job.owner
    yield "Parent", job.parent_name and f"{job.parent_kind} {job.parent_name}"
    yield "Managed by", job.managed_by
    yield "Queue", " > ".join(filter(None, [job.queue, job.cluster_queue]))
    yield "Priority", job.priority_class
    yield "Created", f"{moment(job.created_at)} ({age(job.created_at)} ago)"
    yield "Finished", moment(job.finished_at) if job.finished_at else None
    yield "Deleted", moment(job.deleted_at) if job.deleted_at else None
    yield "Waited", f"{about}{duration(job.wait_seconds)}{queued}"
    held = ", ".join([f"{about}{duration(job.run_seconds)} in {counted(job.attempts, 'attempt')}", *setbacks])
    if job.attempts:
        yield ("Ran", held) if job.started_at else ("Held nodes", f"{held}, and no container started")
    yield (
        "Used",
        f"{about}{amount(job.gpu_hours)} GPU-hours, {amount(job.cpu_hours)} CPU-hours" if job.attempts else None,
    )
    if story.currency and job.attempts:
        cost = job.cost is not None and f"{about}{round_money(job.cost, story.currency)} {story.currency}"
        yield "Cost", cost or "unknown: some of its hours have no price"
    yield "Operator", ": ".join(filter(None, [job.reason or job.native_status, job.message]))
    yield "Command", chief.command if chief else None
    for position, (name, value) in enumerate(story.labels.items()):
        yield "" if position else "Labels", f"{name}={value}"


def _aligned(facts: Iterable[tuple[str, str | None]]) -> list[str]:
    known = [(name, value) for name, value in facts if value]
    width = max((len(name) for name, _ in known), default=0)
    return [f"{name:{width}}  {value}" for name, value in known]


def _roles(story: Story) -> Iterator[list[Any]]:
    for role in story.roles:
        memory = f"{amount(role.memory_bytes / 2**30)}Gi" if role.memory_bytes else None
        name = f"{role.role} (chief)" if role.is_chief and len(story.roles) > 1 else role.role
        yield [name, role.replicas, amount(role.gpus), amount(role.cpus), memory, role.image]


def _timeline(story: Story) -> Iterator[list[Any]]:
    for it in story.statuses:
        length = "" if it.status in FINAL else listing.stretch(it.started_at, it.finished_at)
        yield [it.started_at, it.status, f"{length} (time estimated)" if it.estimated else length]


def _print_attempts(story: Story) -> None:
    table = listing.ATTEMPTS.table(story.attempts, without=["NAMESPACE", "JOB"])
    _table("Attempts", " ".join(table.headings), listing.ATTEMPTS.cells(table, story.attempts))


def _print_pods(story: Story) -> None:
    counts: Counter[str] = Counter()
    for it in story.pod_counts:
        counts += Counter({it.status: it.pods - it.interrupted, "stopped or preempted": it.interrupted})
    if story.pods:
        _heading(f"Pods: {', '.join(f'{count:,} {status}' for status, count in counts.most_common())}")
        table = listing.PODS.table(story.pods, without=["NAMESPACE", "HOLDER", "AGE"])
        print_table(table.headings, listing.PODS.cells(table, story.pods), _INDENT)
    if (rest := counts.total() - len(story.pods)) > 0:
        print(f"{_INDENT}and {rest:,} more")


def _print_events(title: str | None, events: Sequence[EventRow]) -> None:
    if events:
        _heading(title)
        table = listing.EVENTS.table(events, without=["NAMESPACE"])
        cells = [
            [*others, cut(message or "", _LONGEST_TEXT)] for *others, message in listing.EVENTS.cells(table, events)
        ]
        print_table(table.headings, cells, _INDENT)


def _action(it: ActionRow) -> list[Any]:
    what = listing.request(it) if it.subresource else _DONE.get(it.verb, it.verb)
    if it.subresource in ENTERING:
        what = f"{ENTERING[it.subresource]} pod {it.object_name}"
    return [it.requested_at, f"{what} (matched by name)" if it.estimated else what, listing.user(it), it.source_ip]


def _next_steps(story: Story) -> list[str]:
    job = story.job
    where = shlex.join([job.uid] if story.namesakes else [job.name, "-n", job.namespace])
    steps = [f"persist {name} {where}" for name in (["logs", "pods"] if story.pods else ["events", "manifest"])]
    if blame := story.diagnosis and story.diagnosis.blame:
        steps += [f"persist failures {blame.fingerprint}"] if blame.seen > 1 else []
        steps += [f"persist diff {blame.last_success.uid} {job.uid}"] if blame.last_success else []
    return steps


def _line(text: str) -> str:
    return printable(cut(" ".join(text.splitlines()), _LONGEST_TEXT))


def _heading(title: str | None) -> None:
    print(f"\n{paint(title, 'bold')}" if title else "")


def _section(title: str, lines: Iterable[str]) -> None:
    if shown := [_INDENT + _line(line) for line in lines]:
        _heading(title)
        print(*shown, sep="\n")


def _table(title: str, headings: str, rows: Iterable[Sequence[Any]]) -> None:
    if cells := list(rows):
        _heading(title)
        print_table(headings.split(), cells, _INDENT)
