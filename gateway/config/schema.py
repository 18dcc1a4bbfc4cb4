"""Every key of the config file. docs/configuration.md describes them."""

import ipaddress
import os
import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.families.profiles import FAMILIES
from worker.vllm import flags

T = TypeVar("T")

GiB = 1 << 30

_LAUNCH_KEYS = ("args", "engine", "env", "gpu_memory", "gpus", "on_demand", "replicas", "tensor_parallel")
_USE_A_PROXY = "avgate speaks plain HTTP, so put a proxy with TLS in front of it"
# Options of `vllm serve` whose job is the gateway's, and what to do instead.
_GATEWAY_FLAGS = {
    "--host": "set `listen` at the top of the config",
    "--port": "set `listen` at the top of the config",
    "--uds": "set `listen` at the top of the config",
    "--api-key": "set `keys` at the top of the config",
    "--served-model-name": "a model is served under its key in `models`, and under its `aliases`",
    "--allowed-origins": "set `cors_origins` at the top of the config",
    "--allowed-local-media-path": "set `media.local_folders`",
    "--ssl-keyfile": _USE_A_PROXY,
    "--ssl-certfile": _USE_A_PROXY,
}


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("folder") or Path.cwd()
    return Path(os.path.normpath(base / os.path.expanduser(path)))  # noqa: PTH111  (pathlib's raises)


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _words(value: object) -> object:
    """Options as they are typed in a shell: one string, or list items such as "--dtype float32"."""
    if isinstance(value, str):
        value = shlex.split(value.replace("\\\n", " "))
    if not isinstance(value, list | tuple):
        return value
    words: list[str] = []
    for item in value:
        if isinstance(item, dict | list) or item is None:
            raise ValueError("each option must be text; put JSON in single quotes")
        if isinstance(item, str) and (pair := re.fullmatch(r"(--?[\w.-]+)\s+(.+)", item.strip(), re.S)):
            words += [pair[1], *([pair[2]] if pair[2][0] in "{[" else shlex.split(pair[2]))]
        else:
            words.append(str(item).lower() if isinstance(item, bool) else str(item))
    for name in flags.parse(words):
        if name in _GATEWAY_FLAGS:
            raise ValueError(f"{name} has no effect in `args`; {_GATEWAY_FLAGS[name]}")
    return words


def _url(value: str) -> str:
    parts = urlsplit(value if "://" in value else f"http://{value}")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.port == 0:
        raise ValueError("expected a URL such as http://gpu-2:8000; a key goes in `api_key`")
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


def _private_host(entry: str) -> str:
    return str(ipaddress.ip_network(entry, strict=False)) if "/" in entry else entry.lower()


def _language(value: str) -> str:
    if not (code := re.fullmatch(r"([a-z]{2,3})([-_]\w+)?", value.lower())):
        raise ValueError("expected a language's code, such as en or de")
    return code[1]


def _token(secret: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]+", secret.get_secret_value()):
        raise ValueError("a key is printable ASCII without spaces")
    return secret


Location = Annotated[Path, AfterValidator(_beside_config)]
Listed = Annotated[tuple[T, ...], BeforeValidator(_listed)]  # one value may be given without a list
Args = Annotated[tuple[str, ...], BeforeValidator(_words)]
Env = dict[str, Annotated[str, BeforeValidator(lambda v: str(int(v)) if isinstance(v, bool) else v)]]
Secret = Annotated[SecretStr, AfterValidator(_token)]
Size = Annotated[ByteSize, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None}


class KeySettings(Section):
    """All but the secret, which is not kept for a key from `avgate keys add`."""

    name: str | None = None  # owns the files; without it, the key itself does
    models: Listed[str] | None = None
    requests_per_minute: PositiveFloat | None = None
    concurrency: PositiveInt | None = None
    quota_bytes: Size | None = None
    monitor: bool = False  # it may read every key's usage in /metrics


class Key(KeySettings):
    key: Secret

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("models", ()) is None:
            raise ValueError("`models` is empty; write `models: []` for none, or remove it for all")
        return data if isinstance(data, dict | Key) else {"key": data}


class Alias(Section):
    name: str
    defaults: dict[str, Any] = {}
    fallbacks: Listed[str] = ()

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return data if isinstance(data, dict | Alias) else {"name": data}


class Voice(Section):
    name: str = Field(min_length=1)
    aliases: Listed[str] = ()
    languages: Listed[Annotated[str, AfterValidator(_language)]] = ()

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        """Piper's names begin with their language, as en_US-ljspeech-medium does."""
        data = data if isinstance(data, dict | Voice) else {"name": data}
        if isinstance(data, dict) and (locale := re.match(r"\s*([a-z]{2})_[A-Z]{2}-", str(data.get("name")))):
            return data | {"languages": data.get("languages") or locale[1]}
        return data


class Overrides(Section):
    args: Args = ()
    env: Env = {}


