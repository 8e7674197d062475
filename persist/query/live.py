"""Reading the log of a pod that is still there."""

import asyncio
from contextlib import aclosing, suppress

from persist.errors import NotFound, Unavailable
from persist.kube.client import Client, connect
from persist.kube.resources import PODS, is_previous_run
from persist.model.change import Object
from persist.model.limits import MIB
from persist.model.records import Run
from persist.query.rows import PodRow
from persist.redaction import CUT_MARGIN, Redactor
from persist.settings.core import KubeSettings

_CUT = "…[cut: kubectl logs has the rest]"


class LiveLogs:
    """A `LiveSource` over one kubeconfig context."""

    def __init__(self, kube: KubeSettings, redactor: Redactor, most_bytes: int = 8 * MIB, seconds: float = 300) -> None:
        self._kube, self._redactor, self._most_bytes, self._seconds = kube, redactor, most_bytes, seconds

    def read(self, pod: PodRow, run: Run, head: bool) -> str:
        try:
            content, found = asyncio.run(asyncio.wait_for(self._download(pod, run, head), self._seconds))
        except TimeoutError:
            raise Unavailable(f"The log did not arrive within {self._seconds:g} seconds. Check its node.") from None
        text = self._redactor.text(content.decode(errors="replace"), self._redactor.credentials_in(found))
        if len(content) < self._most_bytes:
            return text
        return f"{text[:-CUT_MARGIN]}\n{_CUT}" if head else f"{_CUT}\n{text[CUT_MARGIN:]}"

    async def _download(self, pod: PodRow, run: Run, head: bool) -> tuple[bytearray, Object]:
        content = bytearray()
        async with connect(self._kube) as client:
            found = await _same_pod(client, pod)
            previous = is_previous_run(found, run.container, run.run)
            async with aclosing(client.log(pod.namespace, pod.name, run.container, previous=previous)) as chunks:
                async for chunk in chunks:
                    content += chunk
                    if not head:
                        del content[: -self._most_bytes]
                    elif len(content) >= self._most_bytes:
                        break
        return content, found


async def _same_pod(client: Client, pod: PodRow) -> Object:
    """A log is asked for by name, which in another cluster, or later, is another pod's."""
    found: Object = {"metadata": {}}
    with suppress(NotFound):
        found = await client.get(PODS, pod.namespace, pod.name)
    if found["metadata"].get("uid") != pod.uid:
        raise NotFound(f"the pod is gone, or the kubeconfig context in use is not that of cluster {pod.cluster}.")
    return found
