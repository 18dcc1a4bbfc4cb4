"""Recognises the names that clients give to sound without a header. Pure.

Such bytes do not say what they are, so this is the one case in which a request's label is believed.
"""

import re

from msgspec.structs import replace

from gateway.errors import invalid
from gateway.media.messages import RawSound

_MIN_SAMPLE_RATE, _MAX_SAMPLE_RATE = 1000, 384_000
_MAX_CHANNELS = 16
_PCM_RATE = 24000
_MAX_LABEL_CHARACTERS = 400

# The default rates are OpenAI's for PCM, and the telephone's for the others.
_NAMES = {
    RawSound("s16le", _PCM_RATE): ("pcm", "pcm16", "pcm_s16le", "s16le", "linear16"),
    # RFC 2586 defines audio/L16 as big-endian, but Gemini gives that name to little-endian sound.
    RawSound("s16", _PCM_RATE): ("l16",),
    RawSound("s16be", _PCM_RATE): ("pcm_s16be", "s16be"),
    RawSound("f32le", _PCM_RATE): ("pcm_f32le", "f32le"),
    RawSound("mulaw", 8000): ("g711_ulaw", "ulaw", "mulaw", "pcm_mulaw", "pcmu", "basic", "ul"),
    RawSound("alaw", 8000): ("g711_alaw", "alaw", "pcm_alaw", "pcma", "alaw_basic", "al"),
    RawSound("g722", 16000): ("g722",),
}
_FORMATS = {name: sound for sound, names in _NAMES.items() for name in names}


def from_labels(
    *labels: str | None, sample_rate: int | None = None, channels: int | None = None
) -> RawSound | None:
    """The format in the first label that names raw sound, or None if none does.

    A label is a `format` such as "pcm16" or "pcm_16000", a MIME type such as "audio/pcm;rate=16000",
    or a file name such as "call.ulaw". `sample_rate` and `channels` override what the label says.
    """
    sound = next(filter(None, (_from_label(label) for label in labels if label)), None)
    if sound is None:
        return None
    if sample_rate:
        sound = replace(sound, sample_rate=sample_rate, is_rate_guessed=False)
    sound = replace(sound, channels=channels or sound.channels)
    if not _MIN_SAMPLE_RATE <= sound.sample_rate <= _MAX_SAMPLE_RATE:
        raise invalid(f"The sample rate must be between {_MIN_SAMPLE_RATE} and {_MAX_SAMPLE_RATE}.")
    if not 1 <= sound.channels <= _MAX_CHANNELS:
        raise invalid(f"Raw sound must have between 1 and {_MAX_CHANNELS} channels.")
    return sound


def _from_label(label: str) -> RawSound | None:
    name, _, parameters = label[-_MAX_LABEL_CHARACTERS:].lower().partition(";")
    is_file_name = "." in name
    name = re.split(r"[/.]", name.strip())[-1].removeprefix("x-").replace("-", "_")
    numbers = dict(re.findall(r"(rate|channels)\s*=\s*\"?([0-9]{1,9})", parameters))
    if with_rate := re.fullmatch(r"(\w+)_([0-9]{4,6})", name):
        name, numbers["rate"] = with_rate.groups()
    if name not in _FORMATS:
        return None
    default = _FORMATS[name]
    # A format's name has a rate by convention, but files that end in .pcm are made at any rate.
    is_guessed = "rate" not in numbers and default.sample_rate == _PCM_RATE and is_file_name
    rate, channels = int(numbers.get("rate", default.sample_rate)), int(numbers.get("channels", 1))
    return RawSound(default.encoding, rate, channels, is_guessed)
