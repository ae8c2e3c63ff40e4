"""An image is decoded as a person sees it in a viewer."""

import io
import struct
import zlib
from contextlib import suppress

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from featurestore.encoders.identity import Preprocessing
from featurestore.images.decoding import decode
from featurestore.images.failures import UnreadableError
from featurestore.images.preparing import fit, thumbnail

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48))
PHOTO = PHOTO.filter(ImageFilter.GaussianBlur(2))
TURNS = Image.Transpose
STORED_AS = {
    2: TURNS.FLIP_LEFT_RIGHT,
    3: TURNS.ROTATE_180,
    4: TURNS.FLIP_TOP_BOTTOM,
    5: TURNS.TRANSPOSE,
    6: TURNS.ROTATE_90,
    7: TURNS.TRANSVERSE,
    8: TURNS.ROTATE_270,
}


def saved(image, form, **options):
    pillow_heif.register_heif_opener()
    image.save(data := io.BytesIO(), form, **options)
    return data.getvalue()


def distance(data, expected):
    seen = decode(data)
    assert (seen.mode, seen.size) == ("RGB", expected.size)
    return np.abs(np.asarray(seen, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize("form", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(form, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = PHOTO.transpose(STORED_AS[orientation]) if orientation > 1 else PHOTO
    assert (
        distance(
            saved(stored, form, exif=exif, quality=100) if form != "TIFF" else saved(stored, form, exif=exif), PHOTO
        )
        < 4
    )


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
def test_sixteen_bits(form):
    grey = PHOTO.convert("L")
    assert distance(saved(Image.fromarray(np.asarray(grey, np.uint16) * 257), form), grey) == 0


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparency_lies_on_white(mode):
    logo, expected = Image.new("RGBA", (9, 9), (0, 0, 0, 0)), Image.new("RGB", (9, 9), "white")
    for image in (logo, expected):
        image.paste("black", (2, 2, 5, 7))
    assert distance(saved(logo.convert(mode), "PNG"), expected) == 0


@pytest.mark.parametrize("form", ["HEIF", "AVIF", "BMP", "GIF", "TIFF", "WEBP", "JPEG2000"])
def test_other_formats_give_their_first_frame(form):
    more = {} if form in ("BMP", "JPEG2000") else {"save_all": True, "append_images": [PHOTO.rotate(180)]}
    assert distance(saved(PHOTO, form, **more), PHOTO) < 7


def test_cmyk():
    assert distance(saved(PHOTO.convert("CMYK"), "JPEG", quality=100), PHOTO) < 2


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "empty"), (b"<html>404</html>", "not an image"), (saved(PHOTO, "JPEG")[:-200], "truncated")],
    ids=["empty", "page", "truncated"],
)
def test_unreadable_files_have_a_reason(data, reason):
    with pytest.raises(UnreadableError, match=reason):
        decode(data)


def test_a_small_file_that_claims_billions_of_pixels_is_refused():
    data = bytearray(saved(PHOTO, "PNG"))
    data[16:24] = struct.pack(">II", 60_000, 60_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UnreadableError, match="limit of 250,000,000"):
        decode(bytes(data))


@pytest.mark.parametrize("size", [(1, 20_000), (20_000, 1), (8660, 5774)])
@pytest.mark.parametrize("resize", ["crop", "pad", "squash"])
def test_extreme_sizes_never_grow_on_their_way(size, resize, monkeypatch):
    image, made, original = (
        decode(saved(Image.new("L", size, 200), "JPEG" if min(size) > 1 else "PNG")),
        [],
        Image.Image.resize,
    )
    monkeypatch.setattr(Image.Image, "resize", lambda self, to, *a, **k: made.append(to) or original(self, to, *a, **k))
    pixels = fit(image, Preprocessing((224, 224), resize, "bicubic", (), ()))
    assert (pixels.shape, pixels.max()) == ((224, 224, 3), 200)
    assert max(width * height for width, height in made) < 1_000_000


@given(st.sampled_from(["PNG", "JPEG", "GIF", "TIFF", "WEBP"]), st.integers(0, 300), st.binary(min_size=1, max_size=3))
def test_a_damaged_file_is_decoded_or_refused(form, at, noise):
    data = saved(PHOTO, form)
    with suppress(UnreadableError):
        assert decode(data[:at] + noise + data[at + len(noise) :]).mode == "RGB"


def test_a_thumbnail_has_no_metadata():
    exif = Image.Exif()
    exif[0x010E] = "where I live"
    assert b"where I live" not in thumbnail(decode(saved(PHOTO, "JPEG", exif=exif, comment="where I live")))
