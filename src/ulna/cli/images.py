"""Makes an input of an image, as cameras and editors save them."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ulna.cli.tensors import SUFFIXES, quantised
from ulna.graph import Array, Element, InputError, TensorInfo, show_shape

_MODES = {1: "L", 3: "RGB"}
#: The layouts that an input may have, the likeliest first.
_LAYOUTS = "NHWC", "NCHW", "NHW", "HWC", "CHW", "HW"


def load(
    path: Path, info: TensorInfo, mean: Sequence[float], std: Sequence[float]
) -> tuple[Array, list[str]]:
    """The whole image resized to the input and in its type, and what was done to get that."""
    image, steps = _open(path)
    layout = _layout(info)
    sizes = dict(zip(layout, info.shape, strict=True))
    mode = _MODES[sizes.get("C") or 1]
    if image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow wants a palette's transparency to go this way.
        steps.append("dropped the alpha channel")
    if image.mode.removesuffix("A") != mode:
        steps.append(f"converted {image.mode} to {'grey' if mode == 'L' else mode}")
    size = sizes["W"] or image.width, sizes["H"] or image.height
    if size != image.size:
        steps.append(f"resized {image.width}x{image.height} to {size[0]}x{size[1]} (bilinear)")
    pixels = np.asarray(image.convert(mode).resize(size, Image.Resampling.BILINEAR))
    array, step = _scaled(np.atleast_3d(pixels), info, mean, std)
    planes = array.transpose(2, 0, 1) if "CHW" in layout else array
    shape = [{"N": 1, "H": size[1], "W": size[0], "C": array.shape[2]}[axis] for axis in layout]
    return planes.reshape(shape), [*steps, step, f"laid out as {layout}"]


def _open(path: Path) -> tuple[Image.Image, list[str]]:
    """The image upright and with eight bits a channel."""
    try:
        # Pillow warns of flaws in metadata, and of sizes that today's cameras reach.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
            is_turned = opened.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            image = ImageOps.exif_transpose(opened)
    except UnidentifiedImageError as error:
        remedy = f"give a PNG or JPEG image, or numbers in a {', '.join(SUFFIXES)} file"
        raise InputError("this is no image of a known format", remedy) from error
    except (SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image ({error})") from error
    steps = ["turned upright by its EXIF tag"] if is_turned else []
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them.
        levels = np.asarray(image)
        if image.mode == "F" or levels.min() < 0 or levels.max() > 0xFFFF:
            raise InputError("this image has no known range", "save its numbers as a .npy file")
        image = Image.fromarray(np.rint(levels / 257).astype(np.uint8))
        steps.append("scaled 16 bits to 8")
    return image, steps


def _layout(info: TensorInfo) -> str:
    for layout in _LAYOUTS:
        sizes = dict(zip(layout, info.shape, strict=False))
        if len(layout) != len(info.shape) or sizes.get("C", 1) not in _MODES:
            continue
        # Without a channel axis, only a first axis of 1 tells a batch from an image's height.
        has_batch = info.shape[0] in (1, None)
        if not {0, 1} & {sizes["H"], sizes["W"]} and (
            len(layout) == 4 or has_batch == ("N" in layout)
        ):
            return layout
    cause = f"input {info.name!r} of shape {show_shape(info.shape)} is no image of 1 or 3 channels"
    raise InputError(cause, "give its numbers in a .npy file")


def _scaled(
    pixels: Array, info: TensorInfo, mean: Sequence[float], std: Sequence[float]
) -> tuple[Array, str]:
    element, is_asked = Element(info.dtype, info.quantization), bool(mean or std)
    if not is_asked and element.is_integer and info.dtype.itemsize == 1:
        limits = np.iinfo(info.dtype)
        array = (pixels.astype(np.int16) + limits.min).astype(info.dtype)
        return array, f"pixels as {info.dtype} from {limits.min} to {limits.max}"
    if not element.real.is_float:
        if is_asked or not element.is_integer:
            raise InputError(f"cannot scale pixels for input {info.name!r} of plain {info.dtype}")
        return pixels.astype(info.dtype), f"pixels as {info.dtype} from 0 to 255"
    mean, std = mean or [0], std or [1]
    if {len(mean), len(std)} - {1, pixels.shape[2]}:
        kind = "grey" if pixels.shape[2] == 1 else "RGB"
        raise InputError(f"input {info.name!r} is {kind}", "give one number for --mean and --std")
    real = (pixels - np.array(mean, np.float32)) / np.array(std, np.float32)
    shown = [",".join(f"{number:g}" for number in numbers) for numbers in (mean, std)]
    step = f"(pixel - {shown[0]}) / {shown[1]}"
    if not is_asked:
        step += ", the default, so set --mean and --std unless the model takes 0 to 255"
    if not info.quantization:
        return real.astype(info.dtype), step
    array, last = quantised(real, info)
    return array, f"{step}; {last}"
