"""Finds the recordings in a file that was joined from several, and notices one that was cut short.

FFmpeg reads the first header of such a file and takes it for the whole. So the joins are found
here, in the bytes, and each section is then opened as a file of its own.
"""

import itertools
import mmap
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from gateway.errors import too_large
from gateway.media.decoder import chunks, mpeg
from gateway.media.messages import Section

MAX_SECTIONS = 10_000
_OGG_PAGE = b"OggS\0"
_MAX_OGG_PAGE_BYTES = 65307
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_MATROSKA_CLUSTER = b"\x1f\x43\xb6\x75"
_MATROSKA_BLOCKS_AND_TIMES = (0xA0, 0xA3, 0xAB, 0xBF, 0xE7)
_MP3_LENGTH_FRAME = re.compile(
    rb"\xff.{3}\0{7,34}(?:(?:Xing|Info)\0\0\0[\3\7\13\17]....|VBRI.{6})(....)", re.S
)
_ID3V1_BYTES = 128

# A header is fixed bytes, which are quick to search for, and a pattern for what must follow them.
_Header = tuple[bytes, bytes]
_MATROSKA = b"\x1aE\xdf\xa3", rb".{1,48}?B\x82.{1,8}?(?:webm|matroska)"
_MP4 = b"ftyp", rb"[ -~]{4}.{4,120}?(?:moov|mdat|free|wide|skip|uuid)"
_OGG = b"OggS\0\x02", rb"(?:\0{8}|\xff{8})....\0{4}"  # the first page of a stream
_AVI = b"RIFF", rb"....AVI LIST"
_FLV = b"FLV\x01", rb".\0\0\0\x09"
_CHUNKED = {
    (b"RIFF", rb"....WAVE[ -~]{4}"): chunks.WAV,
    (b"FORM", rb"....AIF[FC]"): chunks.AIFF,
    (b"caff\0\x01\0\0desc", rb""): chunks.CAF,
    (b"riff\x2e\x91\xcf\x11\xa5\xd6", rb""): chunks.WAVE64,
}
_OTHER_HEADERS = (
    (b"RF64", rb"....WAVEds64"),
    (b"fLaC", rb"[\0\x80]\0\0\x22"),
    (b".snd\0\0", rb"......\0\0\0"),
    (b"#!AMR", rb"(?:-WB)?\n"),
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11\xa6\xd9", rb""),  # ASF
)


def split(path: str) -> list[Section]:
    """The file must not be empty."""
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        sections = _sections(data)
    if len(sections) > MAX_SECTIONS:
        raise too_large(
            f"The file is joined from over {MAX_SECTIONS:,} recordings. Convert it to a single one."
        )
    return sections


def _sections(data: mmap.mmap) -> list[Section]:
    for header, layout in _CHUNKED.items():
        if _is_at(data, 0, *header):
            spans = _spans(data, _chunked_starts(data, header, layout))
            return [_chunked(data, layout, start, end) for start, end in spans]
    if data[4:8] == b"ftyp":
        return list(itertools.islice(_mp4(data), MAX_SECTIONS + 1))
    if _is_at(data, 0, *_MATROSKA):
        return _between(data, _matroska_starts(data), _matroska_is_cut)
    if _is_at(data, 0, *_OGG):
        return _between(data, _ogg_starts(data), _ogg_is_cut)
    if _is_at(data, 0, *_AVI):
        return _between(data, _find_all(data, 0, *_AVI), _avi_is_cut)
    if _is_at(data, 0, *_FLV):
        return _between(data, _find_all(data, 0, *_FLV), _flv_is_cut)
    for header in _OTHER_HEADERS:
        if _is_at(data, 0, *header):
            return _between(data, _find_all(data, 0, *header))
    if data[:4] == mpeg.PACK_HEADER:
        return _between(data, mpeg.program_stream_starts(data))
    if transport := mpeg.TransportStream.recognise(data):
        return [
            Section(
                start,
                _end(data, end),
                several_programmes=transport.has_several_programmes,
                cut_short=transport.ends_within_a_packet(end),
            )
            for start, end in _spans(data, transport.starts())
        ]
    return _between(data, _mp3_starts(data), _mp3_is_cut)  # any other file comes out as one section


def _spans(data: mmap.mmap, starts: Iterator[int]) -> list[tuple[int, int]]:
    return list(itertools.pairwise([*itertools.islice(starts, MAX_SECTIONS + 1), len(data)]))


def _between(
    data: mmap.mmap, starts: Iterator[int], is_cut: Callable[[mmap.mmap, int, int], bool] = lambda *_: False
) -> list[Section]:
    return [_section(data, start, end, is_cut(data, start, end)) for start, end in _spans(data, starts)]


def _end(data: mmap.mmap, end: int) -> int:
    return 0 if end == len(data) else end


def _section(data: mmap.mmap, start: int, end: int, cut_short: bool = False) -> Section:
    return Section(start, _end(data, end), cut_short=cut_short)


def _is_at(data: mmap.mmap, at: int, prefix: bytes, rest: bytes) -> bool:
    head = data[at : at + 256]
    return head.startswith(prefix) and bool(re.match(rest, head[len(prefix) :], re.S))


def _find_all(data: mmap.mmap, at: int, prefix: bytes, rest: bytes) -> Iterator[int]:
    while (at := data.find(prefix, at)) >= 0:
        if _is_at(data, at, prefix, rest):
            yield at
        at += 1


def _chunked_starts(data: mmap.mmap, header: _Header, layout: chunks.Layout) -> Iterator[int]:
    at: int | None = 0
    while at is not None:
        yield at
        sound = chunks.find_sound(data, layout, at, len(data))
        if sound and sound.end == len(data):
            return
        at = next(_find_all(data, at + 1, *header), None)


