"""Wires the parts together, for a gateway or for a worker node."""

import asyncio
import logging
import os
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from fastapi import APIRouter

from gateway.config.schema import Config
from gateway.dialects.registry import JSON_DIALECTS, NODE_DIALECTS
from gateway.dialects.responses import RESPONSES
from gateway.dialects.speech import SPEECH
from gateway.fleet.fleet import Fleet, Lineup
from gateway.fleet.placement import worker_specs
from gateway.fleet.reload import Outcome, Reloader, fixed_settings, require_reloadable
from gateway.http import anthropic, batch_lines, info, node, realtime, rest
from gateway.http.admin.service import Administration
from gateway.http.audio import Audio
from gateway.http.batches import Batches
from gateway.http.files import Files
from gateway.http.front import Front, PlainRoute
from gateway.http.gemini import files as gemini_files
from gateway.http.gemini import models as gemini_models
from gateway.http.gemini.generate import Generate
from gateway.http.gemini.uploads import Uploads
from gateway.http.inference import Inference
from gateway.http.key_metrics import KeyMetrics
from gateway.http.responses import Responses
from gateway.http.scrape import Scrape
from gateway.http.speech import Speech
from gateway.media import nvdec
from gateway.media.library import Library
from gateway.media.pool import DecoderPool
from gateway.pipeline.run import Pipeline
from gateway.storage.batches import BatchStore
from gateway.storage.owned import OwnedData
from gateway.storage.transcripts import Transcripts
from gateway.storage.uploads import Store
from gateway.tasks import ears
from gateway.tasks.batches.runner import Runner
from gateway.tasks.batches.services import Services
from gateway.tasks.conversations import Conversations
from gateway.tasks.live.sessions import Sessions
from gateway.tasks.prefetch import Prefetcher
from gateway.tasks.speaking.chat import SpokenChat
from gateway.telemetry.record import Recorder
from gateway.tenants.access import Access
from gateway.tenants.inflight import InFlightLimit
from worker import gpu

if TYPE_CHECKING:
    from gateway.telemetry.tracing import Tracing

log = logging.getLogger("avgate")


def _tracing() -> "Tracing | None":
    if not (
        os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    ):
        return None
    try:
        from gateway.telemetry.tracing import Tracing
    except ImportError:
        log.warning("OTEL_EXPORTER_OTLP_ENDPOINT is set, but traces need avgate's `otel` extra")
        return None
    return Tracing(os.environ.get("OTEL_SERVICE_NAME", "avgate"))


class _Served(NamedTuple):
    """What differs between a gateway and a node."""

    routes: dict[str, PlainRoute]
    routers: list[APIRouter]
    owned: OwnedData


