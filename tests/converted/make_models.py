"""Writes Keras models with seeded random weights through TensorFlow's own converter.

    python tests/converted/make_models.py FOLDER [ARCHITECTURE...]

It needs `tensorflow-cpu`. `test_converted.py` reads the folder from `ULNA_CONVERTED_MODELS`.
"""

import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

IMAGE = (64, 64, 3)


def classifier(trunk):
    """Logits from a trunk. A softmax over random weights would be flat, and hide faults."""
    pooled = layers.GlobalAveragePooling2D()(trunk.output)
    return keras.Model(trunk.input, layers.Dense(40)(pooled))


def mobilenet_v3():
    make = keras.applications.MobileNetV3Small
    return classifier(make(IMAGE, include_top=False, weights=None, include_preprocessing=False))


def efficientnet():
    make = keras.applications.EfficientNetB0
    return classifier(make(include_top=False, weights=None, input_shape=IMAGE))


def unet():
    def block(x, channels):
        x = layers.Conv2D(channels, 3, padding="same", use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization()(x))
        return layers.Conv2D(channels, 3, padding="same", activation="relu")(x)

    image = keras.Input((32, 32, 3))
    fine = block(image, 8)
    middle = block(layers.MaxPooling2D()(fine), 16)
    coarse = block(layers.MaxPooling2D()(middle), 32)
    x = layers.Conv2DTranspose(16, 3, strides=2, padding="same")(coarse)
    x = block(layers.Concatenate()([x, middle]), 16)
    x = layers.UpSampling2D(interpolation="bilinear")(x)
    x = block(layers.Concatenate()([x, fine]), 8)
    return keras.Model(image, layers.Conv2D(3, 1, activation="softmax")(x))


def recurrent_stack(kind, unroll=False):
    sequence = keras.Input((12, 24), batch_size=1)
    x = layers.Bidirectional(kind(32, return_sequences=True, unroll=unroll))(sequence)
    return keras.Model(sequence, layers.Dense(20)(kind(48, unroll=unroll)(x)))


def transformer():
    tokens = keras.Input((16, 48))
    x = layers.LayerNormalization()(tokens)
    attended = tokens + layers.MultiHeadAttention(4, 12)(x, x)
    x = layers.Dense(96, activation="gelu")(layers.LayerNormalization()(attended))
    return keras.Model(tokens, attended + layers.Dense(48)(x))


ARCHITECTURES = {
    "gru": partial(recurrent_stack, layers.GRU),
    "lstm": partial(recurrent_stack, layers.LSTM),
    "transformer": transformer,
    "unet": unet,
    "mobilenet_v3": mobilenet_v3,
    "efficientnet": efficientnet,
}


def samples(model, name):
    """Inputs that differ in their broad features too, which pooling would not average away."""
    random, shape = np.random.default_rng(0), model.input_shape[1:]
    noise = random.uniform(-0.5, 0.5, (16, *shape))
    data = noise + random.uniform(-0.5, 0.5, (16, *[1] * (len(shape) - 1), shape[-1]))
    return np.float32((data + 1) * 127.5 if name == "efficientnet" else data)


def enliven(model, data):
    """Fit the batch normalisations to the data, or a deep untrained network's signal dies out."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign_add(np.float32(random.normal(0, 0.1, weight.shape)))
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
            # Mostly linear activations, so that rounding errors do not grow from layer to layer.
            layer.gamma.assign(np.float32(random.uniform(0.3, 0.6, layer.gamma.shape)))
            layer.beta.assign_add(np.ones(layer.beta.shape, np.float32))
    model(data, training=True)


def convert(function, data, precision):
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    if precision != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "int8":
        converter.representative_dataset = lambda: ([sample[None]] for sample in data)
    return converter.convert()


def freeze(name, **options):
    """The architecture as a function with its weights built in, and inputs for it."""
    keras.utils.set_random_seed(0)
    model = ARCHITECTURES[name](**options)
    data = samples(model, name)
    enliven(model, data[: model.input_shape[0]])
    traced = tf.function(model).get_concrete_function(tf.TensorSpec(data[:1].shape))
    return convert_variables_to_constants_v2(traced, lower_control_flow=False), data


def write(folder, name):
    function, data = freeze(name)
    np.save(folder / f"{name}.npy", data[:4])
    for precision in "float", "dynamic", "int8":
        if precision == "int8" and name in ("gru", "lstm"):
            function, _ = freeze(name, unroll=True)  # The converter crashes calibrating a loop.
        (folder / f"{name}_{precision}.tflite").write_bytes(convert(function, data, precision))


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    for architecture in sys.argv[2:] or ARCHITECTURES:
        write(destination, architecture)