def _chunked(data: mmap.mmap, layout: chunks.Layout, start: int, end: int) -> Section:
    sound = chunks.find_sound(data, layout, start, end)
    if sound is None:
        return _section(data, start, end)
    patch = chunks.corrected_size(data, layout, sound, end)
    return Section(start, _end(data, end), patch=patch, cut_short=chunks.is_cut_short(sound, end))


def _mp4(data: mmap.mmap) -> Iterator[Section]:
    start = at = 0
    last_name, last_at, has_index = b"", 0, False
    while True:
        size, name = int.from_bytes(data[at : at + 4]), data[at + 4 : at + 8]
        if size == 1:
            size = int.from_bytes(data[at + 8 : at + 16])
        elif size == 0:  # it runs to the end of the file
            size = len(data) - at
        if size >= 8 and re.fullmatch(rb"[ -~]{4}", name):
            if name == b"ftyp" and has_index:
                yield _section(data, start, at, last_name == b"moof")
                start, has_index = at, False
            has_index = has_index or name == b"moov"
            last_name, last_at, at = name, at, min(at + size, len(data) + 1)
            continue
        # There is no box here. Another recording may begin inside the last one, if that was cut short.
        following = len(data)
        if at != len(data):
            following = next(_find_all(data, last_at + 8, *_MP4), len(data) + 4) - 4
        yield _section(
            data, start, following, last_name == b"moof" or (last_name == b"mdat" and at > following)
        )
        if following == len(data):
            return
        start = at = last_at = following
        last_name, has_index = b"", False


def _ebml_size(data: mmap.mmap, at: int) -> tuple[int, int]:
    """The position after the size that stands here, and its value, which is 0 for "unknown"."""
    length = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    all_ones = (1 << 7 * length) - 1
    size = int.from_bytes(data[at : at + length]) & all_ones
    return at + length, 0 if size == all_ones else size


def _matroska_end(data: mmap.mmap, start: int) -> int:
    """Where the recording says that it ends. A live recording does not say, and gives its start."""
    segment_at = sum(_ebml_size(data, start + 4))
    if data[segment_at : segment_at + 4] != _MATROSKA_SEGMENT:
        return segment_at
    return sum(_ebml_size(data, segment_at + 4))


def _matroska_starts(data: mmap.mmap) -> Iterator[int]:
    at: int | None = 0
    while at is not None:
        yield at
        end = _matroska_end(data, at)
        if end == len(data):
            return
        at = end if _is_at(data, end, *_MATROSKA) else next(_find_all(data, at + 4, *_MATROSKA), None)


def _matroska_is_cut(data: mmap.mmap, start: int, end: int) -> bool:
    if (stated_end := _matroska_end(data, start)) >= end:
        return stated_end > end
    # A live recording states no size, but its last block does.
    cluster = data.rfind(_MATROSKA_CLUSTER, stated_end, end)
    if cluster < 0:
        return False
    at, _ = _ebml_size(data, cluster + 4)
    while at < end and data[at] in _MATROSKA_BLOCKS_AND_TIMES:
        at = sum(_ebml_size(data, at + 1))
    return at > end


def _ogg_page_end(data: mmap.mmap, at: int) -> int:
    count = int.from_bytes(data[at + 26 : at + 27])
    return at + 27 + count + sum(data[at + 27 : at + 27 + count])


def _ogg_starts(data: mmap.mmap) -> Iterator[int]:
    """Each stream has a first page, and the first pages of one recording's streams stand together."""
    end_of_first_pages = -1
    for at in _find_all(data, 0, *_OGG):
        if at != end_of_first_pages:
            yield at
        end_of_first_pages = _ogg_page_end(data, at)


def _ogg_is_cut(data: mmap.mmap, start: int, end: int) -> bool:
    last_page = data.rfind(_OGG_PAGE, max(start, end - _MAX_OGG_PAGE_BYTES), end)
    return last_page >= 0 and _ogg_page_end(data, last_page) > end


def _avi_is_cut(data: mmap.mmap, start: int, end: int) -> bool:
    size = int.from_bytes(data[start + 4 : start + 8], "little")
    return size != 0xFFFFFFFF and start + 8 + size > end


def _flv_is_cut(data: mmap.mmap, start: int, end: int) -> bool:
    """Each tag gives its size twice, at its start and after its end."""
    size = int.from_bytes(data[end - 4 : end])
    tag = end - 4 - size
    return tag < start or (size > 0 and int.from_bytes(data[tag + 1 : tag + 4]) + 11 != size)


def _after_id3(data: mmap.mmap, at: int) -> int:
    if data[at : at + 3] != b"ID3":
        return at
    return at + 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(data[at + 6 : at + 10])))


def _mp3_bytes(data: mmap.mmap, start: int) -> int:
    """The size that the first frame of an MP3 may give, or 0."""
    at = _after_id3(data, start)
    header = _MP3_LENGTH_FRAME.match(data[at : at + 64])
    return int.from_bytes(header[1]) if header else 0


def _mp3_starts(data: mmap.mmap) -> Iterator[int]:
    at = 0
    yield at
    while size := _mp3_bytes(data, at):
        at = _after_id3(data, at) + size
        if data[at : at + 3] == b"TAG":
            at += _ID3V1_BYTES
        if not _mp3_bytes(data, at):
            return
        yield at


def _mp3_is_cut(data: mmap.mmap, start: int, end: int) -> bool:
    return _mp3_bytes(data, start) > end - start
