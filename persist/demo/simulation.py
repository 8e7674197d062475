"""The whole simulation, and the load that users put on it."""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from random import Random

from persist.demo.clock import Clock, Script
from persist.demo.cluster import Outbox, Scheduler, SimulatedCluster
from persist.demo.fleet import (
    AP_TRAIN,
    BACKLOG,
    CLUSTERS,
    FORGOTTEN,
    PROFILES,
    UPGRADED,
    US_SERVING,
    VANISHING,
    ClusterSpec,
    JobProfile,
)
from persist.demo.holders import HOLDERS, holder_script
from persist.demo.lifecycle import JobLifecycle
from persist.demo.nodes import watch_nodes
from persist.demo.outcomes import NEVER_STARTS, Allocation, GroundTruth, Outcome, draw_outcome
from persist.demo.queues import administer_queues
from persist.model.change import Change
from persist.model.times import DAY, HOUR, MINUTE
from persist.model.vocabulary import Cause, Status
from persist.redaction import Redactor

_LIVE_HEARTBEAT_SECONDS = 15
_MEASURED_DAYS = 7


class Simulation:
    """It has no end. The same arguments and `live_spans` give the same changes, however they are asked for.

    `days` is how much of it will be looked at: the collector's outage is placed within them.
    """

    def __init__(self, start: datetime, days: int = 30, seed: int = 1, redactor: Redactor | None = None) -> None:
        self.live_spans: list[tuple[int, int]] = []
        """Spans of Unix time in which something happens every few seconds. Change only what is yet to come."""
        self._clock = clock = Clock(int(start.timestamp()))
        self._outbox: Outbox = []
        redactor = redactor or Redactor()
        self.clusters = {spec: SimulatedCluster(spec, clock, redactor, self._outbox) for spec in CLUSTERS}
        for spec in set(CLUSTERS) - {AP_TRAIN}:  # whose hours stay unmeasured
            self.clusters[spec].measured_from = clock.now + max(0, days - _MEASURED_DAYS) * DAY
        self._load = LoadGenerator(self.clusters, clock, seed)
        clock.start(administer_queues(self.clusters, clock))
        nodes = [script for cluster in self.clusters.values() for script in watch_nodes(cluster)]
        for script in (self._heartbeats(), *nodes, *self._load.scripts(days * DAY * 2 // 5, self._is_live)):
            clock.start(script)
        self.other_allocations: list[Allocation] = []
        """The ground truth of the pods of no job."""
        for holder in HOLDERS:
            clock.start(holder_script(self.clusters[US_SERVING.cluster], holder, seed, self.other_allocations))

    @property
    def jobs(self) -> list[GroundTruth]:
        """The ground truth of every job so far."""
        return self._load.jobs

    def until(self, time: datetime) -> Iterator[Change]:
        """What the collectors publish next, up to and including this time. Each whole hour has their heartbeats."""
        limit = int(time.timestamp())
        while self._clock.step(limit):
            yield from (make() for make in self._outbox)
            self._outbox.clear()

    def skip(self, time: datetime) -> None:
        """Like `until`, but much faster, because it builds no changes."""
        limit = int(time.timestamp())
        while self._clock.step(limit):
            self._outbox.clear()

    def _is_live(self) -> bool:
        return any(start <= self._clock.now < end for start, end in self.live_spans)

    def _heartbeats(self) -> Script:
        while True:
            is_live = self._is_live()
            if is_live or self._clock.now % HOUR == 0:
                for cluster in self.clusters.values():
                    cluster.measure(cluster.loads.values() if self._clock.now % HOUR == 0 else ())
                    cluster.heartbeat()
            period = _LIVE_HEARTBEAT_SECONDS if is_live else MINUTE
            yield period - self._clock.now % period


_BY_HOUR = (2, 1, 1, 1, 1, 1, 2, 3, 6, 9, 10, 10, 7, 9, 10, 10, 10, 9, 7, 5, 4, 4, 3, 2)  # local time; 10 is the peak
_WEEKEND = 0.3
_MEAN_ACTIVITY = sum(_BY_HOUR) / 240 * (5 + 2 * _WEEKEND) / 7
_THURSDAY = 3  # the first day of Unix time


class LoadGenerator:
    def __init__(self, clusters: Mapping[ClusterSpec, SimulatedCluster], clock: Clock, seed: int) -> None:
        self.jobs: list[GroundTruth] = []
        self._clusters, self._clock = clusters, clock
        self._random = Random(f"{seed}/{clock.now}")

    def scripts(self, outage_after: int, is_live: Callable[[], bool]) -> list[Script]:
        arrivals = [self._on_schedule(profile) if profile.cron else self._arrivals(profile) for profile in PROFILES]
        return [
            *arrivals,
            self._backlog(),
            self._forgotten(),
            self._vanishing(outage_after),
            self._live_traffic(is_live),
            self._upgraded(outage_after * 3 // 2),
        ]

    def _arrivals(self, profile: JobProfile) -> Script:
        while profile.is_long and self._has_headroom(profile):  # the fleet was not idle before the simulation starts
            self._submit(profile)
            yield MINUTE
        while True:
            yield int(self._random.expovariate(profile.per_day / _MEAN_ACTIVITY / DAY))
            if self._random.random() < self._activity(profile.pool.cluster) and self._has_headroom(profile):
                self._submit(profile)

    def _on_schedule(self, profile: JobProfile) -> Script:
        period = int(DAY / profile.per_day)
        while True:
            yield period - self._clock.now % period
            self._submit(profile)

    def _backlog(self) -> Script:
        while True:
            yield 5 * MINUTE
            if sum(reservation.profile is BACKLOG for reservation in self._scheduler(BACKLOG).waiting) < 2:
                self._submit(BACKLOG)

    def _forgotten(self) -> Script:
        while True:
            for cause in NEVER_STARTS:
                seconds = int(FORGOTTEN.median_seconds * self._random.uniform(0.7, 1.5))
                self._submit(FORGOTTEN, Outcome(Status.STOPPED, seconds, cause))
                yield seconds - HOUR

    def _vanishing(self, after: int) -> Script:
        yield after
        self._submit(VANISHING, Outcome(Status.UNKNOWN, VANISHING.median_seconds))

    def _upgraded(self, after: int) -> Script:
        yield after
        random = Random(self._clock.now)  # its own, so that all other jobs stay as they are
        while True:
            self._submit(UPGRADED, Outcome(Status.FAILED, UPGRADED.median_seconds, Cause.ERROR), random)
            yield int(DAY / UPGRADED.per_day * random.uniform(0.3, 1.7))

    def _live_traffic(self, is_live: Callable[[], bool]) -> Script:
        """Brief jobs, one after another, for someone who is watching."""
        brief = [profile for profile in PROFILES if profile.median_seconds < 15 * MINUTE and not profile.cron]
        while True:
            if not is_live():
                yield MINUTE
                continue
            profile = self._random.choice([profile for profile in brief if self._scheduler(profile).has_room(profile)])
            self._submit(profile._replace(median_seconds=40))
            yield self._random.randint(6, 18)

    def _activity(self, cluster: ClusterSpec) -> float:
        days, seconds = divmod(self._clock.now + cluster.utc_offset * HOUR, DAY)
        return _BY_HOUR[seconds // HOUR] / 10 * (_WEEKEND if (days + _THURSDAY) % 7 >= 5 else 1)

    def _has_headroom(self, profile: JobProfile) -> bool:
        scheduler, pool = self._scheduler(profile), profile.pool
        others = [reservation.profile for reservation in (*scheduler.running, *scheduler.waiting)]
        taken = sum(sum(other.needs) for other in others if other.is_long and other is not BACKLOG)
        return not profile.is_long or taken + sum(profile.needs) <= pool.fill * pool.nodes * pool.units

    def _scheduler(self, profile: JobProfile) -> Scheduler:
        return self._clusters[profile.pool.cluster].schedulers[profile.pool]

    def _submit(self, profile: JobProfile, outcome: Outcome | None = None, seeds: Random | None = None) -> None:
        if not self._clusters[profile.pool.cluster].unwatched_since:
            random = Random((seeds or self._random).getrandbits(128))
            lifecycle = JobLifecycle(self._clusters, profile, outcome or draw_outcome(profile, random), random)
            self.jobs += [controller.truth for controller in lifecycle.controllers]
