"""What a node and a DRA claim say about the hardware under a pod, in words common to every cloud."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from persist.model.change import Object, Stamps
from persist.model.notices import NodeState, Report
from persist.normalize.accelerators import (
    GPU_MEMORY,
    MIG_PREFIX,
    PARTS_OF,
    Accelerators,
    model_in_resource,
    model_name,
    partition_in,
    portions_of,
)
from persist.normalize.decoding import coerce, text_at, time_at, value_at, values_at
from persist.normalize.resources import amount_of

_CORDON_TAINT = "node.kubernetes.io/unschedulable"
_INSTANCE_TYPE = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_ZONE = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
_SHARERS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")
_PARTITION = ("nvidia.com/gpu.product", "cloud.google.com/gke-gpu-partition-size")
# A label, and the capacity type that each of its values means. The first that matches counts.
_CAPACITY_TYPES = {
    "karpenter.sh/capacity-type": {"spot": "spot", "on-demand": "on-demand", "reserved": "reserved"},
    "eks.amazonaws.com/capacityType": {"spot": "spot", "on_demand": "on-demand", "capacity_block": "reserved"},
    "cloud.google.com/gke-spot": {"true": "spot"},
    "cloud.google.com/gke-preemptible": {"true": "spot"},
    "cloud.google.com/gke-provisioning": {"spot": "spot", "preemptible": "spot", "standard": "on-demand"},
    "kubernetes.azure.com/scalesetpriority": {"spot": "spot", "regular": "on-demand"},
    "kubernetes.azure.com/priority": {"spot": "spot", "regular": "on-demand"},
    "node.alibabacloud.com/spot-strategy": {"spotaspricego": "spot", "spotwithpricelimit": "spot"},
    "node.alibabacloud.com/instance-charge-type": {"prepaid": "reserved", "postpaid": "on-demand"},
    "node.kubernetes.io/lifecycle": {"spot": "spot", "on-demand": "on-demand", "normal": "on-demand"},
}
# These clouds label only the nodes that are not on demand.
_ON_DEMAND_UNLESS_SAID = ("cloud.google.com/gke-nodepool", "kubernetes.azure.com/cluster")
# HAMi and Volcano advertise each GPU many times over, and list the real ones in an annotation.
_REGISTERS = ("hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register")
# How the names of accelerators' DRA drivers begin: gpu.nvidia.com, tpu.google.com, neuron.aws.com.
_DRA_DRIVERS = ("gpu.", "tpu.", "npu.", "gaudi.", "neuron.")
_REGISTERED_MIB = re.compile(r'GPU-[^,"]*,[0-9]+,([0-9]{1,9}),|"devmem": *([0-9]{1,9})')
# Labels that name the model, the most exact first.
_MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "karpenter.azure.com/sku-gpu-name",
    "aliyun.accelerator/nvidia_name",
    "gpu.nvidia.com/class",
    "amd.com/gpu.product-name",
    "beta.amd.com/gpu.product-name",
    "gpu.intel.com/product",
    "accelerator",
)
_MEMORY_LABELS = ("nvidia.com/gpu.memory", "karpenter.k8s.aws/instance-gpu-memory")  # in MiB
# For nodes with no such label: what the instance type starts with on AWS, or matches on Azure.
_INSTANCE_TYPES = {
    r"p3(dn)?\.|Standard_NC[0-9]+r?s_v3": "V100",
    r"p4d\.|Standard_ND96asr_v4": "A100",
    r"p4de\.|Standard_N.*_A100_": "A100-80GB",
    r"p5\.|Standard_N.*_H100_": "H100",
    r"p5en?\.|Standard_N.*_H200_": "H200",
    r"p6-b200\.": "B200",
    r"g4dn\.|Standard_N.*_T4_": "T4",
    r"g5\.": "A10G",
    r"Standard_N.*_A10_": "A10",
    r"gr?6\.": "L4",
    r"g6e\.": "L40S",
    r"Standard_N.*_MI300X_": "MI300X",
    r"inf1\.": "Inferentia",
    r"inf2\.": "Inferentia2",
    r"trn1n?\.": "Trainium",
    r"trn2u?\.": "Trainium2",
}


class NodeFacts(NamedTuple):
    stamps: Stamps
    gpus: float  # physical accelerators that pods can have


def read_node(node: Object, accelerators: Accelerators) -> NodeFacts:
    labels, allocatable = _texts(node, "metadata.labels"), _amounts(node, "status.allocatable")
    register = _first(_texts(node, "metadata.annotations"), _REGISTERS) or ""
    instance_type = _first(labels, _INSTANCE_TYPE)
    model = _gpu_model(labels, instance_type, allocatable)
    # One `nvidia.com/gpu` is less than a GPU with time-slicing or MPS, and where it names a MIG slice or a vGPU.
    partition = next(filter(None, (partition_in(labels.get(name, ""), model) for name in _PARTITION)), 1.0)
    share = partition / _sharers(labels, _SHARERS)
    # An unhealthy device leaves `allocatable`, which would skew a ratio.
    unit_gpus = dict(_unit_sizes(labels, allocatable | _amounts(node, "status.capacity"), model))
    registered = _REGISTERED_MIB.search(register)
    if mib := float(amount_of(registered[1] or registered[2] if registered else _first(labels, _MEMORY_LABELS) or 0)):
        unit_gpus[GPU_MEMORY] = partition / mib
    stamps = Stamps(
        node_id=text_at(node, "spec.providerID"),
        gpu_model=model,
        instance_type=instance_type,
        capacity_type=_capacity_type(labels),
        zone=_first(labels, _ZONE),
        gpu_share=share if share < 1 else None,
        unit_gpus=unit_gpus or None,
    )
    gpus = _devices(allocatable, accelerators, share, unit_gpus)
    return NodeFacts(stamps, round(min(gpus, register.count("GPU-") or gpus), 6))


def report_node(node: Object, accelerators: Accelerators) -> Report:
    """Only a Node that was written by hand has no `Ready` condition, and it counts as ready."""
    stamps, allocatable = read_node(node, accelerators)
    installed = _texts(node, "status.allocatable") | _texts(node, "status.capacity")
    gpus = max(allocatable, read_node(node | {"status": {"allocatable": installed}}, accelerators).gpus)
    conditions = values_at(node, "status.conditions.*")
    ready = next((it for it in conditions if text_at(it, "type") == "Ready"), {"status": "True"})
    created_at = time_at(node, "metadata.creationTimestamp")
    since = time_at(ready, "lastTransitionTime") or created_at
    row = NodeState(
        state="Ready",
        gpus=gpus,
        allocatable_gpus=allocatable,
        node_id=stamps.node_id,
        gpu_model=stamps.gpu_model,
        instance_type=stamps.instance_type,
        capacity_type=stamps.capacity_type,
        zone=stamps.zone,
    )
    if value_at(ready, "status") not in ("True", True):  # YAML without its quotes
        row = replace(row, state="NotReady", reason=text_at(ready, "reason"))
    elif value_at(node, "spec.unschedulable") is True:
        taints = (it for it in values_at(node, "spec.taints.*") if text_at(it, "key") == _CORDON_TAINT)
        row, cordoned_at = replace(row, state="Cordoned"), time_at(next(taints, {}), "timeAdded")
        since = cordoned_at and max(cordoned_at, since or cordoned_at)
    return Report(rows=(row,), created_at=created_at, since=since)


def with_pods_left_out(report: Report) -> Report:
    """For a reader that does not keep every pod with a GPU, and so cannot tell that one is free."""
    return replace(report, rows=tuple(replace(row, pods_watched=False) for row in report.rows))


def claim_names(pod_claims: Iterable[Any], pod: Object) -> set[str]:
    """The ResourceClaims that a pod uses: those in its `spec.resourceClaims`, and those made from templates."""
    uses = (*pod_claims, *values_at(pod, "status.resourceClaimStatuses.*"))
    return {name for use in uses if (name := text_at(use, "resourceClaimName"))}


def claimed_gpus(claim: Object) -> float:
    """The accelerators allocated to a ResourceClaim, divided among the pods that share it."""
    total = 0.0
    for result in values_at(claim, "status.allocation.devices.results.*"):
        is_accelerator = (text_at(result, "driver") or "").startswith(_DRA_DRIVERS)
        if is_accelerator and value_at(result, "adminAccess") is not True:
            total += partition_in(text_at(result, "device") or "") or 1.0
    return total / max(len(values_at(claim, "status.reservedFor.*")), 1)


def _texts(node: Object, path: str) -> dict[str, str]:
    return coerce(value_at(node, path), dict[str, str]) or {}


def _first(labels: dict[str, str], names: Iterable[str]) -> str | None:
    return next(filter(None, map(labels.get, names)), None)


def _amounts(node: Object, path: str) -> dict[str, float]:
    return {name: float(amount_of(amount)) for name, amount in _texts(node, path).items()}


def _sharers(labels: dict[str, str], names: Iterable[str]) -> float:
    return max(1.0, *(float(amount_of(labels.get(name, 1))) for name in names))


def _unit_sizes(labels: dict[str, str], advertised: dict[str, float], model: str | None) -> Iterator[tuple[str, float]]:
    labelled = (name.removesuffix(".replicas") for name in labels if name.endswith(".replicas"))
    for name in sorted({*advertised, *labelled}):
        wholes = max((advertised.get(it, 0) for it in PARTS_OF.get(name, ())), default=0)
        if name.startswith(MIG_PREFIX) and (partition := partition_in(name, model)):
            yield name, partition / _sharers(labels, [f"{name.removesuffix('.shared')}.replicas"])
        elif wholes and advertised.get(name):
            yield name, wholes / advertised[name]


def _devices(allocatable: dict[str, float], accelerators: Accelerators, share: float, sizes: dict[str, float]) -> float:
    """MIG slices add up. Other names are views of the same devices, and a count of whole ones is the truest."""
    slices, whole, parts = 0.0, 0.0, 0.0
    for name, amount in allocatable.items():
        weight = accelerators.weight(name)
        gpus = amount * (sizes.get(name, weight) if accelerators.is_sized_by_node(name) else weight * share)
        if name.startswith(MIG_PREFIX):
            slices += gpus
        elif weight >= 1:
            # A plugin that shares devices advertises each many times over, but its cores only once.
            whole = max(
                whole, min([gpus, *(allocatable[it] / size for it, size in portions_of(name) if allocatable.get(it))])
            )
        else:
            parts = max(parts, gpus)
    return slices + (whole or parts)


def _gpu_model(labels: dict[str, str], instance_type: str | None, resources: Iterable[str]) -> str | None:
    by_type = next((name for pattern, name in _INSTANCE_TYPES.items() if re.match(pattern, instance_type or "")), None)
    named = (*(model_name(labels[name]) for name in _MODEL_LABELS if name in labels), by_type)
    model = next(filter(None, (*named, *map(model_in_resource, sorted(resources)))), None)
    large = by_type == "A100-80GB" or any(amount_of(labels.get(name, 0)) > 60_000 for name in _MEMORY_LABELS)
    return "A100-80GB" if model == "A100" and large else model


def capacity_type_name(text: str) -> str:
    """`On Demand`, `ON_DEMAND` and each cloud's own word for it are `on-demand`."""
    meanings = {_letters(word): meaning for words in _CAPACITY_TYPES.values() for word, meaning in words.items()}
    return meanings.get(_letters(text), text)


def _letters(text: str) -> str:
    return "".join(filter(str.isalpha, text.lower()))


def _capacity_type(labels: dict[str, str]) -> str | None:
    if "cloud.google.com/reservation-name" in labels:
        return "reserved"
    for label, meanings in _CAPACITY_TYPES.items():
        if meaning := meanings.get(labels.get(label, "").lower()):
            return meaning
    return "on-demand" if _first(labels, _ON_DEMAND_UNLESS_SAID) else None
