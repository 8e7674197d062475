"""What holds GPUs beside jobs: services, notebooks, a workflow and a bare pod, on a pool of their own."""

from collections.abc import Mapping
from random import Random
from typing import NamedTuple

from persist.demo.clock import Script
from persist.demo.cluster import SimulatedCluster
from persist.demo.fleet import DATA, LLM, RESEARCH, SPEECH, US_SERVING, VISION, Role, Team
from persist.demo.outcomes import Allocation
from persist.demo.pods import SimulatedPod
from persist.model.times import DAY, HOUR
from persist.testing.builder import Meta, suffix
from persist.testing.pods import PodBuilder, pod


class HolderProfile(NamedTuple):
    team: Team
    namespace: str
    kind: str
    name: str
    image: str
    node: int  # in the pool
    gpus: int
    pod_seconds: int  # about how long each of its pods lives
    pause_seconds: int  # before the next one


HOLDERS = (
    HolderProfile(LLM, "llm-serving", "InferenceService", "chat-3b", "llm/vllm:0.11.0", 0, 2, 4 * DAY, 1),
    HolderProfile(SPEECH, "speech", "Deployment", "transcribe", "speech/nemo:25.07", 0, 1, 2 * DAY, 1),
    HolderProfile(VISION, "vision", "Notebook", "error-analysis", "vision/jupyter:4.4", 0, 1, 8 * HOUR, 16 * HOUR),
    HolderProfile(RESEARCH, "research", "Notebook", "scratchpad", "research/jupyter:4.4", 1, 1, 20 * DAY, DAY),
    HolderProfile(DATA, "data-pipelines", "Workflow", "embed-docs", "data/etl:3.12.0", 1, 2, 5 * HOUR, 19 * HOUR),
    HolderProfile(RESEARCH, "research", "Pod", "debug-shell", "research/jax:0.7.1", 1, 1, 3 * DAY, 2 * DAY),
)


def holder_script(cluster: SimulatedCluster, holder: HolderProfile, seed: int, truth: list[Allocation]) -> Script:
    """One pod after another."""
    random, node = Random(f"{seed}/{holder.name}"), cluster.schedulers[US_SERVING].nodes[holder.node]
    while True:
        made = SimulatedPod(cluster, _pod(holder, cluster.clock.now), Role("main"), 0, "kube-controller-manager")
        truth.append(made.bind(node, holder.gpus))
        yield random.randint(5, 40)
        made.start()
        yield int(holder.pod_seconds * random.uniform(0.6, 1.4))
        if holder.kind != "Workflow":
            made.terminate()
            yield 3
        made.complete()
        made.remove()
        yield holder.pause_seconds


def _pod(holder: HolderProfile, now: int) -> PodBuilder:
    """Named, owned and labelled as its controllers would have it."""
    name, unique = holder.name, suffix(holder.name, now)
    labels: Mapping[str, str] = {}
    owner = None
    if holder.kind == "Notebook":
        owner, labels, name = Meta("apps/v1", "StatefulSet", name), {"notebook-name": name}, f"{name}-0"
    elif holder.kind == "Workflow":
        owner = Meta("argoproj.io/v1alpha1", "Workflow", f"{name}-{unique}")
        labels, name = {"workflows.argoproj.io/workflow": owner.name}, f"{owner.name}-embed"
    elif holder.kind != "Pod":
        template, served = unique + suffix(unique), holder.kind == "InferenceService"
        owner = Meta("apps/v1", "ReplicaSet", f"{name}{'-predictor' * served}-{template}")
        labels = {"pod-template-hash": template, **({"serving.kserve.io/inferenceservice": name} if served else {})}
        name = f"{owner.name}-{suffix(template)}"
    made = pod(name).namespace(holder.namespace).uid(Meta("v1", "Pod", name, seed=unique).uid)
    made = made.image(f"registry.example.com/{holder.image}").request("nvidia.com/gpu", holder.gpus)
    made = made.request("cpu", 6 * holder.gpus).request("memory", f"{24 * holder.gpus}Gi")
    for label, value in {**labels, "team": holder.team.name, "user": holder.team.users[0]}.items():
        made = made.label(label, value)
    return made.owned_by(owner and {"apiVersion": owner.api_version, "kind": owner.kind, "metadata": owner.reference})
