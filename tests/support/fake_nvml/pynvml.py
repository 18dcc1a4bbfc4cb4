"""Takes NVML's place on PYTHONPATH. The file FAKE_GPUS lists each card's [total, free] in GiB."""

import json
import os
from pathlib import Path
from types import SimpleNamespace


class NVMLError(Exception):
    pass


NVMLError_NotSupported = NVMLError


def _cards():
    return json.loads(Path(os.environ["FAKE_GPUS"]).read_text())


_ANSWERS = {
    "nvmlInit": lambda: None,
    "nvmlShutdown": lambda: None,
    "nvmlDeviceGetCount": lambda: len(_cards()),
    "nvmlDeviceGetHandleByIndex": lambda index: index,
    "nvmlDeviceGetIndex": lambda card: card,
    "nvmlDeviceGetUUID": lambda card: f"GPU-{card}",
    "nvmlDeviceGetName": lambda card: "Fake Blackwell",
    "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(
        total=_cards()[card][0] << 30, free=_cards()[card][1] << 30
    ),
    "nvmlDeviceGetCudaComputeCapability": lambda card: (12, 0),
    "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=50),
    "nvmlSystemGetCudaDriverVersion": lambda: 13000,
    "nvmlSystemGetDriverVersion": lambda: "580.1",
}
globals().update(_ANSWERS)
