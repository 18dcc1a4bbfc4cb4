"""Config entries for stand-ins that speak, and ways to read what they said."""

import io
import sys

import av
import numpy as np

from tests.support.running import SUPPORT

BYTES_PER_CHARACTER = 480


def voice_model(lab, gate=None, rate=24000, **settings):
    """A speech server in `urls`. With a `gate`, each reply waits there after its first 10 ms."""
    env = {"STANDIN_VOICE_RATE": str(rate)} | ({"STANDIN_VOICE_GATE": gate.number} if gate else {})
    server = lab.python_server(SUPPORT / "standin_voice.py", env=env)
    return {"model": "tts-1", "urls": server.url, "voices": ["alloy"]} | settings


def voice_worker(lab, env=None, **settings):
    """A voice that the gateway runs, in an environment whose `python` is the stand-in."""
    script = f'shift 3\nexec "{sys.executable}" -P "{SUPPORT}/standin_voice.py" "$@"'
    engine = lab.environment("piper", {"piper_tts": "1.8.0", "aiohttp": "1.8.0"}, "python", script)
    folder, name = lab.folder / "voices", "en_US-test-low"
    folder.mkdir(exist_ok=True)
    for suffix in (".onnx", ".onnx.json"):
        (folder / f"{name}{suffix}").touch()
    return {"model": str(folder), "engine": engine, "voices": [name], "env": lab.standin_env(env)} | settings


def echo_model(lab, *, speaks=False):
    """A model in `urls` that answers with the last message. With `speaks`, it is vllm-omni."""
    server = lab.python_server(SUPPORT / "standin_omni.py", *([] if speaks else ["--plain"]))
    return {"model": "remote", "urls": server.url}


def spoken(lab):
    return [event["body"]["input"] for event in lab.events("speech")]


def decode(file):
    """The codec's name, and the samples at 24 kHz."""
    with av.open(io.BytesIO(file)) as container:
        resampler = av.AudioResampler("flt", "mono", 24000)
        frames = [each for frame in (*container.decode(audio=0), None) for each in resampler.resample(frame)]
        return container.streams.audio[0].codec_context.codec.canonical_name, np.concatenate(
            [frame.to_ndarray()[0] for frame in frames]
        )
