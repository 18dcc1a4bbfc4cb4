"""The options of `vllm serve`, typed after `avgate serve`. The gateway takes its own from them."""

import difflib
import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from gateway.config.schema import Config
from worker.vllm import flags

_OF_THE_GATEWAY = (
    "--host",
    "--port",
    "--api-key",
    "--allowed-origins",
    "--allowed-local-media-path",
)
_OF_THE_MODEL = ("--model", "--served-model-name", "--engine")
_WITH_A_VALUE = (*_OF_THE_GATEWAY, *_OF_THE_MODEL)
_OURS = (*_WITH_A_VALUE, "--allow-anonymous")
_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")


@dataclass(frozen=True)
class CommandLine:
    ours: flags.Flags
    engine_options: flags.Flags

    @classmethod
    def parse(cls, words: Sequence[str]) -> Self:
        given = flags.parse(words)
        for name, values in given.items():
            if name in _WITH_A_VALUE and not values:
                raise ValueError(f"{name} needs a value.")
            # vLLM would report either mistake only after the weights had been downloaded.
            near = difflib.get_close_matches(name, (*_OURS, "--preset", "--listen", "--dry-run"), 1, 0.9)
            if near and name not in _OURS:
                raise ValueError(f"There is no option {name}. Did you mean {near[0]}?")
            if values and _is_misplaced_model(name, values):
                raise ValueError(f"Put the model before its options: avgate serve {values[-1]} ...")
        return cls(
            {name: values for name, values in given.items() if name in _OURS},
            {name: values for name, values in given.items() if name not in _OURS},
        )

    @property
    def model(self) -> str | None:
        return flags.text(self.ours, "--model")

    @property
    def describes_a_model(self) -> bool:
        return bool(self.engine_options) or any(name in self.ours for name in _OF_THE_MODEL)

    def applied_to_models(self, models: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """The options are for the first model. Others share only its engine, unless they name a preset."""
        if engine := flags.text(self.ours, "--engine"):
            models = {
                name: entry if "preset" in entry else entry | {"engine": engine}
                for name, entry in models.items()
            }
        (name, first), *others = models.items()
        name, *aliases = self.ours.get("--served-model-name", (name,))
        args = f"{first.get('args', '')} {shlex.join(flags.words(self.engine_options))}"
        return {name: first | {"args": args, "aliases": aliases}} | dict(others)

    def applied_to_gateway(self, config: Config, listen: str | None) -> Config:
        host, port = config.address
        host = flags.text(self.ours, "--host") or host
        address = f"{f'[{host}]' if ':' in host else host}:{flags.text(self.ours, '--port') or port}"
        origins = flags.text(self.ours, "--allowed-origins") or "[]"  # vLLM takes a JSON list
        settings = {
            "models": config.models,
            "listen": listen or address,
            "keys": self.ours.get("--api-key", ()),
            "cors_origins": json.loads(origins) if origins.startswith("[") else origins,
            "media": {"local_folders": self.ours.get("--allowed-local-media-path", ())},
        }
        try:
            typed = Config.model_validate(settings)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(f"{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None
        folders = config.media.local_folders + typed.media.local_folders
        return config.model_copy(
            update={
                "listen": typed.listen,
                "keys": config.keys + typed.keys,
                "allow_anonymous": config.allow_anonymous or "--allow-anonymous" in self.ours,
                "cors_origins": config.cors_origins + typed.cors_origins,
                "media": config.media.model_copy(update={"local_folders": folders}),
            }
        )


def _is_misplaced_model(name: str, values: tuple[str, ...]) -> bool:
    """In `--max-model-len 8192 org/name` the checkpoint would pass for one more value of the option."""
    if name == "--served-model-name" or (
        len(values) == 1 and not name.startswith(("--enable", "--enforce", "--trust", "--no-", "--disable"))
    ):
        return False
    return bool(_HUB_NAME.fullmatch(values[-1])) or Path(values[-1], "config.json").exists()
