"""Builds ResNet-18 by hand from the weights of timm/resnet18.a1_in1k, and classifies a photo.

    pip install "ulna[examples]"
    python examples/resnet18.py PHOTO [LABELS]

LABELS is a text file of ImageNet's class names, one to a line.
"""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import ulna


def resnet18(weights):
    """The network in PyTorch's layout, for any number of images of any size."""
    net = ulna.Builder()

    def convolve(x, name, norm, stride=1):
        filters = weights[f"{name}.weight"]
        margin = filters.shape[-1] // 2
        x = net.convolution(
            x, filters, strides=stride, padding=margin, channels_first=True, name=name
        )
        parts = ("running_mean", "running_var", "weight", "bias")
        statistics = (weights[f"{norm}.{part}"] for part in parts)
        return net.batch_normalization(x, *statistics, channels_first=True, name=norm)

    def block(x, name, stride):
        y = net.activation(convolve(x, f"{name}.conv1", f"{name}.bn1", stride), "relu")
        y = convolve(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return net.activation(net.elementwise("add", x, y), "relu")

    x = net.input("image", (None, 3, None, None))
    x = net.activation(convolve(x, "conv1", "bn1", stride=2), "relu")
    x = net.pool(x, "max", 3, strides=2, padding=1, channels_first=True)
    for stage in range(1, 5):
        x = block(x, f"layer{stage}.0", stride=1 if stage == 1 else 2)
        x = block(x, f"layer{stage}.1", stride=1)
    x = net.fully_connected(net.reduce(x, "mean", (2, 3)), weights["fc.weight"], weights["fc.bias"])
    return net.build(net.softmax(x, name="scores"))


def load_photo(path):
    """The middle of the photo, scaled as the model was trained."""
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = np.asarray(ImageOps.fit(photo, (224, 224), bleed=0.025)) / 255
    planes = ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
    return planes[None].astype(np.float32)


def main():
    parser = argparse.ArgumentParser(description="Classify a photo with ResNet-18.")
    parser.add_argument("photo", type=Path)
    parser.add_argument("labels", type=Path, nargs="?")
    arguments = parser.parse_args()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    ((scores,),) = ulna.compile(resnet18(weights)).run(load_photo(arguments.photo))
    # Some lists start with a class for the background, which this model lacks.
    labels = arguments.labels.read_text().splitlines()[-1000:] if arguments.labels else range(1000)
    for index in scores.argsort()[::-1][:5]:
        print(f"{scores[index]:6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
