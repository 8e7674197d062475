"""Words that every layer shares: the record's statuses, causes and faults, and Kueue's labels."""

from enum import StrEnum

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"


class Status(StrEnum):
    PENDING = "Pending"
    QUEUED = "Queued"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"
    UNKNOWN = "Unknown"


FINAL = frozenset({Status.SUCCEEDED, Status.FAILED, Status.STOPPED, Status.UNKNOWN})


class Cause(StrEnum):
    """Why a pod, an attempt or a job failed or was cut short."""

    ERROR = "Error"
    OOM_KILLED = "OOMKilled"
    IMAGE_PULL = "ImagePull"
    START_ERROR = "StartError"
    UNSCHEDULABLE = "Unschedulable"
    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    NODE_LOST = "NodeLost"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    INVALID = "Invalid"
    CUDA_OUT_OF_MEMORY = "CUDAOutOfMemory"
    NCCL_TIMEOUT = "NCCLTimeout"
    GPU_FAULT = "GPUFault"
    DISK_FULL = "DiskFull"


class Fault(StrEnum):
    """Who can keep a failure from happening again."""

    USER = "user"
    INFRASTRUCTURE = "infrastructure"
    UNKNOWN = "unknown"
