"""avgate's own log, in the format of its request lines."""

import json
import logging

from gateway.telemetry.record import utc_timestamp


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        now = utc_timestamp(int(record.created))
        message = super().format(record)
        if self._as_json:
            return json.dumps({"time": now, "level": record.levelname.lower(), "message": message})
        return f"{now} {record.levelname + ' ' if record.levelno > logging.INFO else ''}{message}"


def configure(log_format: str = "text") -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("avgate").setLevel(logging.INFO)
