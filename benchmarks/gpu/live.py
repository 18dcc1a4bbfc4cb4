"""One live session with a camera, on the full-size model and the real voice."""

from benchmarks import live
from tests.real import setup
from tests.support.live import url_of

# Random weights never end a sentence, so each answer is cut to the length of a usual first phrase.
PHRASE_TOKENS = 8


def voice():
    """A config entry."""
    return {"preset": "piper", "engine": setup.engine("piper-1.8.0"), "voices": ["en_US-ljspeech-medium"]}


def time_a_session(gateway):
    user = live.time_one_session(url_of(gateway), gateway.key, live.questions(), live.FAST, PHRASE_TOKENS)
    user.show_cached_share()
