"""Turns Gemini's conversation into chat's messages, with a slot for each media part."""

import re
from collections import OrderedDict, defaultdict
from typing import Any

import msgspec

from gateway.dialects import options
from gateway.dialects.base import Body
from gateway.dialects.body import LongStrings
from gateway.dialects.chat import CHAT
from gateway.dialects.gemini.errors import unsupported
from gateway.dialects.gemini.fields import Fields, camel_case
from gateway.dialects.slots import Slot
from gateway.errors import invalid, quote, too_large
from gateway.media.parts import LongString, Options, Reference

DETAILS = {
    f"MEDIA_RESOLUTION_{level}": "low" if level == "LOW" else "high"
    for level in ("LOW", "MEDIUM", "HIGH", "ULTRA_HIGH")
}
_USER_ROLES = ("user", "function", "tool")  # older clients send functions' results under the last two
_LEADS_TO_MEDIA = {"generateContentRequest", "contents", "systemInstruction", "parts", "functionResponse"}
_MEDIA_FIELDS = {"inlineData": "data", "fileData": "fileUri"}
# Any host matches, because a gateway may have several names.
_UPLOAD = re.compile(r"(?:https?://[^?#]*/v1beta/)?files/([a-z0-9-]{1,64})")
_MAX_TITLE_CHARACTERS = 255
_YOUTUBE = re.compile(r"https?://(?:\w+\.)?(?:youtube\.com|youtu\.be)/", re.I)
NO_BUILT_IN_TOOLS = "Google's built-in tools do not run here. Declare a function instead."


def upload_id(name: str) -> str:
    """The id in the store of the file that Gemini's API calls `files/NAME`."""
    return name if name.startswith("file-") else f"file-{name}"


def claim_media(node: Any, strings: LongStrings) -> None:
    """Puts each long string of media back in its place, as a view of the request's buffer."""
    if isinstance(node, list):
        for each in node:
            claim_media(each, strings)
    elif isinstance(node, dict):
        for spelling, value in node.items():
            name = camel_case(spelling)
            if name in _LEADS_TO_MEDIA:
                claim_media(value, strings)
            elif name in _MEDIA_FIELDS and isinstance(value, dict):
                for key, text in value.items():
                    if camel_case(key) == _MEDIA_FIELDS[name] and isinstance(text, str):
                        value[key] = strings.claim(text)


class Conversation:
    """Collects a request's messages and slots."""

    def __init__(self, defaults: Options, max_parts: int) -> None:
        self.messages: list[Body] = []
        self.slots: list[Slot] = []
        self._defaults, self._max_parts = defaults, max_parts
        self._call_count = 0
        # The ids of calls that have no result yet, by function.
        self._unanswered = defaultdict[str, OrderedDict[str, None]](OrderedDict)

    def add_system_instruction(self, content: Fields) -> None:
        content.ignore("role")
        parts = [piece for part in content.take_objects("parts") for piece in self._read_part(part)]
        content.refuse_rest()
        if parts:
            self.messages.append({"role": "system", "content": _joined(parts, "\n")})

    def add_contents(self, contents: list[Fields]) -> None:
        """A client that streamed an answer may send each of its chunks back as a turn of its own."""
        answer: list[Fields] = []
        for content in contents:
            role, parts = (content.take("role", str) or "user").lower(), content.take_objects("parts")
            content.refuse_rest()
            if role == "model":
                answer += parts
            elif role in _USER_ROLES:
                self._add_model_turn(answer)
                answer = []
                self._add_user_turn(parts)
            else:
                raise invalid(f'Expected "user" or "model", not {quote(role)}.', content.param_of("role"))
        self._add_model_turn(answer)

    def _add_model_turn(self, parts: list[Fields]) -> None:
        said: list[str | Slot] = []
        thoughts, calls = [], []
        for part in parts:
            if "functionCall" in part:
                calls.append(self._read_call(part.take_object("functionCall")))
            if part.take("thought", bool):
                thoughts.append(part.take("text", str) or "")
            said += self._read_part(part)
        message: Body = {"role": "assistant", "content": _joined(said, "")}
        if thoughts:
            message["reasoning"] = "".join(thoughts)
        if calls:
            message["tool_calls"] = calls
        if said or calls:
            self.messages.append(message)

    def _add_user_turn(self, parts: list[Fields]) -> None:
        said: list[str | Slot] = []
        for part in parts:
            if "functionResponse" in part:
                self.messages.append(self._read_result(part.take_object("functionResponse")))
            said += self._read_part(part)
        if said:
            self.messages.append({"role": "user", "content": _as_parts(said)})

    def _read_call(self, call: Fields) -> Body:
        """Chat pairs a result with its call by an id, which Gemini's clients need not send."""
        self._call_count += 1
        name, call_id = call.require("name", str), call.take("id", str) or f"call{self._call_count:05}"
        arguments = msgspec.json.encode(call.take("args", dict) or {}).decode()
        call.refuse_rest()
        self._unanswered[name][call_id] = None
        return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}

    def _read_result(self, result: Fields) -> Body:
        name = result.require("name", str)
        waiting = self._unanswered[name]
        call_id = result.take("id", str) or next(iter(waiting), name)
        waiting.pop(call_id, None)
        response = result.take_any("response")
        text = msgspec.json.encode({} if response is None else response).decode()
        media = [piece for part in result.take_objects("parts") for piece in self._read_part(part)]
        result.refuse_rest()
        return {"role": "tool", "tool_call_id": call_id, "content": _joined([text, *media], "\n")}

    def _read_part(self, part: Fields) -> list[str | Slot]:
        """Its text and media. Any call or result has been taken out of it."""
        pieces: list[str | Slot] = [text] if (text := part.take("text", str)) else []
        if "inlineData" in part:
            blob = part.take_object("inlineData")
            pieces.append(self._add_slot(part, blob, _inline_reference(blob)))
        elif "fileData" in part:
            file = part.take_object("fileData")
            pieces.append(self._add_slot(part, file, _file_reference(file)))
        part.ignore("thought", "thoughtSignature", "partMetadata")
        part.refuse_rest(remedies=_PART_REMEDIES)
        return pieces

    def _add_slot(self, part: Fields, source: Fields, reference: Reference) -> Slot:
        if len(self.slots) >= self._max_parts:
            raise too_large(f"A request may hold at most {self._max_parts} media parts.").at(part.param)
        asked = {"mime_type": source.take("mimeType", str)} | _take_media_options(part)
        title = " ".join((source.take("displayName", str) or "")[:_MAX_TITLE_CHARACTERS].split())
        source.refuse_rest()
        chosen = options.read([asked], self._defaults, part.param)
        self.slots.append(Slot(part.param, [reference], False, chosen, may_be_text=True, title=title))
        return self.slots[-1]


