"""The models that are timed, and inputs for them."""

import json
from pathlib import Path

import numpy as np

import ulna

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "models"
#: A transformer joins the ONNX models, at this many tokens.
MINILM, TOKENS = "Xenova/all-MiniLM-L6-v2", 128


def find(name: str) -> list[Path]:
    """A file, a model of the corpus, all of its `tflite` or `onnx` models, or `minilm`."""
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        return [Path(hf_hub_download(MINILM, "onnx/model.onnx"))]
    found = [*FOLDER.glob(f"{Path(name).name}/*.*"), *FOLDER.glob(f"*/{Path(name).name}.*")]
    return [Path(name)] if Path(name).is_file() or not found else sorted(found)


def title(model: Path) -> str:
    return "MiniLM" if MINILM.replace("/", "--") in str(model) else model.stem


def inputs_for(model: Path) -> dict[str, np.ndarray]:
    """Seeded noise. An open axis has the corpus's size for it, or else 1 for the batch."""
    listing, random = FOLDER / "shapes.json", np.random.default_rng(0)
    chosen = json.loads(listing.read_text()).get(model.name, {}) if listing.exists() else {}
    inputs = {}
    for value in ulna.read(model).inputs:
        sizes = (size or (TOKENS if axis else 1) for axis, size in enumerate(value.info.shape))
        shape, dtype = chosen.get(value.name) or value.known_shape or tuple(sizes), value.dtype
        if dtype.kind == "f":
            inputs[value.name] = random.random(shape).astype(dtype)
        else:  # Wide integers are tokens or masks, for which 1 is always valid.
            noise = random.integers(0, 256, shape) if dtype.itemsize <= 2 else np.ones(shape)
            inputs[value.name] = noise.astype(dtype)
    return inputs
