"""Plans an image, and sizes the frames and pages that go to the model as images."""

import math
from dataclasses import replace

from gateway.errors import invalid
from gateway.families.profiles import Profile, interpolate
from gateway.media import geometry, pages
from gateway.media.messages import Page, Probe, Recipe, Sampling, View
from gateway.media.plan.records import (
    EXCERPT_TOKENS,
    LABEL_TOKENS,
    MARKER_TOKENS,
    PartRequest,
    Plan,
    Room,
    list_fps,
    span,
)
from gateway.media.views import Size

LOW_DETAIL_PIXELS = 512 * 512  # OpenAI's `detail: low`
_SINGLE_FRAME_FPS = 1000  # so high that the decoder takes no shortcut to a frame nearby


def plan_image(part: PartRequest, profile: Profile, room: Room, allowance: int) -> Plan:
    probe = part.probe
    if not profile.clock:
        message = "This is an image, and the model cannot see. Use one that can."
        raise invalid(message, part.param, "unsupported_media")
    size, tokens = as_image(part, profile, room, affordable_pixels(profile, allowance))
    unchanged = size == (probe.width, probe.height)
    if cell := profile.cell:
        grid = size[0] // cell, size[1] // cell
        tokens = math.prod(grid)
        thin = max(probe.width, probe.height) > geometry.MAX_ASPECT * min(probe.width, probe.height)
        own = geometry.processor_grid(probe.width, probe.height, cell, *profile.image_pixels)
        unchanged = not thin and min(probe.width, probe.height) >= cell and own == grid
    if unchanged and probe.intact_mime:
        return Plan(Recipe("original", *size), tokens, text_tokens=MARKER_TOKENS)
    recipe = Recipe("jpeg" if probe.lossy else "png", *size)
    return Plan(recipe, tokens, text_tokens=MARKER_TOKENS, notes=scaling_notes(probe, size))


def plan_single_frame(part: PartRequest, profile: Profile, room: Room, allowance: int) -> Plan:
    if part.probe.kind != "video":
        raise invalid(
            "`end` equals `start`, which picks one frame, and this file has no picture.", part.param
        )
    image = plan_image(part, profile, room, allowance)
    assert image.recipe
    at_s, size = part.options.start_s, (image.recipe.width, image.recipe.height)
    view = View(min(at_s, span(part)[1]), at_s, at_s, *size)
    sampling = Sampling(1, _SINGLE_FRAME_FPS, at_s, list_fps(part), (view,))
    recipe = Recipe("frames", *size, start_s=at_s, sampling=sampling)
    return replace(image, recipe=recipe, text_tokens=LABEL_TOKENS + EXCERPT_TOKENS)


def as_image(
    part: PartRequest, profile: Profile, room: Room, pixels: int, page: Page | None = None
) -> tuple[Size, int]:
    """The size and tokens of an image, a frame or a page. The part's `max_pixels` overrides `pixels`."""
    options = part.options
    is_low = options.low_detail and not page
    limit = options.max_pixels or min(pixels, LOW_DETAIL_PIXELS if is_low else pixels)
    limit = min(limit, profile.image_pixels[1])
    width, height = pages.size_at(page, limit) if page else (part.probe.width, part.probe.height)
    if cell := profile.cell:
        least = math.ceil(profile.image_pixels[0] / cell**2)
        grid = geometry.fit(width, height, cell, least=least, wanted=least, most=limit // cell**2)
        size = grid[0] * cell, grid[1] * cell
    else:
        size = geometry.for_processor(width, height, limit, profile.image_sizing)
    check_max_pixels(part, size)
    return size, image_tokens(size, profile, room)


def affordable_pixels(profile: Profile, allowance: int) -> int:
    """The largest image within an allowance, but not so small that shrinking it saves nothing."""
    if profile.cell:
        return allowance * profile.cell**2
    if sizing := profile.image_sizing:
        if allowance >= sizing.max_cells or sizing.min_cells == sizing.max_cells:
            return profile.image_pixels[1]
        return max(allowance, sizing.min_cells) * sizing.cell**2
    costs = profile.image_costs
    if not costs:
        return profile.image_pixels[1]
    least_tokens = min(tokens for _, tokens in costs)
    return max(pixels for pixels, tokens in costs if tokens <= max(allowance, least_tokens))


def image_tokens(size: Size, profile: Profile, room: Room) -> int:
    """What the processor makes of an image that it gets in this size."""
    if profile.cell:
        return math.prod(geometry.processor_grid(*size, profile.cell, *profile.image_pixels))
    if profile.image_sizing:
        return profile.image_sizing.tokens(*size)
    if profile.image_costs:
        return interpolate(profile.image_costs, math.prod(size))
    return room.image_tokens


def check_max_pixels(part: PartRequest, size: Size) -> None:
    if part.options.max_pixels and size[0] * size[1] > part.options.max_pixels:
        raise invalid(f"`max_pixels` is too small: this model needs {size[0] * size[1]} here.", part.param)


def scaling_notes(probe: Probe, size: Size) -> tuple[str, ...]:
    same = size == (probe.width, probe.height)
    return () if same else (f"scaled from {probe.width}x{probe.height} to {size[0]}x{size[1]}",)
