"""Recognises the files that FFmpeg and Pillow cannot: text, raw sound, and things that are not media."""

import codecs
import re

import numpy as np
from msgspec.structs import replace

from gateway.errors import ApiError, bad_media
from gateway.media.messages import RawSound

HEAD_BYTES = 1 << 16

_PLAYLIST = "a playlist, which only points to other files. Send the recording itself"
_SILK = "a SILK voice message, as WeChat and Skype make, which cannot be decoded. Convert it to WAV or Opus"
_NOT_MEDIA = {
    b"PK\x03\x04": "a ZIP archive or an office document. Send it as a PDF, or send the files that it holds",
    b"#!SILK": _SILK,
    b"\x02#!SILK": _SILK,
    b"MThd": "MIDI, which holds notes and no sound. Render it to WAV",
    b"data:": "itself a data URI, so it was encoded twice",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file",
}
_KINDS_OF_TEXT = {
    b"#EXTM3U": _PLAYLIST,
    b"ffconcat": _PLAYLIST,
    b"<": "a web page, XML or SVG. If it came from a URL, link to the file itself",
}
# Readers accept a PDF that follows a few lines of something else, such as a mail's or a printer's header.
_PDF = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*+%PDF-|\n%PDF-\d\.\d\s++(?:%[^\r\n]*+\s++)*+\d+ \d+ obj")
_PDF_HEADER_BYTES = 1024
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x1a\x1c-\x1f]")
_MEDIA_WITH_TEXT_HEADER = re.compile(rb"P[1-6]\s+(?:#.*\n\s*)*\d+\s+\d+\s|YUV4MPEG2 |#!AMR|NIST_1A")
_SOUND_HEADER = re.compile(
    rb"RIFF|RF64|riff\x2e|FORM|OggS|fLaC|caff|\.snd|ID3[\2-\4]|#!AMR|\x02?#!SILK|\x1aE\xdf\xa3|....ftyp", re.S
)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _lookup(head: bytes, descriptions: dict[bytes, str]) -> str | None:
    start = head.lstrip(b"\xef\xbb\xbf \t\r\n")
    return next((what for magic, what in descriptions.items() if start.startswith(magic)), None)


def is_pdf(head: bytes) -> bool:
    return bool(_PDF.search(head[:_PDF_HEADER_BYTES]))


def text_encoding(head: bytes) -> str | None:
    """Python's name for the encoding, if the file that begins with these bytes is text."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in head:
        return None
    if _MEDIA_WITH_TEXT_HEADER.match(head[:1024]) or _lookup(head, _NOT_MEDIA):
        return None
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head, final=len(head) < HEAD_BYTES)
    except UnicodeError:
        return None
    return None if _CONTROL_CHARACTER.search(text) else encoding


def text_refusal(head: bytes) -> ApiError:
    what = _lookup(head, _KINDS_OF_TEXT) or "text, not media. Send it as a text part, or as a `file` part"
    return bad_media(f"The file is {what}.")


def refusal(head: bytes) -> ApiError:
    """Why a file that no decoder opens is refused."""
    if head[4:8] == b"ftyp":
        return bad_media("The file's index is missing or damaged. It was probably cut short; send it again.")
    if head[4:8] in (b"moof", b"styp") or head[:4] == b"\x1fC\xb6u":
        return bad_media(
            "The file is a later piece of a streamed recording, and only the first piece has the header. "
            "Send all the pieces, joined in order."
        )
    if what := _lookup(head, _NOT_MEDIA | _KINDS_OF_TEXT):
        return bad_media(f"The file is {what}.")
    return bad_media(
        "The file is not an image, sound, video or PDF in any known format, or its start is damaged. "
        'If it is raw sound without a header, name its format, such as "pcm16" or "g711_ulaw". '
        "If it is text, save it as UTF-8."
    )


def raw_sound(head: bytes, stated: RawSound | None) -> RawSound | None:
    """The format in which to read the file as raw sound. A header overrules what the request stated."""
    if stated is None or _SOUND_HEADER.match(head):
        return None
    if stated.encoding != "s16":
        return stated
    # In the wrong byte order, sound becomes loud noise.
    little, big = (
        np.abs(np.frombuffer(head, order, len(head) // 2).astype(np.int64)).sum() for order in ("<i2", ">i2")
    )
    return replace(stated, encoding="s16le" if little < big else "s16be")
