"""The machine's NVIDIA GPUs, read through NVML."""

import os
import shutil
from dataclasses import dataclass

import pynvml


@dataclass(frozen=True)
class Gpu:
    index: int  # among the GPUs that CUDA_VISIBLE_DEVICES leaves visible
    number: int  # among all, in PCI order, as nvidia-smi counts
    name: str
    arch: str  # such as "sm_120"
    total_bytes: int
    free_bytes: int
    load: float  # 0 to 1
    driver: str
    cuda: tuple[int, int]  # the newest CUDA that the driver supports


# Stands in where there is no card, to show or check what would run on one.
REFERENCE = Gpu(0, 0, "RTX PRO 6000 Blackwell", "sm_120", 96 << 30, 96 << 30, 0, "580", (13, 0))


def detect() -> list[Gpu]:
    """Empty without a driver or a card."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    try:
        handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            handles = [
                handle
                for name in filter(None, visible.replace(" ", "").split(","))
                for number, handle in enumerate(handles)
                if name == str(number) or pynvml.nvmlDeviceGetUUID(handle).startswith(name)
            ]
        return [_describe(index, handle) for index, handle in enumerate(handles)]
    except pynvml.NVMLError:
        return []
    finally:
        pynvml.nvmlShutdown()


def _describe(index: int, handle: object) -> Gpu:
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    cuda = pynvml.nvmlSystemGetCudaDriverVersion()
    try:
        load = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
    except pynvml.NVMLError_NotSupported:  # under MIG
        load = 0.0
    return Gpu(
        index=index,
        number=pynvml.nvmlDeviceGetIndex(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        arch=f"sm_{major}{minor}",
        total_bytes=memory.total,
        free_bytes=memory.free,
        load=load,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        cuda=(cuda // 1000, cuda % 1000 // 10),
    )


def covers(arch_list: list[str], arch: str) -> bool:
    """Whether a torch build has kernels for a card: machine code runs on later minor versions of
    its architecture, and PTX ("compute_") on anything newer."""
    card = int(arch.removeprefix("sm_"))
    for entry in arch_list:
        kind, _, number = entry.partition("_")
        built = int(number.rstrip("af"))
        exact_only = number.endswith("a")
        if built == card or (
            built < card and not exact_only and (kind == "compute" or built // 10 == card // 10)
        ):
            return True
    return False


def has_toolkit() -> bool:
    """Whether CUDA's compiler is where the libraries that compile kernels look for it."""
    home = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    return bool(shutil.which("nvcc") or shutil.which(f"{home}/bin/nvcc"))
