"""A checkpoint's files, from a folder or the Hugging Face hub.

The hub's client is slow to import and its downloads cannot be cancelled, so it runs as a child
process: `python -m worker.checkpoint MODEL REVISION {config|weights} RESULT_FILE`.
"""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worker import process
from worker.errors import WorkerError

_CONFIGS = (
    "config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
)
_OTHER_FORMATS = ["onnx/*", "openvino/*", "original/*", "*.onnx", "*.gguf", "*.h5", "*.msgpack", "*.ot"]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    weight_bytes: int

    def read(self, name: str) -> dict[str, Any]:
        """One of its JSON files; empty if there is none."""
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise WorkerError(
                f"{path} is not a JSON object ({error})", "Fetch it again.", permanent=True
            ) from None


async def fetch(model: str, revision: str | None = None, *, weights: bool) -> Checkpoint:
    """Without `weights`, only the files that describe the model."""
    folder = Path(model)
    if folder.is_dir():
        if not (folder / "config.json").exists():
            raise WorkerError(
                f"{folder} has no config.json", "Name the checkpoint's own folder.", permanent=True
            )
        return Checkpoint(folder, _weight_bytes(_sizes(folder)))
    if folder.is_absolute():
        raise WorkerError(f"The folder {folder} does not exist", "Correct the model's path.", permanent=True)
    with tempfile.NamedTemporaryFile() as result:
        what = "weights" if weights else "config"
        argv = [sys.executable, "-P", "-m", __name__, model, revision or "main", what, result.name]
        await process.run(argv, capture=not weights)
        answer = json.loads(result.read() or b'{"error": "the download was killed", "permanent": false}')
    if "error" in answer:
        raise WorkerError(
            f"Could not fetch {model} from the Hugging Face hub: {answer['error']}",
            "Check the name, the network and HF_TOKEN, or give the path of a folder.",
            permanent=answer["permanent"],
        )
    return Checkpoint(Path(answer["folder"]), answer["weight_bytes"])


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in folder.iterdir() if file.is_file()}


def _weight_bytes(sizes: dict[str, int]) -> int:
    by_format = (
        sum(n for name, n in sizes.items() if name.endswith(end)) for end in (".safetensors", ".bin")
    )
    return next(filter(None, by_format), 0)


def _download(model: str, revision: str, weights: bool) -> dict[str, Any]:
    import huggingface_hub as hub

    try:
        info = hub.model_info(model, revision=revision, files_metadata=True)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    except Exception:
        sizes = {}  # offline, perhaps: the download below uses the local copy, or names the cause
    safetensors = not sizes or any(name.endswith(".safetensors") for name in sizes)
    try:
        folder = hub.snapshot_download(
            model,
            revision=revision,
            allow_patterns=None if weights else list(_CONFIGS),
            ignore_patterns=_OTHER_FORMATS + (["*.bin", "*.pth"] if safetensors else []),
        )
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = str(error).strip().splitlines()[0][:200]
        return {"error": reason, "permanent": status in (401, 403, 404) or isinstance(error, ValueError)}
    return {"folder": folder, "weight_bytes": _weight_bytes(sizes) or _weight_bytes(_sizes(Path(folder)))}


if __name__ == "__main__":
    Path(sys.argv[4]).write_text(json.dumps(_download(sys.argv[1], sys.argv[2], sys.argv[3] == "weights")))
