"""The names that clients use, and the models that each stands for."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway.engines.voice import only_speaks
from gateway.errors import ApiError, invalid, quote
from gateway.fleet.model import Model
from gateway.tenants.access import Caller

_CATCH_ALL = "*"  # as an alias, it takes every name that nothing else has
_MAX_NAME_CHARACTERS = 256


@dataclass(frozen=True)
class Route:
    name: str
    model: Model
    defaults: dict[str, Any]
    fallback: "Route | None" = None
    patient: bool = True  # a request waits for the model to come up, since no other could take it

    def models(self) -> Iterator[Model]:
        yield self.model
        if self.fallback:
            yield from self.fallback.models()

    def alone(self) -> "Route":
        """For a caller that turns to the fallback by itself."""
        return replace(self, fallback=None)


def _chain(name: str, models: Sequence[Model], defaults: dict[str, Any]) -> Route:
    first, *rest = models
    return Route(name, first, defaults, _chain(name, rest, defaults) if rest else None, patient=not rest)


class Routes:
    def __init__(self) -> None:
        self._by_name: dict[str, Route] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def update(self, models: Mapping[str, Model]) -> None:
        self._by_name = {name: Route(name, model, {}) for name, model in models.items()}
        for model in models.values():
            for alias in model.config.aliases:
                defaults = json.loads(json.dumps(alias.defaults, default=str))  # YAML also has dates
                fallbacks = [models[name] for name in alias.fallbacks]
                self._by_name[alias.name] = _chain(alias.name, [model, *fallbacks], defaults)

    def visible(self, caller: Caller) -> list[Route]:
        named = (route for route in self._by_name.values() if route.name != _CATCH_ALL)
        return [route for route in named if caller.may_use(route.name, route.model.name)]

    def resolve(self, name: object, caller: Caller) -> Route:
        """For a request that a voice cannot answer."""
        route = self.find(name, caller)
        if route.model.config.voices:
            raise only_speaks(route.name)
        return route

    def find(self, name: object, caller: Caller) -> Route:
        """Without a name, the first model that the caller may use. Voices come last."""
        if not isinstance(name, str | None):
            raise invalid("Expected a model's name.", "model")
        if name:
            route = self._by_name.get(name.strip())
        else:
            route = min(self.visible(caller), key=lambda each: bool(each.model.config.voices), default=None)
        if route is None and len(name or "") <= _MAX_NAME_CHARACTERS:
            route = self._by_name.get(_CATCH_ALL)
        if route is None or not caller.may_use(route.name, route.model.name):
            names = ", ".join(route.name for route in self.visible(caller))
            message = f"There is no model {quote(name)}. Choose from: {names}."
            raise ApiError(404, message, code="model_not_found", param="model")
        if route.name == _CATCH_ALL:  # Replies name what was asked for. Logs and metrics name only the model.
            return _chain(name or route.model.name, list(route.models()), route.defaults)
        return route

    def for_speech(self, route: Route) -> Route:
        """The models that transcribe for a route: the `ears` of each that has them, or else itself."""
        hearing: list[Model] = []
        for model in route.models():
            ears = self._by_name.get(model.config.ears or "")
            hearing += ears.models() if ears else [model]
        return _chain(route.name, list(dict.fromkeys(hearing)), {})
