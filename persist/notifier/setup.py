"""The consumers of the feed that a worker's settings ask for."""

from persist.bus.base import Bus
from persist.db.cursors import LEASE
from persist.db.database import Database
from persist.errors import PersistError
from persist.notifier.consumer import Consumer
from persist.notifier.publishing import Publisher
from persist.notifier.upkeep import FeedExpiry, Suspects
from persist.query.base import LocalService
from persist.settings.feed import FeedSettings
from persist.settings.storage import BusSettings


def feed_consumers(
    database: Database, bus: Bus, kafka: BusSettings, settings: FeedSettings, own_dashboard: str | None
) -> list[Consumer]:
    service = LocalService(database, timeout=LEASE.total_seconds() * 0.75)
    consumers = [Suspects(service), FeedExpiry(database, settings.keep_feed)]
    if settings.publish_feed:
        require_kafka(kafka)
        consumers.append(Publisher(service, bus, kafka.kafka_prefix))
    for rule in settings.notify:
        from persist.notifier.notifications import Notifier, Route  # its HTTP client takes 5 MiB

        route = Route(rule, settings.dashboard_url or own_dashboard)
        consumers += [Notifier(service, route, destination) for destination in route.destinations]
    return consumers


def require_kafka(bus: BusSettings) -> None:
    if not bus.kafka:
        raise PersistError("--publish-feed needs Kafka. Set --kafka, or read the feed with `persist feed -f`.")
