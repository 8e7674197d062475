"""Checking the parts that the roles use, one after another."""

import asyncio
import os
from collections.abc import Callable, Iterator
from functools import partial

from persist.bus import open_bus
from persist.doctor.checks import Check, CheckResults, Role, Setup
from persist.doctor.cluster import check_cluster, check_member, check_stored_clusters
from persist.doctor.prometheus import check_prometheus
from persist.doctor.storage import (
    check_archive,
    check_audit_files,
    check_data_folder,
    check_database,
    check_signing_key,
)
from persist.model.checkpoint import Checkpoint
from persist.query.prices import load_prices
from persist.settings.core import DEFAULT_LISTEN, KubeSettings, split_address

TIMEOUT_SECONDS = 30


class CheckRunner:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._collects, self._works, self._serves = (role in setup.roles for role in Role)
        # What the bus knows, which the later parts are held against.
        self._checkpoints: dict[str, Checkpoint] = {}
        self._published: set[str] = set()

    def checks(self) -> Iterator[Check]:
        for part, check_part in self._parts():
            yield from CheckResults(part).run(check_part, TIMEOUT_SECONDS)

    def _parts(self) -> Iterator[tuple[str, Callable[[CheckResults], None]]]:
        setup = self._setup
        if self._uses_data_folder():
            yield "data", partial(check_data_folder, setup.bus.data_dir)
        # To look into an embedded bus would create it.
        if (self._collects or self._works) and (setup.bus.kafka or os.access(setup.bus.data_dir / "bus.db", os.F_OK)):
            yield "bus", lambda results: asyncio.run(self._check_bus(results))
        if self._collects or setup.reviews_callers:
            yield "cluster", lambda results: asyncio.run(check_cluster(setup, self._checkpoints, results))
        if self._collects and setup.collector.prometheus:
            yield "metrics", partial(check_prometheus, setup.collector)
        if self._collects and setup.audit.audit_listen:
            yield "audit", partial(check_audit_files, setup.audit)
        if setup.has_sink("sql") or self._serves:
            yield "database", partial(check_database, setup.database, setup.has_sink("sql"))
        if setup.reviews_callers or (self._collects and setup.has_sink("sql")):
            yield "clusters", lambda results: asyncio.run(check_stored_clusters(setup, results))
        if setup.writes_archive or self._serves:
            for region in self._regions():
                yield "archive", partial(check_archive, setup.archive, region, setup.writes_archive)
        if setup.has_sink("archive") and setup.archive.signing_key:
            yield "archive", partial(check_signing_key, setup.archive.signing_key)
        if setup.has_sink("sls"):
            yield "sls", self._check_sls
        if setup.send_test or (setup.has_sink("sql") and (setup.feed.notify or setup.feed.publish_feed)):
            yield "feed", self._check_feed
        if self._serves:
            yield "server", self._check_server
            for member in setup.access.member_credentials(setup.kube).values():
                yield "member", partial(self._check_member, member)

    def _uses_data_folder(self) -> bool:
        setup = self._setup
        return (
            ((self._collects or self._works) and not setup.bus.kafka)
            or (setup.has_sink("sql") and not setup.database.db)
            or (setup.has_sink("archive") and not setup.archive.archive)
        )

    def _regions(self) -> list[str]:
        setup = self._setup
        known = {*self._published, *setup.archive.region_urls}
        if self._collects or not known or (setup.archive.archive and not self._published):
            known.add(setup.origin.region)
        return sorted(setup.worker.regions or known)

    async def _check_bus(self, results: CheckResults) -> None:
        results.begin("reach the bus")
        async with open_bus(self._setup.bus) as bus:
            publish_to = [self._setup.origin.region] if self._collects else []
            findings = await bus.check(publish_to=publish_to, consume=self._works)
            for finding in findings:
                results.add(*finding)
            if findings[0].problem is None:
                results.begin("read the regions and checkpoints")
                self._published = await bus.regions()
                if self._collects:
                    self._checkpoints = await bus.checkpoints()

    def _check_sls(self, results: CheckResults) -> None:
        with results.trying("find the settings and the SDK (nothing is sent)"):
            self._setup.open_sls()

    def _check_feed(self, results: CheckResults) -> None:
        from persist.notifier.notifications import Route
        from persist.notifier.setup import require_kafka

        setup = self._setup
        if setup.feed.publish_feed:
            with results.trying("have a Kafka to publish to"):
                require_kafka(setup.bus)
        if not setup.feed.notify and setup.send_test:
            results.add("send a test", "There is nobody to send to. Add a rule under notify in the config file.")
        for rule in setup.feed.notify:
            route = None
            with results.trying(f"read rule {rule.name}{'' if setup.send_test else ' (--send-test sends a message)'}"):
                route = Route(rule, setup.feed.dashboard_url)
            if route and setup.send_test:
                for destination in route.destinations:
                    with results.trying(f"send a test of rule {rule.name} to {destination.label}"):
                        destination.send(route.composer.of_test())

    def _check_server(self, results: CheckResults) -> None:
        setup = self._setup
        host, _ = split_address(setup.process.listen or DEFAULT_LISTEN)
        if not setup.access.auth_on(host, setup.server):
            problem = "Say who may read. Set --auth, listen on 127.0.0.1, or pass --allow-unauthenticated."
            # Beside other roles, the process runs on without its server.
            results.add(f"serve on {host}", problem, optional=self._collects or self._works)
        if setup.prices.prices:
            with results.trying("load the prices"):
                load_prices(setup.prices.prices)

    def _check_member(self, member: KubeSettings, results: CheckResults) -> None:
        asyncio.run(check_member(self._setup, member, results))
