"""A worker's states, and every transition between them."""

from enum import StrEnum


class State(StrEnum):
    STOPPED = "stopped"  # no process; waits to be wanted
    STARTING = "starting"
    READY = "ready"
    YIELDING = "yielding"  # drains, then gives up its GPU
    ASLEEP = "asleep"  # weights in host memory; waits to be wanted
    WAKING = "waking"
    RECYCLING = "recycling"  # drains, then starts afresh
    BACKOFF = "backoff"  # waits before the next start
    FAILED = "failed"  # until the config is reloaded


class Event(StrEnum):
    WANTED = "wanted"
    UP = "up"
    FAULT = "fault"
    HOPELESS = "hopeless"
    UNWANTED = "unwanted"
    BLOATED = "bloated"
    SLEPT = "slept"
    EXITED = "exited"


TRANSITIONS: dict[State, dict[Event, State]] = {
    State.STOPPED: {Event.WANTED: State.STARTING},
    State.STARTING: {Event.UP: State.READY, Event.FAULT: State.BACKOFF},
    State.READY: {Event.UNWANTED: State.YIELDING, Event.BLOATED: State.RECYCLING, Event.FAULT: State.BACKOFF},
    State.YIELDING: {Event.SLEPT: State.ASLEEP, Event.EXITED: State.STOPPED, Event.FAULT: State.STOPPED},
    State.ASLEEP: {Event.WANTED: State.WAKING, Event.FAULT: State.STOPPED},
    State.WAKING: {Event.UP: State.READY, Event.FAULT: State.BACKOFF},
    State.RECYCLING: {Event.EXITED: State.STARTING, Event.FAULT: State.BACKOFF},
    State.BACKOFF: {Event.WANTED: State.STARTING, Event.HOPELESS: State.FAILED},
    State.FAILED: {Event.WANTED: State.STARTING},
}
