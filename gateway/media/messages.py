"""What is known of a file, what to make of it, and the jobs that carry both to a decoder."""

from typing import Literal

from msgspec import Struct

Kind = Literal["image", "video", "audio"]


class Failure(Struct, frozen=True):
    """An error for the client, in a form that can pass between processes."""

    status: int
    code: str
    message: str


class RawSound(Struct, frozen=True):
    """The format of sound that has no header."""

    encoding: Literal[
        "s16le", "s16be", "s16", "f32le", "mulaw", "alaw", "g722"
    ]  # "s16" is of either byte order
    sample_rate: int
    channels: int = 1
    is_rate_guessed: bool = False


class Hints(Struct, frozen=True):
    """What a request says about how to read a file. The same bytes with other hints are other content."""

    raw_sound: RawSound | None = None
    track: int | None = None  # the one sound track to hear, counted from 1
    # These two are for raw sound whose format is named later, by its data URI or its file name.
    sample_rate: int | None = None
    channels: int | None = None


class Patch(Struct, frozen=True):
    """Bytes to read in place of those at one position in a file."""

    at: int
    data: bytes


class Section(Struct, frozen=True):
    """Bytes that FFmpeg can open as one recording. A file that was joined from several has one for each."""

    start: int = 0
    end: int = 0  # 0 is the end of the file
    raw_sound: RawSound | None = None
    patch: Patch | None = None  # corrects a size in the header that was never updated
    cut_short: bool = False  # it ends before its own structure says that it should
    several_programmes: bool = False  # a broadcast, whose sound tracks belong to different stations


class Track(Struct, frozen=True, kw_only=True):
    index: int
    packet_s: float = 0  # how long a packet lasts if it does not say
    shifts_s: tuple[float, ...] = ()  # what to add to the timestamps after each jump in them


class Colour(Struct, frozen=True):
    """Colour tags, as the numbers of ITU-T H.273 that FFmpeg also uses."""

    matrix: int
    full_range: bool
    transfer: int
    primaries: int


class VideoTrack(Track, frozen=True, kw_only=True):
    codec: str
    decoder: str  # the name of FFmpeg's decoder to use
    pixel_aspect: float
    turn: tuple[bool, bool, bool]  # transpose, then flip left-right, then flip top-bottom
    colour: Colour
    interlaced: bool
    transparent: bool
    bits: int  # for each sample of a pixel
    keyframes: int
    longest_gop_s: float
    lead_s: float  # how long before its keyframe an open GOP begins to show frames
    separable: bool  # each group of pictures can be decoded by itself, and chosen by its packets' times
    in_decode_order: bool  # the packets' times say when they are decoded, not when they are shown
    busy_s: int = 0  # the seconds in which its packets are too large for a still picture


class Segment(Struct, frozen=True):
    """A section's tracks, and its place on the clock of the whole file."""

    section: Section
    start_s: float
    end_s: float
    origin_s: float  # subtract it from a timestamp to get the time in the whole file
    seekable: bool
    video: VideoTrack | None
    sounds: tuple[Track, ...]  # these are mixed


class Tracks(Struct, frozen=True):
    segments: tuple[Segment, ...] = ()
    plain_wav: bool = False  # it is in the format that the models take, and is read without FFmpeg
    # A stream's fault is raised only when a request uses that stream.
    picture_failure: Failure | None = None
    sound_failure: Failure | None = None
    sound_warnings: tuple[str, ...] = ()  # the sound tracks that are left out

    @property
    def video(self) -> VideoTrack | None:
        return next((segment.video for segment in self.segments if segment.video), None)

    @property
    def seekable(self) -> bool:
        return all(segment.seekable for segment in self.segments)


class Probe(Struct, frozen=True):
    kind: Kind | Literal["text", "document"]
    width: int = 0  # as displayed: upright, with square pixels
    height: int = 0
    picture_s: float = 0
    sound_s: float = 0
    intact_mime: str | None = None  # set for an image that vLLM reads correctly as it is
    lossy: bool = False
    listed_frames: int = 0  # set for a video that was sent as a list of images
    tracks: Tracks | None = None  # set for a recording
    notes: tuple[str, ...] = ()
    sound_notes: tuple[str, ...] = ()  # these hold only if the sound is used
    losses: tuple[str, ...] = ()  # what the file lacks
    text_encoding: str = ""  # Python's name for the encoding of a text file
    document_format: Literal["pdf", "tiff"] | None = None
    page_count: int = 0


