"""Runs the decoder's steps in this process, and reads back what the engine would get."""

import io
import tempfile
from pathlib import Path

from PIL import Image

from gateway.families.profiles import FAMILIES
from gateway.media import messages
from gateway.media.decoder.prepare import prepare
from gateway.media.decoder.probe import probe
from gateway.media.parts import Options
from gateway.media.plan import PartRequest, Room, plan
from tests.support import media

LIMITS = messages.Limits(36000, 210_000_000, 8192 * 4352)
NO_HINTS = messages.Hints()


def probed(data, **job):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        return probe(messages.ProbeJob([file.name], False, LIMITS, **job))


class Decoded:
    def __init__(
        self, data, family="qwen3-omni", limits=LIMITS, hints=NO_HINTS, sound_only=False, gpu=None, **options
    ):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "input").write_bytes(data)
            paths = [str(folder / "input")]
            self.probe = probe(messages.ProbeJob(paths, False, limits, hints))
            wanted = PartRequest("part", self.probe, Options(**options))
            (self.plan,) = plan([wanted], FAMILIES[family], Room(12288, 16384, "freely"))
            self.recipe = self.plan.recipe
            if sound_only:  # as for a transcription
                self.recipe = messages.Recipe(
                    "sound", sound=self.recipe.sound, sound_end_s=self.probe.sound_s
                )
            self.manifest = prepare(messages.PrepareJob(paths, self.probe, self.recipe, name, 2, gpu))
            self.files = {path.name: path.read_bytes() for path in folder.iterdir()}

    @property
    def frames(self):
        return media.frames_of(self.files[self.recipe.clip_file])

    @property
    def image(self):
        return Image.open(io.BytesIO(self.files[messages.IMAGE_FILE]))

    @property
    def samples(self):
        return media.samples_of(
            self.files[self.recipe.clip_file if self.recipe.interleaved else messages.sound_file(0)]
        )

    @property
    def told_times(self):
        return [
            self.recipe.start_s + number / self.recipe.sampling.fps
            for number in range(self.recipe.sampling.count)
        ]

    def worst_time_error_s(self):
        """By the time that is painted in each frame."""
        return max(
            abs(media.time_of(frame) - told) for frame, told in zip(self.frames, self.told_times, strict=True)
        )
