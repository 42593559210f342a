"""Which part of an image `random_resized_crop` and `center_crop` take."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import aiodata as ad
from aiodata import image
from aiodata.image._crops import _random_box
from tests.image.pictures import BILINEAR, assert_close, by_pillow, encode, picture

JPEG = encode(picture(61, 83))


def boxes(height, width, scale=(0.08, 1), ratio=(3 / 4, 4 / 3), count=2000):
    rng = np.random.default_rng(0)
    return np.array([_random_box(height, width, rng, scale, ratio) for _ in range(count)]).T


def test_areas_aspects_and_places_are_uniform():
    top, left, bottom, right = boxes(400, 500, scale=(0.1, 0.3), ratio=(1 / 2, 2))
    rows, columns = bottom - top, right - left
    assert (top.min(), left.min(), bottom.max(), right.max()) == (0, 0, 400, 500)
    for shares in (
        (rows * columns / (400 * 500) - 0.1) / 0.2,
        (np.log2(columns / rows) + 1) / 2,
        top / (400 - rows),
        left / (500 - columns),
    ):
        assert np.sort(shares) == pytest.approx(np.linspace(0, 1, 2000), abs=0.04)


@pytest.mark.parametrize(
    ("size", "box"),
    [((6, 900), [0, 446, 6, 454]), ((900, 6), [446, 0, 454, 6]), ((1, 1), [0, 0, 1, 1])],
)
def test_where_no_draw_fits_the_middle_is_taken(size, box):
    assert boxes(*size, count=5).T.tolist() == [box] * 5


@pytest.mark.parametrize("orientation", [1, 2, 6])
def test_a_random_crop_is_its_box_and_half_are_flipped(each_decoder, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data, flipped = encode(picture(61, 83), exif=exif), 0
    upright = Image.fromarray(image.decode(data))
    for seed in range(60):
        rngs = [np.random.default_rng(seed) for _ in range(3)]
        top, left, bottom, right = _random_box(
            *upright.size[::-1], rngs[0], (0.08, 1), (3 / 4, 4 / 3)
        )
        plain = image.random_resized_crop(data, rngs[1], (45, 50))
        assert_close(plain, upright.resize((50, 45), BILINEAR, (left, top, right, bottom)), 2)
        either = image.random_resized_crop(data, rngs[2], (45, 50), flip=True)
        if not np.array_equal(either, plain):
            assert_close(either, plain[:, ::-1])
            flipped += 1
    assert 20 <= flipped <= 40


def test_a_crop_at_its_own_size_is_flipped_too(each_decoder):
    data = encode(picture(20, 20))
    options = {"scale": (1, 1), "ratio": (1, 1), "flip": True}
    rng, whole = np.random.default_rng(0), np.asarray(by_pillow(data))
    found = {image.random_resized_crop(data, rng, 20, **options).tobytes() for _ in range(10)}
    assert found == {whole.tobytes(), whole[:, ::-1].tobytes()}


def test_threads_give_the_crops_of_one_thread(each_decoder):
    def augment(data, rng):
        return image.random_resized_crop(data, rng, 16, flip=True).tobytes()

    crops, on_threads = (
        list(ad.Dataset.from_iterable([JPEG] * 100).random_map(augment, 0, calls))
        for calls in (None, 4)
    )
    assert on_threads == crops
    assert len(set(crops)) > 95


def test_center_crop(each_decoder):
    whole = by_pillow(JPEG)
    assert_close(image.center_crop(JPEG, (21, 33)), whole.crop((25, 20, 58, 41)))
    resized = whole.resize((54, 40), BILINEAR)
    assert_close(image.center_crop(JPEG, 32, resize=40), resized.crop((11, 4, 43, 36)), 2)
    assert_close(image.center_crop(JPEG, (40, 54), resize=40), resized, 2)


def test_an_image_too_small_for_the_crop_gets_advice_that_works(each_decoder):
    with pytest.raises(ad.InvalidArgumentError, match="pass resize=70"):
        image.center_crop(JPEG, (70, 64))
    assert image.center_crop(JPEG, (70, 64), resize=70).shape == (70, 64, 3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"rng": 0},
        *({"scale": scale} for scale in [0.5, (0, 1), (0.9, 0.1), (8, 100)]),
        *({"ratio": ratio} for ratio in [(0, 1), (1, np.inf), (1, np.nan)]),
    ],
    ids=str,
)
def test_wrong_arguments_are_named(arguments):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(arguments))):
        image.random_resized_crop(JPEG, **{"rng": np.random.default_rng(), "size": 8} | arguments)
