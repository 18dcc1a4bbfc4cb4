"""Reads a config file or a preset. An error names the line, the key and what is expected."""

import difflib
import ipaddress
import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, SecretStr, ValidationError

from gateway.config import schema
from gateway.config.command_line import CommandLine
from gateway.config.schema import Config, Key, Model

PRESETS = Path(__file__).parent.parent / "presets"
DEFAULT_PRESET = "qwen3-omni"
_DEFAULT_VOICE_PRESET = "piper"
_VOICE = "tts-1"  # what each preset calls its voice

Where = tuple[str | int, ...]


class ConfigError(Exception):
    pass


class _Document:
    """YAML that remembers each key's line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[Where, int] = {}
        try:
            text = path.read_bytes()
            loader = yaml.SafeLoader(text)
            root = loader.get_single_node()
            if root is None:
                raise ConfigError(f"{path} is empty")
            self._index(root, ())
            self.data: Any = loader.construct_document(root)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            # Not str(error): that quotes the line, which may hold a key.
            line = (error.problem_mark.line if error.problem_mark else 0) + 1
            hint = "; indent with spaces, not tabs" if "\\t" in str(error.problem) else ""
            if "\xa0".encode() in text:
                hint += "; the file has no-break spaces, as pasted from a web page"
            raise ConfigError(f"{path}, line {line}: {error.problem}{hint}") from None
        except yaml.YAMLError as error:
            raise ConfigError(f"{path} is not UTF-8 text: {str(error).splitlines()[0]}") from None
        except (RecursionError, ValueError) as error:
            raise ConfigError(f"{path} is not usable YAML: {error}") from None

    def _index(self, node: yaml.Node, where: Where) -> None:
        if len(self._lines) > 100_000:
            raise ValueError("it has more than 100,000 values")
        if isinstance(node, yaml.ScalarNode):
            self._settle(node, where)
        elif isinstance(node, yaml.SequenceNode):
            for number, child in enumerate(node.value):
                self._lines[(*where, number)] = child.start_mark.line + 1
                self._index(child, (*where, number))
        else:
            for key, child in node.value:
                here = (*where, str(key.value))
                again = here in self._lines and key.value != "<<"
                self._lines[here] = key.start_mark.line + 1
                if again:
                    raise self.error(here, "this key appears twice")
                if key.value != "<<":
                    key.tag = "tag:yaml.org,2002:str"
                self._index(child, here)

    def _settle(self, node: yaml.ScalarNode, where: Where) -> None:
        """Expand ${VARIABLE}, and leave the typing to the schema: YAML reads 0123 as 83."""

        def expand(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise self.error(where, f"the environment variable {match[1]} is not set")
            return os.environ[match[1]]

        node.value = re.sub(r"\$\{(\w+)\}", expand, node.value)
        is_switch = "env" in where[-2:-1] and node.tag.endswith(":bool")
        if "defaults" not in where and not node.tag.endswith(":null") and not is_switch:
            node.tag = "tag:yaml.org,2002:str"

    def error(self, where: Where, message: str) -> ConfigError:
        line = next((self._lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in self._lines), 1)
        return ConfigError(f"{self.path}, line {line}: {'.'.join(map(str, where)) or 'the file'}: {message}")


def preset_path(name: str) -> Path:
    if name not in _preset_names():
        raise ConfigError(f"There is no preset {name!r}. Choose from {', '.join(_preset_names())}.")
    return PRESETS / f"{name}.yaml"


@cache
def _preset_models(name: str) -> dict[str, dict[str, Any]]:
    """The first is the preset's own model, and the others are its ears and its voice."""
    return dict(_Document(preset_path(name)).data["models"])


@cache
def _preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def _own_model(preset: object) -> dict[str, Any]:
    """Empty if there is no such preset."""
    return next(iter(_preset_models(preset).values())) if preset in _preset_names() else {}


def _expand_lone_presets(data: Any) -> None:
    """An entry that names a preset and no checkpoint stands for all that the preset serves."""
    models = data.get("models") if isinstance(data, dict) else None
    if not isinstance(models, dict):
        return
    entries = {name: entry for name, entry in models.items() if isinstance(entry, dict)}
    has_voice = any("voices" in (_own_model(entry.get("preset")) | entry) for entry in entries.values())
    for name, entry in entries.items():
        own = _own_model(entry.get("preset"))
        if "voices" in own:  # any folder of voices is run alike
            models[name] = own | {key: value for key, value in entry.items() if value is not None}
        elif own and not entry.get("model"):
            models[name] = entry | {"model": own["model"]}
            if "ears" in own and not entry.get("ears") and not entry.get("urls"):
                models[name] = {key: own[key] for key in ("ears", "gpu_memory") if key in own} | models[name]
                models.setdefault(own["ears"], _preset_models(entry["preset"])[own["ears"]])
            if not has_voice and not entry.get("urls"):
                models.setdefault(_VOICE, _own_model(_DEFAULT_VOICE_PRESET))


def _with_preset(model: Model) -> Model:
    """A model that names a preset, or is the checkpoint of one, starts from that preset's options."""
    if model.urls:
        return model
    for name in _preset_names():
        base = Model.model_validate(_own_model(name))
        same_checkpoint = base.model.lower() == model.model.lower()
        if name == model.preset or (same_checkpoint and model.preset is None and name != "cpu"):
            # Another checkpoint has another size, which is read from its files.
            fields = (
                ("engine", "max_frames", "min_gpu_bytes") if same_checkpoint else ("engine", "max_frames")
            )
            inherited = {
                field: getattr(base, field) for field in fields if field not in model.model_fields_set
            }
            already_has_args = model.args[: len(base.args)] == base.args
            args = model.args if already_has_args else base.args + model.args
            return model.model_copy(update=inherited | {"args": args, "env": base.env | model.env})
    return model


