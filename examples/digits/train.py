"""Render digits, train a small CNN on them and convert it to a fully int8 TFLite model.

    pip install tensorflow-cpu pillow
    python examples/digits/train.py

Writes digits_int8.tflite, labels.txt and seven.png next to this file, in a few minutes on
two cores. The input `image` is 1x28x28x1 with code = pixel - 128, dark on light or light on
dark. The output `probabilities` is 1x10 with probability = (code + 128) / 256.
"""

from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from tensorflow import keras
from tensorflow.lite.tools import flatbuffer_utils

DIRECTORY = Path(__file__).parent
LABELS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIZE = 28
CANVAS = 112  # Draw large and shrink, as happens to a picture from a paint program.
TRAINING_COUNT = 40_000
HELD_OUT_COUNT = 5_000
EPOCHS = 8
BATCH_SIZE = 64

# The common ways to write each digit. A point is two figures, x then y, on a 10x10 grid with 00
# at the top left. The pen curves through the points and lifts at a comma, which makes a corner.
PEN_STROKES = [
    ["40 12 15 28 59 87 84 71 40", "50 21 14 17 49 78 85 82 60 41"],
    ["40 49", "23 50, 50 59", "22 50, 50 59, 29 89"],
    ["12 30 60 82 65 19, 19 99", "12 40 71 74 48 19 07 26 58 99", "11 50 72 55 19, 19 88"],
    ["11 40 71 63 34, 34 75 87 59 18", "10 80, 80 34, 34 75 87 59 18"],
    ["60 06, 06 96, 60 69", "20 15, 15 95, 70 79", "40 16, 16 96, 63 69", "10 14 35 74, 70 79"],
    ["80 20, 20 14, 14 53 85 78 49 18", "90 20, 20 24, 24 64 87 59 18"],
    ["70 31 15 28 59 87 75 44 16", "60 33 17 39 78 76 55 26"],
    ["10 90, 90 39", "10 80, 80 49, 35 85", "12 10, 10 80, 80 54 49"],
    ["50 21 23 55 87 59 17 35 73 71 50", "50 22 54 72 50, 54 16 28 59 88 86 54"],
    ["81 50 21 13 45 83, 81 79", "82 60 21 13 45 83, 82 85 68 49 18", "71 40 12 34 72, 71 49"],
]


def smooth(points: np.ndarray) -> np.ndarray:
    """Round off a polyline by putting a point on the curve between each pair of points."""
    for _ in range(3):
        padded = np.vstack([2 * points[0] - points[1], points, 2 * points[-1] - points[-2]])
        between = (9 * (padded[1:-2] + padded[2:-1]) - padded[:-3] - padded[3:]) / 16
        points = np.insert(points, range(1, len(points)), between, axis=0)
    return points


def draw_with_pen(draw: ImageDraw.ImageDraw, digit: int, random: np.random.Generator) -> None:
    height = random.uniform(0.45, 0.85) * CANVAS
    extent = np.array([random.uniform(0.45, 0.95) * height, height])
    thickness = round(height * random.uniform(0.025, 0.18))
    # Jitter the grid rather than each stroke, so that strokes that share a point still meet.
    jitter = random.normal(0, 0.035, (10, 10, 2))
    for stroke in random.choice(PEN_STROKES[digit]).split(","):
        cells = np.array([[int(x), int(y)] for x, y in stroke.split()])
        points = cells / 9 - 0.5 + jitter[cells[:, 0], cells[:, 1]]
        points = smooth(points) * extent + CANVAS / 2
        draw.line(points.ravel().tolist(), fill=255, width=thickness)
        for point in points:  # A round nib fills the gaps between thick segments.
            draw.circle(point.tolist(), (thickness - 1) / 2, fill=255)


def draw_with_font(draw: ImageDraw.ImageDraw, digit: int, random: np.random.Generator) -> None:
    font = ImageFont.load_default(random.uniform(0.6, 1.15) * CANVAS)
    centre = (CANVAS / 2, CANVAS / 2)
    draw.text(centre, str(digit), 255, font, anchor="mm", stroke_width=int(random.integers(4)))


def render(digit: int, random: np.random.Generator) -> Image.Image:
    """Draw one distorted digit, white on black, at the size of the canvas."""
    image = Image.new("L", (CANVAS, CANVAS))
    draw_digit = draw_with_pen if random.random() < 0.8 else draw_with_font
    draw_digit(ImageDraw.Draw(image), digit, random)
    shear = random.uniform(-0.25, 0.25)
    image = image.transform(image.size, Image.AFFINE, (1, shear, -shear * CANVAS / 2, 0, 1, 0))
    shift = (random.uniform(-1, 1, 2) * [0.15, 0.1] * CANVAS).tolist()
    return image.rotate(random.uniform(-15, 15), Image.BILINEAR, translate=shift)


