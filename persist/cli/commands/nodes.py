"""`persist nodes`."""

from msgspec.structs import asdict, replace

from persist.cli.command import command
from persist.cli.flags import Top, top_rows
from persist.cli.output import TABLES, Format, Output, print_rows, print_table
from persist.cli.service import QuerySettings, explain_empty, open_service
from persist.cli.terminal import warn, warn_of
from persist.query.nodes import NodeRanking, NodeRow, NodesQuery
from persist.query.words import duration


@command("nodes", "persist nodes --since 14d", "persist nodes gpu-7")
def nodes(
    *,
    query: NodesQuery,
    output: Output = Format.TABLE,
    limit: Top = None,
    settings: QuerySettings,
) -> None:
    """Rank nodes by the jobs that first failed on them, so that a bad node stands out and a busy one does not.

    SCORE is -log10 of the chance that a node like the others would do as badly: 3 is one in a thousand.
    DOWNTIME is how long it was cordoned or not ready.
    """
    limit = top_rows(limit, output)
    with open_service(settings) as service:
        ranking = service.run(replace(query, limit=limit or None))
        if not ranking.nodes:
            explain_empty(service, query, ranking.warnings)
    if output not in TABLES:
        rows = (asdict(row) | ({"causes": _causes(row)} if output is Format.CSV else {}) for row in ranking.nodes)
        columns = [name for name in NodeRow.__struct_fields__ if name != "events" or output is not Format.CSV]
        print_rows(columns, rows, output)
    elif ranking.nodes:
        _print_nodes_table(ranking, wide=output is Format.WIDE)
    else:
        warn("No nodes found.")
    if len(ranking.nodes) < ranking.total_nodes:
        warn(f"These are the first {len(ranking.nodes)} of {ranking.total_nodes:,} nodes. --limit 0 lists them all.")
    warn_of(ranking.warnings)


def _causes(row: NodeRow) -> str | None:
    return ",".join(f"{cause}:{jobs}" for cause, jobs in row.causes.items()) or None


def _print_nodes_table(ranking: NodeRanking, wide: bool) -> None:
    print_table(
        [
            "CLUSTER",
            "NODE",
            "VERDICT",
            "SCORE",
            "JOBS",
            "FAILED",
            "EXPECTED",
            "WARNINGS",
            "DOWNTIME",
            "LAST-FAILURE",
            "CAUSES",
        ],
        [
            [
                *(row.cluster, row.node, "suspect" if row.suspect else None, f"{row.score:.1f}"),
                *(row.jobs, row.failed_jobs, f"{row.expected_failed_jobs:.1f}", row.warnings),
                *(duration(row.downtime_seconds) if row.downtime_seconds else None, row.last_failure_at, _causes(row)),
            ]
            for row in ranking.nodes
        ],
    )
    told = [row for row in ranking.nodes if wide or row.suspect or len(ranking.nodes) == 1]
    if warnings := [[row.node, it.last_at, it.reason, it.occurrences, it.message] for row in told for it in row.events]:
        print()
        print_table(["NODE", "LAST", "WARNING", "COUNT", "MESSAGE"], warnings)
