"""The simulated clusters and node pools, and the jobs that each team runs on them."""

from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from persist.model.origin import Origin
from persist.model.times import HOUR, MINUTE


class ClusterSpec(NamedTuple):
    origin: Origin
    utc_offset: int  # hours, of the people who use it
    provider: str
    zones: tuple[str, ...]
    cpu_instance_type: str


class NodePool(NamedTuple):
    """Nodes of one type. Its name is also its Kueue flavor."""

    cluster: ClusterSpec
    name: str
    nodes: int
    instance_type: str
    gpu_model: str | None = None
    units: int = 0  # of `resource`, on each node
    capacity_type: str = "on-demand"
    resource: str = "nvidia.com/gpu"
    gpus_per_unit: float = 1
    fill: float = 1  # teams start a long run only if that leaves the pool no fuller than this


US_TRAIN = ClusterSpec(Origin("us-east", "us-train"), -5, "aws", ("us-east-1a", "us-east-1b"), "m6i.16xlarge")
US_DEV = ClusterSpec(Origin("us-east", "us-dev"), -5, "aws", ("us-east-1a", "us-east-1c"), "m6i.16xlarge")
EU_TRAIN = ClusterSpec(Origin("eu-west", "eu-train"), 1, "gce", ("europe-west4-a", "europe-west4-b"), "n2-standard-64")
AP_TRAIN = ClusterSpec(Origin("ap-south", "ap-train"), 8, "alicloud", ("ap-southeast-1a",), "ecs.g7.16xlarge")
CLUSTERS = (US_TRAIN, US_DEV, EU_TRAIN, AP_TRAIN)

US_H100 = NodePool(US_TRAIN, "h100", 7, "p5.48xlarge", "H100", 8, fill=1.2)
US_MIG = NodePool(
    US_DEV, "mig", 1, "p4d.24xlarge", "A100", 56, resource="nvidia.com/mig-1g.5gb", gpus_per_unit=1 / 7, fill=0.8
)
US_L4 = NodePool(US_DEV, "l4-spot", 3, "g6.8xlarge", "L4", 1, "spot")
US_SERVING = NodePool(US_DEV, "l4", 2, "g6.12xlarge", "L4", 4)
EU_A100 = NodePool(EU_TRAIN, "a100", 4, "a2-ultragpu-8g", "A100-80GB", 8)
EU_SPOT = NodePool(EU_TRAIN, "a100-spot", 2, "a2-ultragpu-8g", "A100-80GB", 8, "spot")
AP_A100 = NodePool(AP_TRAIN, "a100", 4, "ecs.gn7-c13g1.26xlarge", "A100", 8)
AP_V100 = NodePool(AP_TRAIN, "v100", 2, "ecs.gn6v-c8g1.8xlarge", "V100", 4)
CPU_POOLS = {cluster: NodePool(cluster, "cpu", 3, cluster.cpu_instance_type) for cluster in CLUSTERS}
POOLS = (US_H100, US_MIG, US_L4, US_SERVING, EU_A100, EU_SPOT, AP_A100, AP_V100, *CPU_POOLS.values())

PRICES = Path(__file__).with_name("prices.yaml")

BAD_NODE = "us-train-h100-2"
"""One of its GPUs has failing memory. Its neighbour, `us-train-h100-1`, runs more jobs and is sound."""

BAD_IMAGE = "research/jax:0.8.0"
"""It lacks a library, so every job that runs it fails at once."""

PLANTED_TOKEN = "hf" + "_" + "SimulatedOnly" + "QwErTyUiOpAsDfGhJkLzX"
"""A made-up credential that one team writes into its manifests."""
PRIORITIES = {"low": 100, "normal": 500, "high": 1000}


class Team(NamedTuple):
    name: str
    users: tuple[str, ...]
    cost_center: str
    env: tuple[tuple[str, str], ...]


class Admission(Enum):
    """Where a job waits for resources."""

    KUEUE = auto()
    OWN_QUEUE = auto()  # Volcano's or KubeDL's
    SCHEDULER = auto()  # nowhere: its pods are pending


class Role(NamedTuple):
    name: str
    replicas: int = 1
    units: int = 0  # of the pool's GPU resource, for each pod
    serves: bool = False  # it never exits by itself