def _explain(error: Any) -> tuple[Where, str]:
    where = tuple(error["loc"])
    if error["type"] == "missing" and where[-1] == "model" and "preset" in error["input"]:
        return (*where[:-1], "preset"), f"expected one of {', '.join(_preset_names())}"
    if error["type"] == "extra_forbidden":
        sections = (
            kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, BaseModel)
        )
        known = {field for section in sections for field in section.model_fields}
        if where[-1] in known:
            return where, "this key does not belong here; check its indentation"
        near = difflib.get_close_matches(str(where[-1]).lower(), known, 1)
        return where, "unknown key" + (f"; did you mean `{near[0]}`?" if near else "")
    if error["type"] in ("model_type", "dict_type"):
        return where, "expected `key: value` lines here"
    return where, error["msg"].removeprefix("Value error, ")


def _broken_references(config: Config) -> Iterator[tuple[Where, str]]:
    names: set[str] = set()
    voices: set[str] = set()
    for name, model in config.models.items():
        for each in (name, *(alias.name for alias in model.aliases)):
            if each in names:
                yield ("models", name, "aliases"), f"the name {each!r} is used twice"
            names.add(each)
            if model.voices:
                voices.add(each)
    for name, model in config.models.items():
        own_names = {name, *(alias.name for alias in model.aliases)}
        if model.ears and model.ears not in names - own_names:
            yield ("models", name, "ears"), f"{model.ears!r} is not another of the models, or an alias of one"
        if model.ears in voices:
            yield ("models", name, "ears"), f"{model.ears!r} is a voice, which cannot transcribe"
        if model.preset and model.preset not in _preset_names():
            yield ("models", name, "preset"), f"there is no preset {model.preset!r}"
        for number, alias in enumerate(model.aliases):
            where = ("models", name, "aliases", number, "fallbacks")
            for fallback in set(alias.fallbacks) - set(config.models):
                yield where, f"{fallback!r} is not one of the models"
            if any((fallback in voices) != (name in voices) for fallback in alias.fallbacks):
                yield where, "a voice and a model that is not a voice cannot stand in for each other"
    for number, key in enumerate(config.keys):
        for unknown in set(key.models or ()) - names:
            yield ("keys", number, "models"), f"{unknown!r} is not one of the models or aliases"
        if key.key in [other.key for other in config.keys[:number]]:
            yield ("keys", number), "this key is listed twice"


def _outside_keys(config: Config) -> tuple[Key, ...]:
    """From AVGATE_API_KEYS, separated by commas, and from `keys_file`, one a line."""
    secrets = os.environ.get("AVGATE_API_KEYS", "").split(",")
    try:
        if config.keys_file:
            secrets += re.sub(r"(?<!\S)#.*", "", config.keys_file.read_text("utf-8-sig")).splitlines()
        keys = tuple(Key(key=SecretStr(secret)) for secret in map(str.strip, secrets) if secret)
    except OSError as error:
        raise ConfigError(f"Cannot read keys_file {config.keys_file}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(
            "A key in keys_file or AVGATE_API_KEYS is not printable ASCII without spaces."
        ) from None
    if config.keys_file and not keys and not config.keys:
        raise ConfigError(f"keys_file {config.keys_file} holds no key.")
    return keys


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def load(
    path: Path | None = None,
    *,
    preset: str | None = None,
    model: str | None = None,
    listen: str | None = None,
    options: Sequence[str] = (),
) -> Config:
    """`model` alone is served under its own name; with `preset` it replaces that preset's checkpoint.

    `options` are the rest of the command line, as `vllm serve` would take them.
    """
    try:
        given = CommandLine.parse(options)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    model = model or given.model
    if path and (preset or model or given.describes_a_model):
        raise ConfigError(
            "With --config, a model's options belong in that file. Use `preset:` and `args:` on the model."
        )
    document = _Document(path or preset_path(preset or DEFAULT_PRESET))
    data = document.data
    if model and preset:
        first = next(iter(data["models"].values()))
        first["model"] = model
        first.pop("min_gpu_bytes", None)
    elif model:
        data = {"models": {model: {"model": model}, _VOICE: {"preset": _DEFAULT_VOICE_PRESET}}}
    if not path:
        data["models"] = given.applied_to_models(data["models"])
    _expand_lone_presets(data)
    try:
        config = Config.model_validate(data, context={"folder": path and path.absolute().parent})
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where, message = _explain(problems[0])
        raise (document.error(where, message) if path else ConfigError(message)) from None
    for problem in _broken_references(config):
        raise document.error(*problem)
    try:
        config = given.applied_to_gateway(config, listen)
    except ValueError as error:
        raise ConfigError(str(error)) from None

    models = {name: _with_preset(each) for name, each in config.models.items()}
    config = config.model_copy(update={"models": models, "keys": config.keys + _outside_keys(config)})
    has_keys = config.keys or os.path.exists(config.stored_keys_path)  # noqa: PTH110  (pathlib's may raise)
    if not (has_keys or config.allow_anonymous or is_loopback(config.address[0])):
        raise ConfigError(
            f"Listening on {config.listen} would let anyone who reaches it use the models. "
            "Set `keys`, AVGATE_API_KEYS or --api-key, "
            "or waive keys with `allow_anonymous: true` or --allow-anonymous."
        )
    return config
