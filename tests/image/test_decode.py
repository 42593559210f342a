"""The pixels of `decode`, against Pillow's."""

import io
import random
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import aiodata as ad
from aiodata import image
from aiodata.image import _decoders
from tests.image.pictures import BILINEAR, assert_close, by_pillow, encode, picture

pytestmark = pytest.mark.usefixtures("each_decoder")

JPEGS = {
    "baseline": ("RGB", {}),
    "4:2:2": ("RGB", {"subsampling": 1}),
    "4:4:4": ("RGB", {"subsampling": 0}),
    "progressive": ("RGB", {"progressive": True}),
    "restarts": ("RGB", {"restart_marker_blocks": 3}),
    "stored as RGB": ("RGB", {"keep_rgb": True}),
    "grey": ("L", {}),
    "progressive grey": ("L", {"progressive": True}),
    "CMYK": ("CMYK", {}),
}
ODD_SIZES = [(1, 1), (1, 19), (19, 2), (16, 32), (33, 47), (61, 83)]


def jpegs(kind, sizes):
    mode, options = JPEGS[kind]
    return [encode(picture(*size, mode), **options) for size in sizes]


def random_crop(rng, whole):
    """A crop, and the same as Pillow's box."""
    top, bottom = sorted(rng.sample(range(whole.height + 1), 2))
    left, right = sorted(rng.sample(range(whole.width + 1), 2))
    return (top, left, bottom - top, right - left), (left, top, right, bottom)


def exif_with(orientation, order="<"):
    exif = Image.Exif()
    exif.endian = order
    exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
    return exif.tobytes()


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_and_its_crops_have_exactly_pillows_pixels(kind):
    rng = random.Random(kind)
    for data in jpegs(kind, ODD_SIZES):
        whole = by_pillow(data)
        assert_close(image.decode(data), whole)
        for crop, box in (random_crop(rng, whole) for _ in range(25)):
            assert_close(image.decode(data, crop=crop), whole.crop(box))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("kind", JPEGS)
