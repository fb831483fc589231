"""Images as cameras and editors save them reach the model as the pixels that a viewer shows."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from support.tensors import f32, i32, int8, int16, uint8

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
PHOTO = Image.fromarray(PIXELS)
GREY = np.asarray(PHOTO.convert("L"))


@pytest.fixture(autouse=True)
def _photo(command):
    PHOTO.save("photo.png")


@pytest.mark.parametrize(
    ("recipe", "expected", "note"),
    [
        (uint8(1, 4, 6, 3), PIXELS[None], "uint8 from 0 to 255"),
        (int8(1, 4, 6, 3), PIXELS[None] - 128.0, "int8 from -128 to 127"),
        (i32(1, 4, 6, 3), PIXELS[None], "int32 from 0 to 255"),
        (f32(1, 4, 6, 3), PIXELS[None], "(pixel - 0) / 1, the default"),
        (int16(1, 4, 6, 3, scale=0.5), PIXELS[None] * 2.0, "quantised to int16"),
        (uint8(1, 3, 4, 6), PIXELS.transpose(2, 0, 1)[None], "NCHW"),
        (uint8(1, 4, 6, 1), GREY[None, :, :, None], "RGB to grey"),
        (uint8(1, 1, 4, 6), GREY[None, None], "NCHW"),
        (uint8(1, 4, 6), GREY[None], "NHW"),
        (uint8(4, 6, 3), PIXELS, "as HWC"),
        (uint8(None, None, None, 3), PIXELS[None], "NHWC"),
    ],
)
def test_types_and_layouts(fed, recipe, expected, note):
    got, notes = fed(recipe, "photo.png")
    np.testing.assert_array_equal(got, expected.astype(recipe.element.dtype), strict=True)
    assert note in notes


def test_whole_image_is_resized(fed):
    got, notes = fed(uint8(1, 5, 2, 3), "photo.png")
    np.testing.assert_array_equal(got[0], PHOTO.resize((2, 5), Image.BILINEAR))
    assert "resized 6x4 to 2x5" in notes


def test_mean_and_std_for_each_channel(fed):
    got, notes = fed(f32(1, 3, 4, 6), "photo.png", "--mean", "1,2,3", "--std", "4")
    np.testing.assert_array_equal(got[0].transpose(1, 2, 0), (PIXELS - [1.0, 2, 3]) / 4)
    assert "(pixel - 1,2,3) / 4" in notes


def test_normalised_pixels_are_quantised_for_an_eight_bit_model(fed):
    got, _ = fed(uint8(1, 4, 6, 3, scale=0.25, zero=9), "photo.png", "--std", "8")
    np.testing.assert_array_equal(got[0], np.rint(PIXELS / 2) + 9)


def test_exif_rotation(fed):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    PHOTO.save("sideways.jpg", exif=exif)
    got, notes = fed(uint8(1, 6, 4, 3), "sideways.jpg")
    with Image.open("sideways.jpg") as stored:
        np.testing.assert_array_equal(got[0], np.rot90(np.asarray(stored), -1))
    assert "EXIF" in notes


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [
        ("1", "a.png", {}),
        ("L", "a.png", {}),
        ("LA", "a.png", {}),
        ("P", "a.gif", {}),
        ("P", "a.png", {"transparency": b"\x00\x80"}),
        ("RGBA", "A.PNG", {}),
        ("CMYK", "a.tiff", {}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_colour_modes(fed, mode, name, options):
    image = PHOTO.convert(mode)
    image.save(name, **options)
    np.testing.assert_array_equal(fed(uint8(1, 4, 6, 3), name)[0][0], image.convert("RGB"))


@pytest.mark.parametrize("name", ["deep.png", "deep.tiff", "deep.pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(fed, name):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(name)
    np.testing.assert_array_equal(fed(uint8(1, 4, 6), name)[0][0], GREY)


@pytest.mark.parametrize(
    ("recipe", "arguments", "message"),
    [
        (f32(1, 640), ["photo.png"], "photo.png: input 'x' of shape (1, 640) is no image"),
        (f32(1, 4, 6, 1), ["photo.png", "--mean", "1,2,3"], "give one number"),
        (i32(1, 4, 6, 3), ["photo.png", "--std", "2"], "cannot scale pixels"),
        (f32(1, 4, 6, 3), ["cut.png"], "cut.png: cannot read"),
        (f32(1, 4, 6, 3), ["float.tiff"], "no known range"),
        (f32(1, 4, 6, 3), ["echo.tflite"], "no image of a known format"),
    ],
)
def test_mistakes(command, echo, recipe, arguments, message):
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:80])
    PHOTO.convert("F").save("float.tiff")
    assert message in command("run", echo({"x": recipe}), *arguments).error
