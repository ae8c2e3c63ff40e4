"""Boxes in a photo. A box is the text "left,top,right,bottom", as shares of the upright photo's width and height."""

from PIL import Image, ImageDraw

from featurestore.images.failures import UnreadableError

_CONTEXT = 1.3
_SMALLEST_SIDE = 32
_SAME_SHAPE = 1.1
_OUTLINE = (255, 214, 0)


def box_text(left: float, top: float, right: float, bottom: float) -> str:
    return ",".join(f"{min(1.0, max(0.0, share)):.6f}" for share in (left, top, right, bottom))


def in_pixels(box: str, size: tuple[float, float]) -> tuple[float, float, float, float]:
    left, top, right, bottom = map(float, box.split(","))
    return left * size[0], top * size[1], right * size[0], bottom * size[1]


def check_shape(photo: Image.Image, aspect: float | None) -> None:
    """Boxes that were drawn on a turned or cut copy would show something else."""
    if aspect and not 1 / _SAME_SHAPE < photo.width / photo.height / aspect < _SAME_SHAPE:
        raise UnreadableError(
            f"upright, it has {photo.width} × {photo.height} pixels, but its boxes are for a photo of another shape"
        )


def _span(start: float, end: float, side: float, length: int) -> tuple[int, int]:
    size = min(length, round(side))
    first = min(max(0, round((start + end - size) / 2)), length - size)
    return first, first + size


def crop(photo: Image.Image, box: str) -> Image.Image:
    """A square around the box, with some context, moved and cut to lie inside the photo."""
    left, top, right, bottom = in_pixels(box, photo.size)
    side = max(_SMALLEST_SIDE, _CONTEXT * max(right - left, bottom - top))
    left, right = _span(left, right, side, photo.width)
    top, bottom = _span(top, bottom, side, photo.height)
    return photo.crop((left, top, right, bottom))


def draw_box(photo: Image.Image, box: str) -> None:
    left, top, right, bottom = in_pixels(box, photo.size)
    draw = ImageDraw.Draw(photo)
    for reach, colour in ((3, (0, 0, 0)), (2, _OUTLINE)):
        first = max(0, left - reach), max(0, top - reach)
        last = min(right + reach, photo.width - 1), min(bottom + reach, photo.height - 1)
        draw.rectangle((*first, *last), outline=colour, width=2)