class JobProfile(NamedTuple):
    team: Team
    namespace: str
    name: str  # `{}` stands for one of `variants`, here and in the command
    variants: str
    kind: str
    pool: NodePool
    roles: tuple[Role, ...]
    image: str
    command: str
    per_day: float
    median_seconds: int
    admission: Admission = Admission.KUEUE
    priority: str = "normal"
    retries: int = 0
    cron: bool = False
    pausable: bool = False  # its owners sometimes suspend it for a while
    dispatched_from: ClusterSpec | None = None  # by MultiKueue

    @property
    def needs(self) -> list[int]:
        """The units of each pod that needs any."""
        return [role.units for role in self.roles if role.units for _ in range(role.replicas)]

    @property
    def pods(self) -> int:
        return sum(role.replicas for role in self.roles)

    @property
    def is_long(self) -> bool:
        return self.median_seconds >= 8 * HOUR


_NCCL = ("NCCL_DEBUG", "WARN"), ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
LLM = Team("llm", ("user-1", "user-2", "user-3", "user-4"), "cc-110", (*_NCCL, ("WANDB_PROJECT", "llm")))
VISION = Team("vision", ("user-5", "user-6", "user-7"), "cc-120", (*_NCCL, ("DATA_ROOT", "/data/images")))
SPEECH = Team("speech", ("user-8", "user-9"), "cc-130", (("HF_HOME", "/cache/hf"), ("HF_TOKEN", PLANTED_TOKEN)))
RECSYS = Team("recsys", ("user-10", "user-11", "user-12"), "cc-210", (("FEATURE_STORE", "oss://features/v7"),))
RESEARCH = Team("research", ("user-13", "user-14", "user-15"), "cc-140", (("OMP_NUM_THREADS", "8"),))
DATA = Team("data-platform", ("user-16", "user-17"), "cc-310", (("LAKE_URL", "s3://lake/curated"),))

_VOLCANO, _KUBEDL_TF = "Job.batch.volcano.sh", "TFJob.training.kubedl.io"
_OWN, _PLAIN = Admission.OWN_QUEUE, Admission.SCHEDULER


def _one(units: int = 0, name: str = "main") -> tuple[Role, ...]:
    return (Role(name, 1, units),)


def _torch(workers: int, units: int) -> tuple[Role, ...]:
    return Role("Master", 1, units), Role("Worker", workers, units)


