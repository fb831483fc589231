"""Seeded crops and flips of the shared photos, which stand in for a data set."""

from functools import cache

import numpy as np
from PIL import Image

from support import needs


@cache
def _photos():
    paths = sorted(needs.shared("models", "inputs").glob("*.png"))
    return [Image.open(path).convert("RGB") for path in paths]


def crops(count, height, width, seed):
    """Images `[count, height, width, 3]` of float32 pixels from 0 to 255."""
    random, images = np.random.default_rng(seed), []
    for number in range(count):
        photo = _photos()[number % len(_photos())]
        size = photo.size * random.uniform(0.4, 1, 2)
        corner = (photo.size - size) * random.random(2)
        image = photo.resize((width, height), Image.BILINEAR, box=(*corner, *(corner + size)))
        images.append(np.asarray(image, np.float32)[:, :: random.choice((1, -1))])
    return np.stack(images)
