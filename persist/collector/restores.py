"""Noticing an etcd restore that a watch would go on from as if nothing had happened."""

from persist.collector.informer import Restored, Scope
from persist.errors import NotFound
from persist.kube.client import Client
from persist.kube.errors import Forbidden, Rejected
from persist.model.change import Object, Operation, version_number
from persist.model.checkpoint import LastSeenObject


class RestoreDetector:
    """For a restore after which the versions have overtaken the old ones.

    The object that the watch brought last gives it away: it is back at another version, or gone without a deletion.
    """

    def __init__(self, client: Client, scope: Scope, last_seen: LastSeenObject | None) -> None:
        self._client, self._resource = client, scope.resource
        self.last_seen = last_seen if last_seen and scope.namespace in ("", last_seen.namespace) else None
        self._missed: set[str] = set()  # UIDs whose deletion the watch has yet to bring

    def note(self, operation: Operation, metadata: Object) -> None:
        """Follow an event of the watch."""
        uid = metadata["uid"]
        if operation is Operation.DELETED:
            self._missed.discard(uid)
            if self.last_seen and self.last_seen.uid == uid:
                self.last_seen = None
        else:
            version = version_number(metadata["resourceVersion"])
            self.last_seen = LastSeenObject(metadata.get("namespace", ""), metadata["name"], uid, version)

    def forget(self) -> None:
        """Some events were passed over, so nothing can be concluded."""
        self.last_seen = None
        self._missed.clear()

    async def before_resuming(self, position: int) -> None:
        if not (last_seen := self.last_seen):
            return
        try:
            metadata = (await self._client.get(self._resource, last_seen.namespace, last_seen.name))["metadata"]
        except (Forbidden, Rejected):
            return
        except NotFound:
            metadata = {}
        if metadata.get("uid") != last_seen.uid:
            self._missed.add(last_seen.uid)
        elif last_seen.version != version_number(metadata["resourceVersion"]) <= position:
            raise Restored

    def caught_up(self) -> None:
        if self._missed:
            raise Restored
