"""Where a gateway keeps its data, which the administrator's commands must find too."""

import os
import re
from pathlib import Path

import yaml

from gateway.config.load import ConfigError, load
from gateway.config.schema import default_data_dir


def log_stem(worker: str) -> str:
    """The name of a worker's file in `logs`, without its suffix."""
    return re.sub(r"[^A-Za-z0-9._-]", "_", worker)


def find_data_dir(config: Path | None) -> Path:
    """The rest of the file is not checked: it may be half edited, or name variables that are not set here."""
    if not config:
        return default_data_dir()
    try:
        stated = yaml.safe_load(config.read_bytes()).get("data_dir")
    except (OSError, yaml.YAMLError, AttributeError):
        load(config)  # its error names the line and the cause
        raise ConfigError(f"Cannot read {config}.") from None
    if stated is None:
        return default_data_dir()
    return config.absolute().parent / Path(os.path.expandvars(str(stated).strip())).expanduser()
