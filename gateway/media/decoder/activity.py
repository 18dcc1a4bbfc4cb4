"""Tells from the sizes of a video's packets where its picture may be still. Nothing is decoded."""

# Between keyframes, a screen with a webcam in its corner takes about 0.2 bits a second for each pixel.
# Camera footage takes 1 to 5.
_QUIET_BITS_PER_PIXEL_S = 0.5


class Activity:
    """Counts the seconds in which the picture changes a lot. It is called for every packet of a probe."""

    def __init__(self, pixels: int) -> None:
        self.busy_s = 0
        self._quiet_bytes = pixels * _QUIET_BITS_PER_PIXEL_S / 8
        self._next_second_s = float("-inf")
        self._bytes = 0

    def add(self, time_s: float, size: int, is_keyframe: bool) -> None:
        if time_s >= self._next_second_s:
            self._next_second_s, self._bytes = time_s // 1 + 1, 0
        # A keyframe is large even if nothing has changed.
        if not is_keyframe and self._bytes <= self._quiet_bytes:
            self._bytes += size
            if self._bytes > self._quiet_bytes:
                self.busy_s += 1