class Model(Section):
    model: str = Field(min_length=1)
    preset: str | None = None
    aliases: Listed[Alias] = ()
    family: str | None = None
    ears: str | None = None
    voices: Listed[Voice] = ()  # a model with these only speaks
    windows: bool = True
    max_frames: PositiveInt | None = None
    encoder_tokens: PositiveInt | None = None
    max_concurrent: PositiveInt | None = None
    max_queue: int = Field(1024, ge=0)
    wait_s: PositiveFloat | None = None

    urls: Listed[Annotated[str, AfterValidator(_url)]] = ()
    api_key: Secret | None = None

    engine: str | None = None
    args: Args = ()
    env: Env = {}
    by_gpu: dict[str, Overrides] = {}
    replicas: PositiveInt = 1
    gpus: Listed[Annotated[int, Field(ge=0)]] = ()
    tensor_parallel: PositiveInt | None = None
    gpu_memory: float | None = Field(None, gt=0, le=1)
    min_gpu_bytes: Size | None = None
    on_demand: bool = False
    idle_timeout_s: PositiveFloat = 600
    max_host_memory_bytes: Size | None = None
    start_timeout_s: PositiveFloat = 1800
    stall_timeout_s: PositiveFloat | None = None

    @field_validator("model", "engine")
    @classmethod
    def _folder_or_name(cls, value: str, info: ValidationInfo) -> str:
        folder = _beside_config(Path(value), info)
        return str(folder) if value.startswith((".", "~", "/")) or os.path.isdir(folder) else value  # noqa: PTH112

    @field_validator("family")
    @classmethod
    def _known_family(cls, value: str) -> str:
        if value not in FAMILIES:
            raise ValueError(f"expected one of {', '.join(FAMILIES)}")
        return value

    @model_validator(mode="after")
    def _run_or_routed(self) -> Self:
        stray = [name for name in _LAUNCH_KEYS if name in self.model_fields_set and getattr(self, name)]
        if self.urls and stray:
            raise ValueError(
                f"`{stray[0]}` has no effect with `urls`, because avgate does not start those servers"
            )
        return self


class Media(Section):
    local_folders: Listed[Location] = ()
    private_hosts: Listed[Annotated[str, AfterValidator(_private_host)]] = ()
    max_parts: PositiveInt = 1024
    max_inline_bytes: Size = ByteSize(512 << 20)
    max_url_bytes: Size = ByteSize(2 * GiB)
    url_timeout_s: PositiveFloat = 300
    max_duration_s: PositiveFloat = 36000
    max_image_pixels: PositiveInt = 210_000_000
    max_video_pixels: PositiveInt = 8192 * 4352
    in_flight_bytes: Size = ByteSize(4 * GiB)
    cache_bytes: Size = ByteSize(10 * GiB)
    decoders: PositiveInt | None = None
    gpu_decoders: int | None = Field(None, ge=0)
    decoder_memory_bytes: Size = ByteSize(4 * GiB)
    decode_timeout_s: PositiveFloat = 300


class Files(Section):
    max_file_bytes: Size = ByteSize(16 * GiB)
    quota_bytes: Size = ByteSize(100 * GiB)
    max_files: PositiveInt = 10_000


class Responses(Section):
    lifetime_s: float = Field(30 * 86400, ge=0)
    max_bytes: Size = ByteSize(10 * GiB)


class Live(Section):
    max_sessions: PositiveInt = 100
    idle_timeout_s: PositiveFloat = 300
    max_duration_s: PositiveFloat = 28800


def default_data_dir() -> Path:
    home = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
    return Path(os.environ.get("AVGATE_DATA_DIR") or home / "avgate").expanduser().absolute()


class Config(Section):
    models: dict[str, Model] = Field(min_length=1)
    listen: str = "127.0.0.1:8000"
    data_dir: Location = Field(default_factory=default_data_dir)
    cache_dir: Location | None = None
    keys: Listed[Key] = ()
    keys_file: Location | None = None
    allow_anonymous: bool = False
    allowed_hosts: Listed[str] = ()
    cors_origins: Listed[str] = ()
    public_metrics: bool = False
    log_format: Literal["text", "json"] = "text"
    drain_s: float = Field(30, ge=0)
    swap_turn_s: float = Field(60, ge=0)
    media: Media = Media()
    files: Files = Files()
    responses: Responses = Responses()
    live: Live = Live()

    @field_validator("listen")
    @classmethod
    def _address(cls, value: str) -> str:
        match = re.fullmatch(r"(?:http://)?(?:(\[[\da-fA-F:.]+\]|[\w.-]+):)?(\d{1,5})/?", value)
        if not match or int(match[2]) > 65535:
            raise ValueError("expected HOST:PORT, such as 127.0.0.1:8000")
        return f"{match[1] or '127.0.0.1'}:{match[2]}"

    @property
    def cache_folder(self) -> Path:
        return self.cache_dir or self.data_dir / "cache"

    @property
    def stored_keys_path(self) -> Path:
        return self.data_dir / "files" / "keys" / "keys.json"

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
