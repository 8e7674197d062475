"""`persist wait`, and the --wait of the commands that create jobs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

import typer

from persist.cli.command import command
from persist.cli.commands.show import print_verdict
from persist.cli.flags import Kinds
from persist.cli.output import Format, Instead, print_document
from persist.cli.query_flags import duration_in
from persist.cli.service import QuerySettings, open_service
from persist.cli.terminal import warn
from persist.cli.waiting import TIMED_OUT, TimedOut, Waiter, exit_code
from persist.errors import PersistError
from persist.query.base import Scope
from persist.query.job import JobQuery
from persist.query.status import StatusQuery

Timeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Stop waiting after this long, such as 2h. The job goes on.")
]


@command("wait", "persist wait bert --timeout 6h", "persist wait pytorchjob/bert -n vision -o json")
def wait(
    *, query: JobQuery, timeout: Timeout = None, output: Instead = None, settings: QuerySettings, kinds: Kinds
) -> None:
    """Wait for a job to end, and say how it did.

    The exit code is 0 for success, 10 for a failure, 11 for one that is the infrastructure's fault, 12 for a job that
    was stopped or whose end is unknown, and 124 at --timeout.
    """
    limit, scope = _duration(timeout), Scope(region=query.region, cluster=query.cluster, namespace=query.namespace)
    with open_service(settings) as service, _timing_out():
        waiter = Waiter(service, limit)
        story = waiter.story_at_end(waiter.uid_of(query.job, scope, settings, kinds), query.cluster)
    if output:
        print_document(story, Format(output))
    else:
        print_verdict(story)
    raise typer.Exit(exit_code([story.job]))


@dataclass
class Waiting:
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the end, and exit as `persist wait` does.")] = False
    timeout: Timeout = None

    def around(self, create: Callable[[], Sequence[str]], settings: QuerySettings, dry_run: bool, quiet: bool) -> None:
        """`create` gives the UIDs of its jobs. With `quiet`, stdout is left to it."""
        if self.timeout and not self.wait:
            raise PersistError("--timeout is for --wait. Add that, or leave it out.")
        if self.wait and dry_run:
            raise PersistError("A dry run creates nothing to wait for. Leave out --wait or --dry-run.")
        if not self.wait:
            create()
            return
        limit, ended = _duration(self.timeout), []
        with open_service(settings) as service, _timing_out():
            service.run(StatusQuery())  # no job is created if the history cannot be read
            uids, waiter = create(), Waiter(service, limit)
            for uid in uids:
                ended.append(waiter.story_at_end(uid))
                with redirect_stdout(sys.stderr if quiet else sys.stdout):
                    print_verdict(ended[-1])
        raise typer.Exit(exit_code(story.job for story in ended))


def _duration(timeout: str | None) -> timedelta | None:
    return None if timeout is None else duration_in("--timeout", timeout)


@contextmanager
def _timing_out() -> Iterator[None]:
    try:
        yield
    except TimedOut as error:
        warn(str(error))
        raise typer.Exit(TIMED_OUT) from None
