"""The commands that act on jobs, with the caller's own kubeconfig."""

from functools import partial
from typing import Annotated

import typer

from persist.cli.command import command
from persist.cli.commands.wait import Waiting
from persist.cli.flags import Job, Kinds
from persist.cli.output import Document
from persist.cli.service import QuerySettings, open_service
from persist.errors import PersistError
from persist.query.job import JOB_HELP
from persist.settings.core import KubeSettings

Jobs = Annotated[list[str], typer.Argument(metavar="JOB...", help=JOB_HELP)]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="Default: the kubeconfig context's.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Have the server check it, and change nothing.")]
Output = Annotated[
    Document | None,
    typer.Option("--output", "-o", metavar="FORMAT", help="Print the server's object, as json or yaml."),
]
Queue = Annotated[str | None, typer.Option(help="The queue of Kueue or Volcano to wait in.")]
Priority = Annotated[
    str | None, typer.Option(metavar="CLASS", help="A PriorityClass or, under Kueue, a WorkloadPriorityClass.")
]
Values = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Set a field, such as spec.parallelism=4. null removes it."),
]
Variables = Annotated[
    list[str] | None,
    typer.Option("--env", "-e", metavar="NAME=VALUE", help="Set a variable. NAME alone passes on your own."),
]
Marks = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Set one, or remove it with KEY-.")]


@command(
    "submit",
    "persist submit bert.yaml --queue research --priority high",
    "persist submit bert.yaml --wait --timeout 6h",
    "persist submit - --dry-run -o yaml",
)
def submit(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="YAML or JSON manifests, or - for stdin.")],
    settings: QuerySettings,
    kinds: Kinds,
    waiting: Waiting,
    namespace: Namespace = None,
    queue: Queue = None,
    priority: Priority = None,
    values: Values = None,
    variables: Variables = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Create jobs of any kind from their manifests."""
    from persist.cli.acting import Acting, read_manifests
    from persist.jobctl.submitting import SubmitOptions

    options = SubmitOptions(namespace, queue, priority, values or (), variables or ())
    create = partial(Acting(settings, kinds, dry_run, output).create, read_manifests(files), options)
    waiting.around(create, settings, dry_run, quiet=bool(output))


@command(
    "resubmit",
    "persist resubmit bert --env HF_TOKEN",
    "persist resubmit bert --name bert-wide --set spec.pytorchReplicaSpecs.Worker.replicas=7",
)
def resubmit(
    job: Job,
    settings: QuerySettings,
    kinds: Kinds,
    waiting: Waiting,
    namespace: Namespace = None,
    cluster: Annotated[str | None, typer.Option(help="Look only in this cluster's history.")] = None,
    name: Annotated[str | None, typer.Option(help="The new job's name. Default: the old one, with a suffix.")] = None,
    queue: Queue = None,
    priority: Priority = None,
    values: Values = None,
    variables: Variables = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Run a job from the history again, as it was first submitted. Redacted values must be supplied."""
    from persist.cli.acting import Acting
    from persist.jobctl.submitting import SubmitOptions

    acting = Acting(settings, kinds, dry_run, output)
    with open_service(settings) as service:
        rerun = acting.recall(service, job, namespace, cluster, name)
    options = SubmitOptions(None, queue, priority, values or (), variables or ())
    waiting.around(partial(acting.resubmit, rerun, options), settings, dry_run, quiet=bool(output))


@command("suspend", "persist suspend bert", "persist suspend pytorchjob/bert -n vision")
def suspend(
    jobs: Jobs,
    kube: KubeSettings,
    kinds: Kinds,
    namespace: Namespace = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Stop a job's pods, and keep the job so that it can be resumed."""
    from persist.cli.acting import Acting
    from persist.jobctl.changing import set_suspended

    Acting(kube, kinds, dry_run, output).change(jobs, namespace, partial(set_suspended, suspended=True))


@command("resume", "persist resume bert")
def resume(
    jobs: Jobs,
    kube: KubeSettings,
    kinds: Kinds,
    namespace: Namespace = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Let a suspended job run again or, under Kueue, wait in its queue again."""
    from persist.cli.acting import Acting
    from persist.jobctl.changing import set_suspended

    Acting(kube, kinds, dry_run, output).change(jobs, namespace, partial(set_suspended, suspended=False))


@command("update", "persist update bert --label team=vision --label debug-", "persist update bert --priority high")
def update(
    jobs: Jobs,
    kube: KubeSettings,
    kinds: Kinds,
    namespace: Namespace = None,
    label: Marks = None,
    annotation: Marks = None,
    priority: Priority = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Change a job's labels, annotations or priority."""
    from persist.cli.acting import Acting
    from persist.jobctl import changing

    if not (label or annotation or priority):
        raise PersistError("There is nothing to update. Give --label, --annotation or --priority.")
    change = partial(changing.update, labels=label or (), annotations=annotation or (), priority=priority)
    Acting(kube, kinds, dry_run, output).change(jobs, namespace, change)


@command("delete", "persist delete bert", "persist delete 3f2a9c1e --dry-run")
def delete(
    jobs: Jobs,
    kube: KubeSettings,
    kinds: Kinds,
    namespace: Namespace = None,
    dry_run: DryRun = False,
    output: Output = None,
) -> None:
    """Delete a job with its pods. Its history stays."""
    from persist.cli.acting import Acting
    from persist.jobctl import changing

    Acting(kube, kinds, dry_run, output).change(jobs, namespace, changing.delete)
