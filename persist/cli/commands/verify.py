"""`persist verify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from persist.cli.command import command
from persist.cli.flags import ArchiveToRead, OnlyCluster, OnlyRegion
from persist.cli.output import Format, Output, print_document, print_rows, print_table
from persist.cli.terminal import warn
from persist.errors import PersistError

if TYPE_CHECKING:
    from persist.archive.verification import ClusterReport

TAMPERED = 3
NEVER_SEALED = 4
_UNSEALED_SHOWN = 10


@command(
    "verify",
    "persist verify --public-key seal.pub",
    "persist verify --public-key seal.pub --kept-seals yesterday.json -o json > today.json",
)
def verify(
    archive: ArchiveToRead,
    public_key: Annotated[
        list[Path], typer.Option(metavar="FILE", help="PEM file of a public key. Repeat it for each key ever used.")
    ],
    kept_seals: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An earlier JSON output, whose newest seals must still be there."),
    ] = None,
    region: OnlyRegion = None,
    cluster: OnlyCluster = None,
    output: Output = Format.TABLE,
) -> None:
    """Check the archive against its signed seals, and name each altered, missing or inserted object.

    Exits with 0 if nothing was tampered with, 3 if something was, 4 if a cluster has no seals, and 1 on an error.
    """
    from persist.archive import Archive, verification
    from persist.archive.seals import load_public_key

    keys = [load_public_key(path) for path in public_key]
    kept = _read_kept_seals(kept_seals) if kept_seals else []
    reports = list(verification.verify(Archive(archive), keys, kept, region, cluster))
    if not reports:
        raise PersistError("The archive holds no cluster to verify. Check --archive, --region and --cluster.")
    if output in (Format.JSON, Format.YAML):
        print_document(reports, output)
    elif output is Format.CSV:
        findings = (msgspec.structs.asdict(finding) for report in reports for finding in report.findings)
        print_rows(["state", "key", "detail"], findings, output)
    else:
        _print_reports(reports, everything=output is Format.WIDE)
    raise typer.Exit(_conclude(reports))


def _read_kept_seals(path: Path) -> list[str]:
    from persist.archive.seals import SEAL_KEY

    try:
        kept = [key for report in json.loads(path.read_bytes()) for key in report["newest_seals"]]
        if kept and all(map(SEAL_KEY.fullmatch, kept)):
            return kept
    except OSError as error:
        raise PersistError(f"Cannot read {path}: {error.strerror}. Check --kept-seals.") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise PersistError(f"{path} names no seal. Give the saved output of an earlier `persist verify -o json`.")


def _print_reports(reports: list["ClusterReport"], everything: bool) -> None:
    print_table(
        ["REGION", "CLUSTER", "SEALS", *map(str.upper, reports[0].counts), "SEALED-AT"],
        [[each.region, each.cluster, each.seals, *each.counts.values(), each.sealed_at] for each in reports],
    )
    findings = [[finding.state, finding.key, finding.detail] for each in reports for finding in each.findings]
    unsealed = [row for row in findings if row[0] == "unsealed"]
    shown = [row for row in findings if row[0] != "unsealed"] + unsealed[: None if everything else _UNSEALED_SHOWN]
    if shown:
        print()
        print_table(["STATE", "KEY", "DETAIL"], shown)
    if len(shown) < len(findings):
        print(f"... and {len(findings) - len(shown)} more that are unsealed; -o wide lists them.")
    if newest := [key for each in reports for key in each.newest_seals]:
        print("\nNewest seals; save -o json elsewhere for --kept-seals:", *newest, sep="\n")


def _conclude(reports: list["ClusterReport"]) -> int:
    if tampered := [report for report in reports if report.tampered]:
        warn(f"The archive is not as it was sealed, in: {', '.join(report.cluster for report in tampered)}.")
        if not any(report.seals for report in reports):
            warn("No seal fits the key at all. Check that --public-key belongs to the workers' --signing-key.")
        return TAMPERED
    if bare := [report.cluster for report in reports if report.findings and not report.seals]:
        warn(f"No seal vouches for: {', '.join(bare)}. Its workers have no --signing-key, or its seals were removed.")
        return NEVER_SEALED
    warn("No sign of tampering.")
    return 0
