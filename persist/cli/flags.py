"""The flags that several commands share."""

from typing import Annotated

import typer

from persist.cli.command import Without
from persist.cli.output import TABLES, Format
from persist.cli.query_flags import job_names
from persist.query.job import JOB_HELP
from persist.settings.core import valid_name
from persist.settings.kinds import KindSettings
from persist.settings.storage import ArchiveSettings


def _valid_name(name: str | None) -> str | None:
    try:
        return name if name is None else valid_name(name)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


Job = Annotated[str, typer.Argument(metavar="JOB", help=JOB_HELP, autocompletion=job_names)]
Mine = Annotated[bool, typer.Option("--mine", help="Only your own.")]
Top = Annotated[
    int | None, typer.Option(metavar="N", min=0, help="At most this many; 0 for all. Default: 20 in a table, else all.")
]
Kinds = Annotated[KindSettings, Without("tenant_from", "owner_from", "accelerators")]
ArchiveToRead = Annotated[ArchiveSettings, Without("segment_size", "segment_age", "signing_key")]
# For the commands that keep the archive, where these become parts of keys.
OnlyRegion = Annotated[str | None, typer.Option(help="Only this region.", callback=_valid_name)]
OnlyCluster = Annotated[str | None, typer.Option(help="Only this cluster.", callback=_valid_name)]


def top_rows(limit: Top, output: Format) -> int | None:
    return 20 if limit is None and output in TABLES else limit