def make_examples(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 8-bit images of shape (count, 28, 28, 1) and the digits that they show."""
    random = np.random.default_rng(seed)
    digits = np.arange(count) % 10
    images = np.empty((count, SIZE, SIZE, 1), np.uint8)
    for index, digit in enumerate(digits):
        image = render(digit, random).resize((SIZE, SIZE), Image.BILINEAR)
        coverage = np.asarray(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.7)))) / 255
        # Clipping at zero makes pure black, pure white and no noise common, as in drawings.
        dark, dimming, noise = random.uniform(-1, 1, 3).clip(0) * [80, 80, 12]
        paper, ink = random.permutation([dark, 255 - dimming])
        pixels = paper + (ink - paper) * coverage + random.normal(0, noise, coverage.shape)
        images[index, :, :, 0] = pixels.round().clip(0, 255)
    return images, digits


def train(images: np.ndarray, digits: np.ndarray) -> keras.Model:
    layers = keras.layers
    model = keras.Sequential([keras.Input((SIZE, SIZE, 1))])
    for layer in [
        layers.Conv2D(16, 5, strides=2, padding="same"),
        layers.Conv2D(24, 3, padding="same"),
        layers.MaxPooling2D(),
        layers.Conv2D(48, 3, padding="same"),
        layers.DepthwiseConv2D(3),
        layers.Conv2D(96, 1),
    ]:
        model.add(layer)
        if not isinstance(layer, layers.MaxPooling2D):
            # The converter folds both into the convolution. The default momentum is too slow to
            # settle in so short a training.
            model.add(layers.BatchNormalization(momentum=0.9))
            model.add(layers.ReLU())
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(len(LABELS), activation="softmax"))

    schedule = keras.optimizers.schedules.CosineDecay(0.01, EPOCHS * len(images) // BATCH_SIZE)
    model.compile(keras.optimizers.Adam(schedule), "sparse_categorical_crossentropy")
    model.fit(images / np.float32(255), digits, BATCH_SIZE, EPOCHS, verbose=2)
    return model


def convert(model: keras.Model, images: np.ndarray) -> bytes:
    # A fixed batch keeps shape arithmetic out of the graph.
    image = keras.Input((SIZE, SIZE, 1), batch_size=1)
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, model(image)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    # These span exactly 0 to 1, so the input gets scale 1/255 and zero point -128.
    converter.representative_dataset = lambda: ([one[None] / np.float32(255)] for one in images)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8

    # The converter makes up names such as "StatefulPartitionedCall:0" and has no option for it.
    converted = flatbuffer_utils.read_model_from_bytearray(converter.convert())
    graph, signature = converted.subgraphs[0], converted.signatureDefs[0]
    graph.tensors[graph.inputs[0]].name = signature.inputs[0].name = "image"
    graph.tensors[graph.outputs[0]].name = signature.outputs[0].name = "probabilities"
    return bytes(flatbuffer_utils.convert_object_to_bytearray(converted))


def measure_accuracy(content: bytes, images: np.ndarray, digits: np.ndarray) -> float:
    run = tf.lite.Interpreter(model_content=content).get_signature_runner()
    codes = (images.astype(np.int16) - 128).astype(np.int8)
    predictions = [run(image=one[None])["probabilities"].argmax() for one in codes]
    return float(np.mean(predictions == digits))


def main() -> None:
    keras.utils.set_random_seed(0)
    tf.config.experimental.enable_op_determinism()
    images, digits = make_examples(TRAINING_COUNT, seed=1)
    content = convert(train(images, digits), images[:500])
    (DIRECTORY / "digits_int8.tflite").write_bytes(content)
    (DIRECTORY / "labels.txt").write_text("\n".join(LABELS) + "\n")

    # Seeds of their own keep the sample and the held-out digits out of the training set.
    sample = render(7, np.random.default_rng(2))
    sample.point(lambda pixel: 255 - pixel).save(DIRECTORY / "seven.png")
    accuracy = measure_accuracy(content, *make_examples(HELD_OUT_COUNT, seed=3))
    print(f"int8 accuracy on {HELD_OUT_COUNT} held-out rendered digits: {accuracy:.2%}")


if __name__ == "__main__":
    main()