class App:
    def __init__(self, config: Config, *, is_node: bool = False) -> None:
        self.config = config
        self._is_node = is_node
        config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        store = Store(config.data_dir / "files")
        self.fleet = Fleet()
        self._reloader = Reloader(self.fleet)
        self._cards: list[gpu.Gpu] = []
        decoders = DecoderPool(config.media, self._usable_nvdec)
        self.library = Library(config.media, config.cache_folder, store.find_media, decoders)
        pipeline = Pipeline(self.library, partial(ears.listen, self.fleet.routes))
        self._access, self._in_flight, self._recorder = Access(), InFlightLimit(0), Recorder(_tracing())
        self._prefetcher = Prefetcher(self.fleet.routes, pipeline)
        self._files = Files(store, self.library.cache, on_upload=self._prefetcher.start)
        self._conversations = Conversations(store, self._files.quota)
        self._sessions = Sessions(self.fleet.routes, pipeline, self._recorder, self._in_flight)
        transcripts = Transcripts(config.data_dir / "files" / "spoken")
        self._spoken = SpokenChat(self.fleet.routes, pipeline, transcripts)
        self._sweeper: asyncio.Task[None] | None = None
        self._batch_runner: Runner | None = None

        routes, routers, owned = self._wire_node(pipeline) if is_node else self._wire_gateway(pipeline, store)
        routers.append(info.router(self.fleet, is_node=is_node))
        self.admin = Administration(
            config, self._access, owned, self.fleet, self._reloader, self.library.cache, is_node=is_node
        )
        scrape = Scrape(self.fleet, self.library, self._in_flight, KeyMetrics(self._access, owned))
        self.rest = rest.application(scrape, *routers, pages=not is_node)
        websockets = realtime.Realtime(self._access, self._recorder, self._sessions).serve
        self.asgi = Front(self._access, self._in_flight, self._recorder, routes, self.rest, websockets)

    def _wire_node(self, pipeline: Pipeline) -> _Served:
        routes = {
            each.path: PlainRoute(each.name, partial(node.serve, self.fleet.routes, pipeline, each))
            for each in NODE_DIALECTS
        }
        return _Served(routes, [], OwnedData([]))

    def _wire_gateway(self, pipeline: Pipeline, store: Store) -> _Served:
        names, files = self.fleet.routes, self._files
        inference = Inference(names, pipeline, self._spoken)
        audio, speech = Audio(names, pipeline), Speech(names, pipeline)
        responses = Responses(inference, pipeline, self._conversations)
        routes = {
            **{
                each.path: PlainRoute(each.name, partial(inference.serve, each), each)
                for each in JSON_DIALECTS
            },
            RESPONSES.path: PlainRoute(RESPONSES.name, responses.create, RESPONSES),
            "/v1/responses/input_tokens": PlainRoute("input_tokens", responses.count_tokens),
            "/v1/media/inspect": PlainRoute("inspect", inference.inspect, is_preview=True),
            "/v1/audio/transcriptions": PlainRoute("transcriptions", partial(audio.serve, False)),
            "/v1/audio/translations": PlainRoute("translations", partial(audio.serve, True)),
            SPEECH.path: PlainRoute(SPEECH.name, speech.serve, SPEECH),
            "/v1/files": PlainRoute("upload", partial(anthropic.upload, files)),
            **Generate(names, pipeline, inference).plain_routes(),
            **Uploads(store, files, self._access).plain_routes(),
        }

        batches = BatchStore(self.config.data_dir / "files" / "batches", store)
        serve_line = partial(batch_lines.serve, inference)
        services = Services(
            batches, store, files.quota, self._access, self.fleet, self._in_flight, serve_line, self._recorder
        )
        self._batch_runner = Runner(services, lambda: files.renamed_owners)

        routers = [
            anthropic.router(names, files, store),  # first, since it shares paths with OpenAI's routes
            files.router(),
            Batches(batches, store, files.quota, on_create=self._batch_runner.wake).router(),
            responses.router(),
            gemini_models.router(names),
            gemini_files.router(store, files),
            realtime.router(),
        ]
        return _Served(routes, routers, OwnedData([batches, store.responses, store]))

    def _usable_nvdec(self) -> nvdec.GpuDecoders | None:
        """A worker that is starting measures the card's free memory, which must then hold still."""
        if self.fleet.is_changing() or not self.fleet.lineup:
            return None
        return nvdec.allot(self._cards, self.fleet.lineup.specs, self.config.media.gpu_decoders)

    async def start(self) -> None:
        self.fleet.apply(await self._configure(self.config))
        self._sweeper = asyncio.create_task(self._keep_sweeping())
        if self._batch_runner:
            self._batch_runner.start()
        self.admin.start()
        await self.library.decoders.warm()

    async def _keep_sweeping(self) -> None:
        await asyncio.gather(self._files.keep_sweeping(), self._spoken.keep_sweeping())

    async def reload(self, config: Config) -> Outcome:
        """Keys and limits change at once, and the models follow in the background.

        Raises ConfigError, with nothing changed, if the config cannot be applied.
        """
        require_reloadable(config, fixed_settings(self.config), needs_keys=self._access.needs_config_keys)
        return self._reloader.submit(await self._configure(config))

    async def _configure(self, config: Config) -> Lineup:
        """Apply all but the models, which it returns."""
        cards = await asyncio.to_thread(gpu.detect)
        # A node passes bodies on unread, so its workers must not open the paths that those name.
        specs = worker_specs(config, cards, None if self._is_node else self.library.cache.root)
        self._cards = cards
        self.config = config
        self._access.configure(config)
        self._in_flight.max_bytes = config.media.in_flight_bytes
        self._recorder.as_json = config.log_format == "json"
        self._recorder.expect(config.models)
        self.asgi.public_metrics = config.public_metrics
        self._sessions.limits = config.live
        self.library.configure(config.media)
        self._conversations.configure(config)
        await self._files.configure(config)
        return Lineup(config, specs)

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        self._prefetcher.close()
        if self._batch_runner:
            await self._batch_runner.close()
        await self.admin.close()
        await self._reloader.close()
        await self.fleet.close()
        await self.library.close()
