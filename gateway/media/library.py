"""The media package's front: load, probe and prepare, each done once for the same content."""

import contextlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import msgspec
from blake3 import blake3
from cachetools import LRUCache

from gateway.config.schema import Media
from gateway.media import cost, division, messages
from gateway.media.cache import Cache
from gateway.media.load import FindUpload, Loader
from gateway.media.messages import Manifest, Probe, Recipe
from gateway.media.parts import Piece
from gateway.media.pool import DecoderPool
from gateway.media.singleflight import SingleFlight
from gateway.media.source import Source
from gateway.telemetry import metrics

# Raise it when the same recipe would now give other bytes: the cache is wiped, and uuids change.
_DECODER_VERSION = "5"


@dataclass(frozen=True)
class Prepared:
    folder: Path
    probe: Probe
    recipe: Recipe
    owner: str

    def _piece(self, modality: messages.Kind, name: str, mime: str) -> Piece:
        return Piece(modality, self.folder / name, mime, f"{self.folder.name}-{name}")

    @cached_property  # a live session sends the same files again and again
    def pictures(self) -> list[Piece]:
        recipe = self.recipe
        if recipe.form == "clip":
            return [self._piece("video", recipe.clip_file, "video/quicktime")]
        if count := recipe.picture_count:
            return [self._piece("image", messages.frame_file(i), "image/jpeg") for i in range(count)]
        mime = self.probe.intact_mime if recipe.form == "original" else f"image/{recipe.form}"
        return [self._piece("image", messages.IMAGE_FILE, mime or "")] if self.probe.kind == "image" else []

    @cached_property
    def sounds(self) -> list[Piece]:
        count = 0 if self.recipe.interleaved else len(self.recipe.sound)
        return [self._piece("audio", messages.sound_file(i), "audio/wav") for i in range(count)]

    def speech(self, number: int) -> Path:
        return self.folder / messages.sound_file(number)

    @cached_property
    def manifest(self) -> Manifest:
        return msgspec.json.decode((self.folder / messages.MANIFEST_FILE).read_bytes(), type=Manifest)


class Library:
    def __init__(self, settings: Media, folder: Path, find_upload: FindUpload, decoders: DecoderPool) -> None:
        self.cache = Cache(folder, settings.cache_bytes, _DECODER_VERSION)
        self.loader = Loader(settings, self.cache, find_upload)
        self.decoders = decoders
        self._probes = LRUCache[str, Probe](8192)
        self._probing = SingleFlight[Probe]()

    def configure(self, settings: Media) -> None:
        if settings != self.loader.settings:
            self._probes.clear()  # they were checked against the old limits
        self.decoders.release_gpu()  # the workers may now need more of it
        self.loader.settings, self.cache.max_bytes = settings, settings.cache_bytes

    @property
    def limits(self) -> messages.Limits:
        settings = self.loader.settings
        return messages.Limits(settings.max_duration_s, settings.max_image_pixels, settings.max_video_pixels)

    async def close(self) -> None:
        await self.decoders.close()
        self.cache.close()

    async def probe(self, source: Source, *, accept_text: bool = False) -> Probe:
        """Without `accept_text`, a text file is refused as something that is not media."""
        key = f"{source.key}-{accept_text}"

        async def work() -> Probe:
            with source.decoding():
                paths = await source.paths()
                job = messages.ProbeJob(paths, source.is_list, self.limits, source.hints, accept_text)
                long = cost.is_long_probe(source.size, len(paths))
                probe = await self.decoders.run(job, Probe, long=long, owner=source.owner)
            self._probes[key] = probe
            return probe

        return self._probes.get(key) or await self._probing.run(key, work)

    async def prepare(
        self, source: Source, probe: Probe, recipe: Recipe, held: contextlib.ExitStack
    ) -> Prepared:
        async def make(folder: Path) -> None:
            with source.decoding():
                job = messages.PrepareJob(await source.paths(), probe, recipe, str(folder))
                long = cost.is_long_preparation(source.size, probe, recipe)
                manifest = await self._decode(job, source.owner, long=long)
            (folder / messages.MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
            if recipe.sampling:
                metrics.VIDEOS_DECODED.labels("gpu" if manifest.on_gpu else "cpu").inc()

        typed = msgspec.convert(msgspec.to_builtins(recipe), Recipe)  # so that 0 and 0.0 give one name
        name = f"{source.key}-{blake3(msgspec.msgpack.encode([_DECODER_VERSION, typed])).hexdigest(8)}"
        folder = await self.cache.get(name, make, held, source.uploads, is_transient=source.is_transient)
        return Prepared(folder, probe, recipe, source.owner)

    async def _decode(self, job: messages.PrepareJob, owner: str, *, long: bool) -> Manifest:
        run = partial(self.decoders.run, result=Manifest, long=long, owner=owner)
        if long and self.decoders.sound_decoders:
            return await division.run_divided(run, job, self.decoders.sound_decoders)
        return await run(job)

    async def thumbnails(
        self, prepared: Prepared, *, full_size: bool = False, only: int | None = None
    ) -> list[bytes]:
        if not prepared.pictures:
            return []
        job = messages.ThumbnailJob(str(prepared.folder), prepared.recipe, full_size, only)
        long = cost.has_many_pixels(prepared.recipe)
        return await self.decoders.run(job, list[bytes], long=long, owner=prepared.owner)