_PART_REMEDIES = {
    **dict.fromkeys(("executableCode", "codeExecutionResult", "toolCall", "toolResponse"), NO_BUILT_IN_TOOLS),
    "functionCall": 'It belongs in a turn whose role is "model".',
    "functionResponse": 'It belongs in a turn whose role is "user".',
    "videoMetadata": "It belongs in the part that has the video's `inlineData` or `fileData`.",
}


def _take_media_options(part: Fields) -> Body:
    """In the words that `options.read` takes."""
    video, sound = part.take_object("videoMetadata"), part.take_object("audioMetadata")
    resolution = part.take_object("mediaResolution")
    asked: Body = {"fps": video.take_any("fps"), "detail": resolution.take_choice("level", DETAILS)}
    for name in ("startOffset", "endOffset"):
        asked[name] = video.take_any(name) or sound.take_any(name)
    if layers := _take_layers(video, {"FRAMES"}, {"FRAMES", "AUDIO"}):
        asked["audio"] = "AUDIO" in layers
    document = part.take_object("documentMetadata")
    if "startPage" in document or "endPage" in document:
        asked["pages"] = f"{document.take('startPage', int) or 1}-{document.take('endPage', int) or ''}"
    if layers := _take_layers(document, {"PAGE_IMAGE"}, {"PAGE_TEXT"}, {"PAGE_IMAGE", "PAGE_TEXT"}):
        asked |= {"page_images": "PAGE_IMAGE" in layers, "page_text": "PAGE_TEXT" in layers}
    part.take_choice("mediaProcessing", {"STATIC": None, "AUTO": None})
    for holder in (video, sound, document, resolution):
        holder.refuse_rest()
    return asked


def _take_layers(metadata: Fields, *served: set[str]) -> set[str]:
    layers = {layer.upper() for layer in metadata.take_strings("contentLayers")}
    if layers and layers not in served:
        choices = ", or ".join(" and ".join(sorted(each)) for each in served)
        raise unsupported(metadata.param_of("contentLayers"), f"Give {choices}.")
    return layers


def _inline_reference(blob: Fields) -> Reference:
    data = blob.take_any("data")
    if isinstance(data, LongString):
        return data
    if not data or not isinstance(data, str):
        raise invalid("Expected the file's bytes in base64.", blob.param_of("data"))
    # Without a header, a short one would be taken for a path.
    return data if data.startswith("data:") else f"data:;base64,{data}"


def _file_reference(file: Fields) -> Reference:
    uri = file.take_any("fileUri")
    if isinstance(uri, LongString):
        return uri
    if not uri or not isinstance(uri, str):
        raise invalid("Expected an uploaded file's `uri`, or a URL.", file.param_of("fileUri"))
    if _YOUTUBE.match(uri):
        raise unsupported(file.param_of("fileUri"), "A YouTube link is a web page. Upload the video's file.")
    return upload_id(match[1]) if (match := _UPLOAD.fullmatch(uri)) else uri


def _as_parts(pieces: list[str | Slot]) -> list[Body | Slot]:
    return [CHAT.text_part(piece) if isinstance(piece, str) else piece for piece in pieces]


def _joined(pieces: list[str | Slot], separator: str) -> str | list[Body | Slot]:
    """Some templates take only a string outside a user's turn."""
    texts = [piece for piece in pieces if isinstance(piece, str)]
    return separator.join(texts) if len(texts) == len(pieces) else _as_parts(pieces)
