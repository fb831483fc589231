"""Real float models, quantised and run by LiteRT. `pytest -s` shows the figures."""

import numpy as np
import pytest

import ulna
from support import needs
from support.litert import interpreter, invoke
from support.photos import crops
from ulna.formats.tflite.writer import write


def answers(content, samples):
    engine = interpreter(content)
    (end,) = engine.get_input_details()
    scale, zero_point = end["quantization"]
    if scale:
        samples = (
            np.clip(np.rint(x / scale) + zero_point, -128, 127).astype(np.int8) for x in samples
        )
    return np.array([invoke(engine, [sample[None]])[0].argmax() for sample in samples])


def quantised(path, samples):
    content = write(ulna.quantize(ulna.read(path), samples))
    print(f"{path.stem}: {len(content) / path.stat().st_size:.0%} of the size")
    return content


@pytest.mark.parametrize(("name", "side", "divisor"), [("resnet8", 32, 1), ("vww", 96, 255)])
def test_agrees_with_the_float_model_as_often_as_the_published_file(name, side, divisor):
    path = needs.model(f"{name}_f32")
    content = quantised(path, crops(100, side, side, seed=0) / divisor)
    images = crops(1000, side, side, seed=1) / divisor
    expected = answers(path.read_bytes(), images)
    ours, published = (
        (answers(each, images) == expected).mean()
        for each in (content, needs.model(f"{name}_int8").read_bytes())
    )
    print(f"agrees on {ours:.1%}, and the published file on {published:.1%}")
    assert len(content) < 0.4 * path.stat().st_size
    assert ours >= published - 0.01


def test_an_onnx_model():
    path = needs.shared("models", "onnx", "mobilenet_v2_flowers_f32.onnx")
    samples, images = (
        (crops(count, 128, 128, seed) / 127.5 - 1).transpose(0, 3, 1, 2)
        for seed, count in enumerate((60, 300))
    )
    content = quantised(path, samples)
    agreement = (answers(content, images) == answers(write(ulna.read(path)), images)).mean()
    print(f"agrees on {agreement:.1%}")
    assert len(content) < 0.4 * path.stat().st_size
    assert agreement > 0.95


def test_a_hybrid_model_keeps_its_accuracy():
    with np.load(needs.shared("models", "eval", "kws_features.npz")) as data:
        features, labels = (data["x"].astype(np.float32) - 83) * 0.5847029, data["y"]
    right = answers(quantised(needs.model("kws_hybrid"), features[::10]), features) == labels
    unseen = np.delete(right, slice(None, None, 10)).mean()
    print(f"is right on {right.mean():.1%}, and on {unseen:.1%} of those not calibrated on")
    assert right.mean() >= 0.89
