"""Plans a document. Each page counts as an image, and has the floor that `pages.py` gives it."""

import math

from gateway.errors import invalid
from gateway.families.profiles import Profile
from gateway.media import pages
from gateway.media.messages import PageImage, Recipe
from gateway.media.plan.images import affordable_pixels, as_image
from gateway.media.plan.records import PartRequest, Plan, Room
from gateway.media.plan.video import USUAL_VIDEO_TOKENS
from gateway.media.views import Size

_PAGE_MARKER_TOKENS = 6


def plan_document(part: PartRequest, profile: Profile, room: Room, allowance: int, max_pages: int) -> Plan:
    if not (profile.clock and part.options.page_images):
        return _text_alone(part, profile)
    cell = profile.cell
    affordable = affordable_pixels(profile, allowance)
    # Where the model gets the words as text too, large pictures of many pages would only slow it down.
    usual = USUAL_VIDEO_TOKENS * cell**2 // len(part.pages) if cell else affordable
    most = room.item_tokens * cell**2 if cell else profile.image_pixels[1]
    known: dict[tuple[float, ...], tuple[Size, int]] = {}  # most pages are alike
    images, tokens = [], 0
    for page in part.pages:
        kind = page.width_pt, page.height_pt, page.type_pt, page.has_text_layer, page.pixels
        if kind not in known:
            floor = pages.floor_pixels(page)
            wanted = floor if part.options.low_detail else pages.best_pixels(page)
            pixels = min(wanted, affordable, usual if pages.is_typeset(page) else wanted)
            if room.has_floor:
                pixels = max(pixels, floor)
            known[kind] = as_image(part, profile, room, min(pixels, most), page)
        size, page_tokens = known[kind]
        images.append(PageImage(page.number, *size))
        tokens += page_tokens
    largest = max((size for size, _ in known.values()), key=math.prod)
    recipe = Recipe("pages", *largest, pages=tuple(images))
    text_tokens = part.word_tokens + _PAGE_MARKER_TOKENS * len(images)
    return Plan(recipe, tokens, text_tokens=text_tokens, max_frames=max_pages)


def _text_alone(part: PartRequest, profile: Profile) -> Plan:
    if not any(page.text for page in part.pages):
        if profile.clock:
            raise invalid("The document has no text layer, so `page_images` cannot be false.", part.param)
        raise invalid(
            "This document has no text layer, and the model cannot see. Use one that can.",
            part.param,
            "unsupported_media",
        )
    return Plan(None, text_tokens=part.word_tokens)
