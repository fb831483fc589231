"""Exports small PyTorch models for `test_exported.py`, by both of PyTorch's exporters.

pip install torch onnx onnxscript
python tests/exported/make_models.py FOLDER
ULNA_EXPORTED_MODELS=FOLDER pytest tests/exported
"""

import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.main = nn.Sequential(
            *normalised(inputs, outputs, 3, stride), nn.ReLU(), *normalised(outputs, outputs, 3, 1)
        )
        self.side = nn.Sequential(*normalised(inputs, outputs, 1, stride) * (stride > 1))

    def forward(self, x):
        return torch.relu(self.main(x) + self.side(x))


def normalised(inputs, outputs, size, stride):
    norm = nn.BatchNorm2d(outputs)
    for statistic in norm.running_mean, norm.running_var, norm.weight, norm.bias:
        nn.init.uniform_(statistic, 0.5, 1)
    norm.running_mean -= 0.75
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), norm]


def resnet():
    stem = *normalised(3, 16, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)
    return nn.Sequential(*stem, Residual(16, 16, 1), Residual(16, 32, 2), *head)


class VisionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 32, 8, 8), nn.Parameter(torch.randn(1, 1, 32))
        self.norm, self.projections, self.out = (
            nn.LayerNorm(32),
            nn.Linear(32, 96),
            nn.Linear(32, 32),
        )
        self.dense = nn.Sequential(
            nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)
        )

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        heads = self.projections(self.norm(x)).unflatten(-1, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*heads.unbind())
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.dense(x)


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layers = kind(12, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(32, 5)

    def forward(self, x):
        return self.head(self.layers(x)[0]).log_softmax(-1)


class Decoder(nn.Module):
    """What segmentation and generation add: upsampling, skips, and other normalisations."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.GroupNorm(2, 8), nn.SiLU()
        )
        self.inner = nn.Sequential(
            nn.AvgPool2d(2),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2),
            nn.InstanceNorm2d(8),
            nn.PReLU(8),
        )
        self.up = nn.ConvTranspose2d(8, 4, 3, 2, 1, 1)
        self.last = nn.Sequential(nn.Conv2d(20, 8, 1), nn.PixelShuffle(2), nn.Softmax(1))

    def forward(self, x):
        skip = self.first(x)
        inner = self.inner(skip)
        larger = functional.interpolate(inner, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([skip, larger, self.up(inner)], 1))


#: Each model, an input's shape, and the axes that stay open.
MODELS = {
    "resnet": (resnet, (2, 3, 64, 64), (0, 2, 3)),
    "vit": (VisionBlock, (2, 3, 64, 64), (0, 2, 3)),
    "decoder": (Decoder, (2, 3, 64, 64), (0,)),
    "gru": (lambda: Recurrent(nn.GRU), (2, 9, 12), (0,)),
    "lstm": (lambda: Recurrent(nn.LSTM), (2, 9, 12), (0,)),
}


def main(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, (make, shape, axes) in MODELS.items():
        torch.manual_seed(0)
        model, x = make().eval(), (torch.randn(shape),)
        named = {axis: f"axis_{axis}" for axis in (axes if len(shape) == 4 else (0, 1))}
        traced = {"opset_version": 14, "input_names": ["x"], "dynamic_axes": {"x": named}}
        torch.onnx.export(model, x, Path(folder, f"{name}_traced.onnx"), dynamo=False, **traced)
        shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO)]
        torch.onnx.export(model, x, Path(folder, f"{name}_dynamo.onnx"), dynamic_shapes=shapes)


if __name__ == "__main__":
    main(*sys.argv[1:])