# fmt: off
BACKLOG = JobProfile(
    LLM, "llm-pretrain", "ablation-{}", "rope-base data-mix warmup muon vocab-128k", "JobSet", US_H100,
    (Role("workers", 2, 8),), "llm/megatron:25.09", "torchrun pretrain.py --config=ablations/{}.yaml",
    0, 36 * HOUR, priority="low", retries=1,
)
"""Low-priority work that fills whatever capacity is free."""
FORGOTTEN = JobProfile(
    RESEARCH, "research", "export-{}", "onnx embeddings metrics", "Job.batch", CPU_POOLS[US_DEV],
    _one(), "research/tools:0.9.3", "python -m tools.export --what={}", 0, 30 * HOUR, _PLAIN,
)
"""Jobs that cannot start, and that nobody looks at for a day."""
VANISHING = JobProfile(
    RECSYS, "recsys", "two-tower-{}", "retrain", "PyTorchJob", AP_V100,
    _one(1, "Master"), "recsys/torchrec:1.2.0", "python train_two_tower.py --mode={}", 0, 3 * HOUR, _PLAIN,
)
"""The job that is deleted while its cluster's collector is down."""
UPGRADED = JobProfile(
    RESEARCH, "research", "probe-{}", "attention sae scaling grokking", "Job.batch", US_MIG,
    _one(1), BAD_IMAGE, "python probe.py --study={}", 7.5, 25, _PLAIN,
)
"""Runs that have moved to the bad image."""
PROFILES = (
    JobProfile(
        LLM, "llm-pretrain", "pretrain-{}", "7b 13b moe-8x3b", "PyTorchJob", US_H100,
        _torch(3, 8), "llm/megatron:25.09", "torchrun pretrain.py --config=configs/{}.yaml --bf16",
        0.4, 30 * HOUR, priority="high", retries=2,
    ),
    JobProfile(
        LLM, "llm-finetune", "sft-{}", "chat code math tool-use", "TrainJob", US_H100,
        (Role("node", 2, 4),), "llm/finetune:2.4.1", "torchrun sft.py --dataset={} --epochs=2",
        1.2, 70 * MINUTE, priority="high",
    ),
    JobProfile(
        LLM, "llm-finetune", "eval-{}", "mmlu gsm8k humaneval ifeval", "Job.batch", US_H100,
        _one(2), "llm/eval:0.4.9", "python -m harness --tasks={} --checkpoint=/ckpt/latest", 5, 5 * MINUTE,
    ),
    JobProfile(
        LLM, "llm-finetune", "distill-{}", "1b 3b", "JobSet", EU_A100,
        (Role("workers", 2, 4),), "llm/finetune:2.4.1", "torchrun distill.py --student={}",
        0.5, 2 * HOUR, priority="high", dispatched_from=US_TRAIN,
    ),
    JobProfile(
        VISION, "vision", "{}-train", "vit-l16 dino-v2 detr-r101 sam-ft", "MPIJob", EU_A100,
        (Role("Launcher"), Role("Worker", 2, 4, serves=True)), "vision/horovod:0.28.1",
        "mpirun python train.py --model={} --amp", 3, 36 * HOUR,
    ),
    JobProfile(
        VISION, "vision", "debug-{}", "augment loader loss", "PyTorchJob", EU_A100,
        _torch(1, 1), "vision/torch:2.8-cu128", "torchrun train.py --debug={} --max-steps=500", 2.5, 4 * MINUTE,
    ),
    JobProfile(
        SPEECH, "speech", "asr-{}", "conformer whisper-ft streaming", "PyTorchJob", EU_SPOT,
        _one(8, "Master"), "speech/nemo:25.07", "torchrun train_asr.py --arch={}",
        2, 28 * HOUR, priority="low", retries=2,
    ),
    JobProfile(
        SPEECH, "speech", "tts-{}", "vocoder prosody", "Job.batch", EU_SPOT,
        _one(4), "speech/nemo:25.07", "python train_tts.py --stage={}", 1.2, 2 * HOUR, priority="high",
    ),
    JobProfile(
        RECSYS, "recsys", "ranker-{}", "feed ads search", _VOLCANO, AP_A100,
        (Role("worker", 2, 4),), "recsys/torchrec:1.2.0", "torchrun train_ranker.py --surface={}",
        3, 34 * HOUR, _OWN, pausable=True,
    ),
    JobProfile(
        RECSYS, "recsys", "backtest-{}", "feed ads search", _VOLCANO, AP_A100,
        _one(4, "worker"), "recsys/torchrec:1.2.0", "python backtest.py --surface={} --days=7", 2.5, 8 * MINUTE, _OWN,
    ),
    JobProfile(
        RECSYS, "recsys", "ctr-{}", "deepfm din wide-deep", _KUBEDL_TF, AP_V100,
        (Role("PS", serves=True), Role("Worker", 2, 2)), "recsys/tensorflow:2.15-gpu", "python ctr.py --model={}",
        1.2, 30 * HOUR, _OWN,
    ),
    JobProfile(
        RESEARCH, "research", "probe-{}", "attention sae scaling grokking", "Job.batch", US_MIG,
        _one(1), "research/jax:0.7.1", "python probe.py --study={}", 5, 3 * MINUTE, _PLAIN,
    ),
    JobProfile(
        RESEARCH, "research", "ppo-{}", "humanoid maze gripper", "RayJob", US_MIG,
        (Role("head", serves=True), Role("workers", 2, 7, serves=True)), "research/ray:2.49-gpu",
        "python ppo.py --env={}", 0.9, 40 * HOUR, _PLAIN,
    ),
    JobProfile(
        VISION, "vision", "embed-{}", "catalog frames", "Job.batch", US_L4,
        _one(1), "vision/torch:2.8-cu128", "python embed.py --source={}", 2, 30 * HOUR, _PLAIN, "low",
    ),
    JobProfile(
        SPEECH, "speech", "wer-{}", "calls meetings", "Job.batch", US_L4,
        _one(1), "speech/nemo:25.07", "python score.py --testset={}", 2.5, 5 * MINUTE, _PLAIN, "high",
    ),
    JobProfile(
        DATA, "data-pipelines", "{}-corpus", "dedup tokenize filter", "SparkApplication", CPU_POOLS[US_DEV],
        (Role("driver"), Role("executor", 2)), "data/spark:4.0.0", "local:///opt/jobs/{}.py --date=yesterday",
        1, 12 * MINUTE, _PLAIN,
    ),
    JobProfile(
        DATA, "data-pipelines", "refresh-features", "daily", "Job.batch", CPU_POOLS[EU_TRAIN],
        _one(), "data/etl:3.12.0", "python refresh.py --window={}", 2, 5 * MINUTE, _PLAIN, cron=True,
    ),
)
# fmt: on