def test_resizing_is_pillows_at_the_least_scale_that_is_enough(kind, antialias):
    rng, shrinks = random.Random(kind), set()
    for data in jpegs(kind, [*ODD_SIZES, (131, 150)]):
        for crop, box in (random_crop(rng, by_pillow(data)) for _ in range(15)):
            factor = rng.choice([0.4, 1, 1.3, 2, 3, 5, 9])
            height, width = (max(1, int(side / factor) - rng.randrange(2)) for side in crop[2:])
            enough = [n for n in (2, 4, 8) if crop[2] >= n * height and crop[3] >= n * width]
            shrinks.add(shrink := max(enough, default=1))
            scaled = Image.open(io.BytesIO(data))
            scaled.draft(None, (scaled.width // shrink, scaled.height // shrink))
            scaled, box = scaled.convert("RGB"), [edge / shrink for edge in box]
            if antialias:
                expected = scaled.resize((width, height), BILINEAR, box)
            else:
                expected = scaled.transform((width, height), Image.Transform.EXTENT, box, BILINEAR)
            pixels = image.decode(data, crop=crop, size=(height, width), antialias=antialias)
            assert_close(pixels, expected, within=2)
    assert shrinks == {1, 2, 4, 8}


@pytest.mark.parametrize("size", [(100, 75), (50, 37), (25, 18), (3, 140)])
def test_a_scaled_decode_stays_near_a_whole_one(size):
    data = encode(picture(9, 7).resize((151, 203), BILINEAR), quality=95, subsampling=0)
    assert_close(image.decode(data, size=size), by_pillow(data).resize(size[::-1], BILINEAR), 12)


@pytest.mark.parametrize("shade", [0, 77, 255])
def test_a_plain_colour_stays_whatever_the_number_of_taps(shade):
    data = encode(Image.new("L", (3000, 5), shade), quality=100)
    for size in (1, (9, 2), (2, 701), (7, 4000)):
        assert set(image.decode(data, size=size).flat) == {shade}


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *(("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "1")),
        ("WEBP", "RGB"),
        ("WEBP", "RGBA"),
    ],
)
def test_png_and_webp(format, mode):
    data = encode(picture(mode=mode), format)
    whole = by_pillow(data)
    assert_close(image.decode(memoryview(data)), whole)
    assert_close(image.decode(data, crop=(3, 5, 20, 30)), whole.crop((5, 3, 35, 23)))
    assert_close(image.decode(data, size=(9, 14)), whole.resize((14, 9), BILINEAR))


def test_a_palette_with_transparency():
    paletted = picture().quantize(16)
    data = encode(paletted, "PNG", transparency=bytes(range(16)))
    assert_close(image.decode(data), paletted.convert("RGB"))


def test_sixteen_bit_grey_keeps_its_range():
    data = encode(Image.fromarray(np.array([[0, 0x1234, 0xFFFF]], np.uint16)), "PNG")
    assert image.decode(data).tolist() == [[[0] * 3, [0x12] * 3, [255] * 3]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation(format, orientation):
    data = encode(picture(30, 41), format, exif=exif_with(orientation, "<>"[orientation % 2]))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert_close(image.decode(data), upright)
    assert_close(image.decode(data, crop=(1, 4, 20, 9)), upright.crop((4, 1, 13, 21)))
    resized = upright.resize((7, 31), BILINEAR, (4, 1, 13, 21))
    assert_close(image.decode(data, crop=(1, 4, 20, 9), size=(31, 7)), resized, within=2)
    assert_close(image.decode(data, apply_exif_orientation=False), by_pillow(data))


def test_damaged_exif_counts_as_absent():
    stored = by_pillow(encode(picture()))
    for exif in (exif_with(6)[:20], b"Exif\0\0", b"Exif\0\0MM\0*\xff\xff\xff\xff"):
        assert_close(image.decode(encode(picture(), exif=exif, dpi=(72, 72))), stored)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_truncated_file_is_refused_whatever_the_crop(format):
    thumbnail = encode(picture(8, 8))  # whose end is not the file's
    data = encode(picture(), format, exif=exif_with(1) + thumbnail)
    for length in (0, 2, 12, 30, len(data) // 2, len(data) - 20):
        with pytest.raises(ad.DataLossError):
            image.decode(data[:length], crop=(0, 0, 1, 1))


def test_bytes_after_the_end_of_a_jpeg_are_ignored():
    data = encode(picture())
    assert_close(image.decode(data + bytes(100)), by_pillow(data))


def test_any_changed_byte_of_a_png_is_noticed():
    data = encode(picture(4, 4), "PNG")
    for at in range(len(data) - 12):  # the last chunk only marks the end
        with pytest.raises(ad.DataLossError):
            image.decode(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("format", ["JPEG", "WEBP"])
def test_random_damage_gives_pixels_or_our_error(format):
    rng, sound, refused = random.Random(0), encode(picture(20, 20), format, exif=exif_with(6)), 0
    for _ in range(300):
        data = bytearray(sound)
        data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256)])
        try:
            assert image.decode(data, size=8, max_pixels=10_000).shape == (8, 8, 3)
        except (ad.DataLossError, ad.InvalidArgumentError):
            refused += 1
    assert refused > 10


def test_a_path_is_read_and_is_named_if_the_image_is_damaged(tmp_path):
    path, data = tmp_path / "photo.png", encode(picture(), "PNG")
    path.write_bytes(data)
    assert np.array_equal(image.decode(path), image.decode(data))
    jpeg = encode(picture())
    at = jpeg.index(b"\xff\xda") + 6  # a scan's choice of tables, which only decoding checks
    for damaged in (b"", data[:-20], jpeg[:at] + b"\x33" + jpeg[at + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ad.DataLossError, match=r"photo\.png: .*image") as caught:
            image.center_crop(path, 50)
        assert caught.value.path == str(path)
    with pytest.raises(FileNotFoundError):
        image.decode(tmp_path / "absent.png")


def test_another_format_is_named_by_its_first_bytes():
    with pytest.raises(ad.DataLossError, match=r"JPEG, PNG.*<html>"):
        image.decode(b"<html>")


@pytest.mark.parametrize("format", ["AVIF", "BMP", "GIF", "PPM", "TIFF"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_formats_that_hide_under_the_name_of_a_jpeg(format, orientation):
    Image.init()
    if format not in Image.SAVE:
        pytest.skip("this Pillow is too old")
    data = encode(picture(), format, exif=exif_with(orientation))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    assert_close(image.decode(data), upright)
    with pytest.raises(ad.DataLossError):
        image.decode(data[: len(data) // 2])


def test_measurements_are_not_taken_for_colours():
    with pytest.raises(ad.DataLossError, match="no fixed range"):
        image.decode(encode(Image.new("F", (4, 4), 0.5), "TIFF"))


def test_zeros_may_stand_for_the_end_marker_but_not_for_pixels():
    for size in ODD_SIZES:
        data = encode(picture(*size))
        assert_close(image.decode(data[:-2] + bytes(4096)), by_pillow(data))
    for missing in (5, 20, 1000):
        with pytest.raises(ad.DataLossError, match="truncated"):
            image.decode(data[:-missing] + bytes(1 << 16), crop=(0, 0, 1, 1))


@pytest.mark.parametrize("sampling", ["4x2", "2x4"])
@pytest.mark.parametrize("shrink", [1, 2, 4, 8])
def test_a_shrunk_crop_keeps_its_colour_with_rare_sampling(sampling, shrink):
    path = Path(__file__).parents[1] / f"fixtures/images/red_{sampling}.jpg"  # by `cjpeg -sample`
    size = 64 // shrink, 448 // shrink
    pixels = image.decode(path, crop=(0, 64, 64, 448), size=size)
    assert_close(pixels, np.full((*size, 3), (200, 60, 40)), within=2)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_max_pixels_comes_before_decoding(format, monkeypatch):
    data = encode(picture(10, 20), format)
    assert image.decode(data, max_pixels=200).shape == (10, 20, 3)
    with pytest.raises(ad.InvalidArgumentError, match="the result is 20 pixels high"):
        image.decode(data, size=20, max_pixels=200)
    for decoder in (_decoders.KernelDecoder, _decoders.PillowDecoder):
        monkeypatch.delattr(decoder, "decode")
        monkeypatch.delattr(decoder, "exif")
    with pytest.raises(ad.InvalidArgumentError, match=r"10 pixels high and 20 wide.*=199"):
        image.decode(data, size=1, max_pixels=199)


def test_pillows_own_limit_applies_only_where_it_cannot_be_avoided(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    for format in ("JPEG", "PNG"):
        assert image.decode(encode(picture(), format)).shape == (61, 83, 3)
    with suppress(ad.InvalidArgumentError):  # Pillow checks WebP itself, from version 13 on
        assert image.decode(encode(picture(), "WEBP")).shape == (61, 83, 3)


def test_a_small_file_that_claims_a_huge_size():
    data = encode(picture(10, 20)).replace(struct.pack(">HH", 10, 20), b"\xea\x60" * 2, 1)
    with pytest.raises(ad.InvalidArgumentError, match="60000 pixels high"):
        image.decode(data, size=8)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"crop": crop} for crop in [(0, 0, 62, 1), (0, 83, 1, 1), (-1, 0, 5, 5), (0, 0, 0, 5)]),
        *({"crop": crop} for crop in [(0, 0, 5), 5, (0, 0, 2.5, 5)]),
        *({"size": size} for size in [0, 2.5, (1, 2, 3), (4, -1), "ab"]),
        {"max_pixels": None},
        {"data": "photo.jpg"},
    ],
    ids=str,
)
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(arguments))):
        image.decode(**{"data": encode(picture())} | arguments)
