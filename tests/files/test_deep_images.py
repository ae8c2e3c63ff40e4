import io
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

import featurestore as fs
from fakes import picture, write
from featurestore.images.decoding import PLAIN, decode, reading_of
from featurestore.images.failures import UnreadableError
from featurestore.images.measures import measure
from featurestore.images.scaling import Reading

COLOUR = np.random.default_rng(0).integers(0, 256, (24, 32, 3)).astype(np.uint8)
COLOUR[0, :2] = [[0], [255]]
GREY = COLOUR[..., 0]


def deep(pixels, top, dtype=np.uint16):
    values = pixels / 255 * top
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def with_corner(values, corner):
    values = values.copy()
    values[0, 0] = corner
    return values


def nodata(text):
    return {"extratags": [(42113, "s", 0, text)]}


def bands(count):
    values = np.random.default_rng(1).integers(0, 4096, (24, 32, count)).astype(np.uint16)
    values[..., [3, 2, 1]] = deep(COLOUR, 4095)
    return values


def assert_shows(data, expected, asked=PLAIN):
    pixels = np.asarray(decode(data, Reading.parse(str(reading_of(data, asked)))), int)
    assert np.abs(pixels - np.atleast_3d(expected)).max() <= 1


TWINS = {
    **{f"grey {top} png": (imagecodecs.png_encode(deep(GREY, top)), GREY) for top in (255, 1023, 4095, 16383, 65535)},
    "colour 12 png": (imagecodecs.png_encode(deep(COLOUR, 4095)), COLOUR),
    "colour 12": (tiff(deep(COLOUR, 4095)), COLOUR),
    "int32": (tiff(GREY.astype(np.int32)), GREY),
    "float 255": (tiff(GREY.astype(np.float32)), GREY),
    "float64": (tiff(deep(GREY, 1, np.float64)), GREY),
    "float colour": (tiff(deep(COLOUR, 1, np.float32), photometric="rgb"), COLOUR),
    "planes": (tiff(deep(COLOUR, 65535).transpose(2, 0, 1), photometric="rgb", planarconfig="separate"), COLOUR),
    "big-endian": (tiff(deep(GREY, 1, np.float32), byteorder=">", compression="lzw"), GREY),
    "tiled": (tiff(deep(COLOUR, 4095), tile=(16, 16), compression="zstd", bigtiff=True), COLOUR),
    "zero is white": (tiff(deep(255 - GREY, 65535), photometric="miniswhite"), GREY),
    "untagged": (tiff(COLOUR, photometric="minisblack", planarconfig="contig"), COLOUR),
    "nodata": (tiff(with_corner(deep(GREY, 1, np.float32), -9999), **nodata("-9999")), GREY),
    "lowest float": (tiff(with_corner(deep(GREY, 1, np.float32), -3.4028235e38), **nodata("-3.40282346e+38")), GREY),
    "whole nodata": (tiff(with_corner(deep(GREY, 4095), 65535), **nodata("65535")), GREY),
    "nan": (tiff(with_corner(deep(GREY, 30, np.float32) + 200.5, np.nan), **nodata("nan")), GREY),
    "declared": (tiff(deep(GREY // 8, 4095), extratags=[(281, "H", 1, 4095)]), GREY // 8),
    "turned": (tiff(deep(np.rot90(GREY), 4095), extratags=[(274, "H", 1, 6)]), GREY),
    "undeclared nodata": (tiff(with_corner(deep(GREY, 1, np.float32), -9999)), GREY),
    **{
        f"alpha {level}": (tiff(np.dstack([deep(COLOUR, 4095), np.full((24, 32), level, np.uint16)])), COLOUR)
        for level in (0, 255, 4095)
    },
    "opaque alpha": (tiff(np.dstack([deep(COLOUR, 4095), np.full((24, 32), 65535, np.uint16)])), COLOUR),
}


@pytest.mark.parametrize("case", TWINS)
def test_a_deep_image_looks_like_its_twin(case):
    assert_shows(*TWINS[case])


def test_the_shared_samples_look_like_their_twins(data):
    folder = data.parent / "inputs/deep"
    for file in folder.iterdir():
        twin = np.asarray(Image.open(folder / f"{file.name.split('-')[0]}-twin.png").convert("RGB"), int)
        seen = decode(file.read_bytes(), reading_of(file.read_bytes(), Reading(bands=(4, 3, 2))))
        assert np.abs(np.asarray(seen) - twin).mean() < (6 if file.suffix == ".jpg" else 0.5), file.name


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (bands(13), {"photometric": "minisblack", "planarconfig": "contig"}),
        (bands(13).transpose(2, 0, 1), {"photometric": "minisblack", "planarconfig": "separate"}),
        (bands(13), {}),
        (bands(4), {"photometric": "rgb", "extrasamples": ["unassalpha"]}),
    ],
)
def test_many_bands_need_a_choice(values, options):
    with pytest.raises(UnreadableError, match=rf"has {min(values.shape)} bands.*--bands"):
        decode(tiff(values, **options))
    assert_shows(tiff(values, **options), COLOUR, Reading(bands=(4, 3, 2)))
    with pytest.raises(UnreadableError, match="no band 14"):
        reading_of(tiff(values, **options), Reading(bands=(14,)))


def test_a_profile_that_only_has_srgb_in_its_name_is_converted():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red, blue = (srgb.index(name) for name in (b"rXYZ", b"bXYZ"))
    swapped = bytearray(srgb)
    swapped[red : red + 4], swapped[blue : blue + 4] = b"bXYZ", b"rXYZ"
    for profile, expected in ((srgb, COLOUR), (bytes(swapped), COLOUR[..., ::-1])):
        Image.fromarray(COLOUR).save(png := io.BytesIO(), "PNG", icc_profile=profile)
        assert_shows(png.getvalue(), expected)
        assert (reading_of(png.getvalue()) == PLAIN) == (profile is srgb)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    Image.fromarray(COLOUR).save(jpeg := io.BytesIO(), "JPEG", progressive=progressive)
    assert_shows(jpeg.getvalue()[:-2], np.asarray(decode(jpeg.getvalue())))
    with pytest.raises(UnreadableError, match="truncated"):
        decode(jpeg.getvalue()[:-60])


def test_a_tiff_that_claims_too_much_is_refused():
    data = bytearray(tiff(deep(GREY, 4095)))
    for entry in (10, 22):
        data[entry + 8 : entry + 12] = struct.pack("<I", 100_000)
    with pytest.raises(UnreadableError, match="limit"):
        decode(bytes(data))


def test_only_files_with_other_pixels_have_other_keys():
    for same in (picture("red"), tiff(COLOUR), TWINS["grey 65535 png"][0], tiff(deep(GREY, 1, np.float32))):
        assert reading_of(same) == PLAIN
    assert str(reading_of(TWINS["colour 12"][0])) == "scale=0,4095"


def test_a_range_is_remembered_and_old_versions_keep_their_vectors(empty, encoder):
    write("in/deep.tif", tiff(deep(COLOUR, 2750)))
    Image.fromarray(COLOUR).save("in/twin.png")
    first = fs.embed(empty, "in", name="set", labels={"id": ["deep.tif"], "label": ["field"]})
    assert "--range" in first.notices[-1]
    before = fs.read(empty, "set").vectors
    assert fs.embed(empty, "in", name="set", range="0,2750").encoded == 1
    rows = fs.read(empty, "set")
    np.testing.assert_allclose(rows.vectors[0], rows.vectors[1], atol=1e-6)
    assert rows.table.to_pylist()[0] == {"id": "deep.tif", "label": "field"}
    assert fs.embed(empty, "in", name="set").changed == 0
    assert (fs.embed(empty, "in", name="set", range="auto").changed, encoder.images) == (1, 3)
    np.testing.assert_array_equal(fs.read(empty, f"set@{first.version}").vectors, before)
    assert not np.allclose(before[0], before[1], atol=1e-4)


@pytest.mark.parametrize("options", [{"range": "5"}, {"range": "9,1"}, {"bands": "0,1,2"}, {"bands": "1,2"}])
def test_wrong_options_are_refused(empty, photos, options):
    with pytest.raises(fs.FeaturestoreError, match=f"--{next(iter(options))} takes"):
        fs.embed(empty, photos, name="set", **options)


def test_each_measure_follows_what_it_names():
    ramp = np.broadcast_to(np.add.outer(*[np.arange(64) // 8 % 2 * 60] * 2)[..., None] + 60, (64, 64, 3))
    plain = measure(ramp.astype(np.uint8), 200, 50)
    assert (plain.brightness, plain.noise, plain.colourfulness) == pytest.approx((120 / 255, 0, 0), abs=1e-5)
    assert (plain.contrast, plain.size, plain.aspect) == pytest.approx((ramp.std() / 255, 100, 4), rel=1e-3)
    noisy = ramp + np.random.default_rng(0).normal(0, 10, (64, 64, 1))
    assert measure(noisy.astype(np.uint8), 1, 1).noise == pytest.approx(10 / 255, rel=0.15)
    soft = Image.fromarray(ramp.astype(np.uint8)).resize((16, 16)).resize((64, 64))
    assert measure(np.asarray(soft), 1, 1).sharpness < plain.sharpness / 2
    assert measure((ramp // 4).astype(np.uint8), 1, 1).sharpness == pytest.approx(plain.sharpness, rel=0.01)
    assert measure((ramp * [1, 0, 0]).astype(np.uint8), 1, 1).colourfulness > 0.2


def test_an_image_to_search_for_is_decoded_as_the_dataset_is(empty):
    for name, pixels in (("a", COLOUR), ("b", COLOUR // 3)):
        write(f"deep/{name}.tif", tiff(deep(pixels, 1000), photometric="rgb"))
    fs.embed(empty, "deep", name="deep", range=(0, 3000))
    write("query.tif", tiff(deep(COLOUR, 1000), photometric="rgb", description="other bytes"))
    hit = fs.search(empty, "deep", image="query.tif").hits[0]
    assert (hit.id, hit.score) == ("a.tif", pytest.approx(1, abs=1e-3))