class Page(Struct, frozen=True, array_like=True):
    """One page of a document."""

    number: int  # counted from 1
    width_pt: float  # as displayed, in points, of which an inch has 72
    height_pt: float
    type_pt: float = 0  # the size of its smaller type, if that is known
    text: str = ""  # its text layer, and then its filled fields and comments
    has_text_layer: bool = False
    pixels: int = 0  # set for a TIFF's page, which has no more detail than this
    is_blank: bool = False  # a PDF's page that draws nothing, as one whose content is damaged also does


class PageImage(Struct, frozen=True, array_like=True):
    """The size at which one page is drawn."""

    number: int
    width: int
    height: int


class Stretch(Struct, frozen=True, array_like=True):
    """A span of a video: one settled screen, a screen in passing (as in a scroll), or footage that moves."""

    kind: Literal["still", "passing", "moving"]
    start_s: float
    end_s: float
    frame_s: float  # the time of its most complete frame
    is_revision: bool = False  # it is the screen before it, with something small such as a number changed


class View(Struct, frozen=True, array_like=True):
    """One frame that is taken at a time and a size of its own."""

    time_s: float
    start_s: float  # the span that it stands for, which may be a moment
    end_s: float
    width: int
    height: int
    slack_s: float = 0  # a frame this much later will do


class Sampling(Struct, frozen=True):
    count: int
    fps: float
    end_s: float
    list_fps: float = 0  # the rate at which a list of images plays
    views: tuple[View, ...] = ()  # if set, these are the frames, and `fps` is only their mean rate


class Recipe(Struct, frozen=True):
    """Together with the content, this decides every byte that is made."""

    form: Literal["original", "jpeg", "png", "clip", "frames", "sound", "speech", "pages"]
    width: int = 0
    height: int = 0
    start_s: float = 0
    sampling: Sampling | None = None
    sound: tuple[int, ...] = ()  # samples in each piece; for "speech", the most in any one
    sound_end_s: float = 0  # silence fills the pieces from here on
    interleaved: bool = False  # the sound goes inside the clip
    # How a clip holds its frames: as JPEG, as plain RGB, or as an array that the engine maps into memory.
    packing: Literal["jpeg", "rgb", "array"] = "jpeg"
    pages: tuple[PageImage, ...] = ()

    @property
    def picture_count(self) -> int:
        """How many frames or pages it makes."""
        return self.sampling.count if self.sampling else len(self.pages)

    @property
    def clip_file(self) -> str:
        return "clip.npy" if self.packing == "array" else "clip.mov"


IMAGE_FILE = "image"
MANIFEST_FILE = "manifest.json"


def frame_file(number: int) -> str:
    return f"frame-{number}.jpg"


def sound_file(number: int) -> str:
    return f"sound-{number}.wav"


class Manifest(Struct, frozen=True):
    """Describes the files that a decoder prepared, and is stored beside them."""

    frame_times_s: tuple[float, ...] = ()  # of the source frames that were taken
    notes: tuple[str, ...] = ()  # what the model misses, such as damaged packets or a sound track
    on_gpu: bool = False


class Limits(Struct, frozen=True):
    max_duration_s: float
    max_image_pixels: int
    max_video_pixels: int


class ProbeJob(Struct, tag=True):
    paths: list[str]
    is_list: bool
    limits: Limits
    hints: Hints = Hints()
    accept_text: bool = False  # if not, a text file is refused as something that is not media


class PrepareJob(Struct, tag=True):
    paths: list[str]
    probe: Probe
    recipe: Recipe
    folder: str
    threads: int = 2
    gpu: int | None = None  # whose video engines to try first
    owner: str = ""
    only: Literal["picture", "sound"] | None = None  # set if another job makes the rest, in the same folder
    sound_span: tuple[int, int] | None = None  # its first sample and its end, if other jobs make the rest

    @property
    def takes_frames(self) -> bool:
        return bool(self.recipe.sampling) and self.only != "sound"


class ChangesJob(Struct, tag=True):
    path: str
    probe: Probe
    start_s: float
    end_s: float
    is_forced: bool  # search even where the packets or a glance suggest a camera's footage


class PagesJob(Struct, tag=True):
    path: str
    probe: Probe
    numbers: list[int]
    limits: Limits
    with_text: bool
    max_text_bytes: int


class ThumbnailJob(Struct, tag=True):
    folder: str
    recipe: Recipe
    full_size: bool = False
    only: int | None = None  # the number of the one picture that is wanted, from 0


class WaveformJob(Struct, tag=True):
    path: str
    tracks: Tracks
    start_s: float
    end_s: float
    peaks: int


class SampleJob(Struct, tag=True):
    width: int
    height: int
    colour: str = "gray"
    seconds: int = 0  # 0 makes an image
    tone_hz: float | None = None  # None leaves the sound track out, and 0 makes it silent


Job = ProbeJob | PrepareJob | ChangesJob | PagesJob | ThumbnailJob | WaveformJob | SampleJob
