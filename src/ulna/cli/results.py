"""Describes the outputs of a run: a classifier's top classes, or else a summary."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna.cli.screen import note, say, shorten
from ulna.graph import Array, TensorInfo, constant, show_shape
from ulna.runtime.network import Network

if TYPE_CHECKING:
    from ulna.formats.tflite.metadata import Metadata

_TOP = 5
#: An output with no more entries than this is shown in full.
_MOST_VALUES = 64


class Reporter:
    """Describes the results of one network, sample after sample."""

    def __init__(
        self,
        network: Network,
        labels: Mapping[int, str],
        top: int | None,
        metadata: "Metadata | None",
    ) -> None:
        self.network, self.labels, self.top = network, labels, top
        self.label_count = max(labels, default=-1) + 1
        self.has_checked_labels = not labels
        # The user's labels win over the model's.
        self.axis_labels = metadata.axis_labels if metadata and not labels else {}
        self.value_labels = metadata.value_labels if metadata else {}
        self.announced: set[str] = set()

    def describe(self, results: Sequence[Array]) -> list[dict[str, Any]]:
        reports = list(map(self._output, self.network.outputs, results))
        if not self.has_checked_labels:
            self.has_checked_labels = True
            if not any("labels" in report for report in reports):
                self._check_labels([report["shape"][-1] for report in reports if "top" in report])
        return reports

    def _output(self, info: TensorInfo, array: Array) -> dict[str, Any]:
        report: dict[str, Any] = {
            "name": info.name,
            "shape": array.shape,
            "dtype": str(array.dtype),
        }
        real = constant(array, quantization=info.quantization).real
        if real.dtype.kind == "c":
            real, report["shown"] = np.abs(real), "magnitudes"
        if info.quantization:
            report["shown"] = "dequantised"
        if info.name in self.value_labels and real.size <= _MOST_VALUES:
            names: Mapping[Any, str] = self.labels or self._stored(info, self.value_labels)
            return report | _summary(real) | {"labels": list(map(names.get, real.ravel().tolist()))}
        is_labelled = real.shape[-1:] == (len(self.axis_labels.get(info.name, ())),)
        if self._holds_scores(real, is_labelled):
            labels = self._stored(info, self.axis_labels) if is_labelled else self.labels
            return report | {"top": self._top_classes(real.reshape(-1, real.shape[-1]), labels)}
        return report | _summary(real)

    def _stored(self, info: TensorInfo, labels: Mapping[str, Sequence[str]]) -> dict[int, str]:
        names = labels[info.name]
        if info.name not in self.announced:
            self.announced.add(info.name)
            note(f"the {len(names)} labels of {info.name!r} are from the model's metadata")
        return dict(enumerate(names))

    def _holds_scores(self, real: Array, is_labelled: bool) -> bool:
        """Nothing in a model says that it is a classifier, so go by the shapes and the options."""
        shape = real.shape
        if real.dtype.kind != "f" or real.size < 2 or shape[-1] == 1 or math.prod(shape[1:-1]) > 1:
            return False
        if self.top or is_labelled or shape[-1] == self.label_count:
            return True
        # An autoencoder's output has the shape of its input.
        echoes = any(info.shape[1:] == shape[1:] for info in self.network.inputs)
        return len(self.network.outputs) == 1 and (bool(self.labels) or not echoes)

    def _top_classes(self, scores: Array, labels: Mapping[int, str]) -> list[dict[str, Any]]:
        return [
            {"row": row, "index": index, "label": labels.get(index), "score": entries[index]}
            for row, entries in enumerate(scores.tolist())
            for index in np.argsort(-scores[row], kind="stable")[: self.top or _TOP].tolist()
        ]

    def _check_labels(self, classes: Sequence[int]) -> None:
        if not classes:
            note("warning: the labels are not used, as no output holds a score for each class")
        elif self.label_count not in classes:
            shifted = abs(self.label_count - classes[0]) == 1
            note(
                f"warning: there are {self.label_count} labels for {classes[0]} classes, "
                f"so the names may be wrong{'; is class 0 a background class?' * shifted}"
            )


def _summary(real: Array) -> dict[str, Any]:
    finite = real[np.isfinite(real)]
    summary: dict[str, Any] = {"non_finite": real.size - finite.size}
    if finite.size:
        mean = finite.mean(dtype=np.float64).item()
        summary |= {"min": finite.min().item(), "max": finite.max().item(), "mean": mean}
    return summary | ({"values": real.tolist()} if real.size <= _MOST_VALUES else {})


def show_sample(sample: Mapping[str, Any], titled: bool) -> None:
    """Print what `Reporter.describe` found for one sample."""
    if titled:
        say(f"{', '.join(sample['files'])}:")
    for output in sample["outputs"]:
        if "top" not in output or len(sample["outputs"]) > 1:
            shown = f", {output['shown']}" if "shown" in output else ""
            say(f"{shorten(output['name'])} {show_shape(output['shape'])} {output['dtype']}{shown}")
        (_show_top if "top" in output else _show_summary)(output)


def _show_top(output: Mapping[str, Any]) -> None:
    has_rows, width = output["top"][-1]["row"] > 0, len(str(output["shape"][-1] - 1))
    for entry in output["top"]:
        row = f"row {entry['row']}" if has_rows else ""
        index, label = f"{entry['index']:{width}}", entry["label"] or ""
        say(f"{row}{entry['score']:9.4f}  {index}  {label}".rstrip())


def _show_summary(output: Mapping[str, Any]) -> None:
    figures = [f"{key} {output[key]:.6g}" for key in ("min", "max", "mean") if key in output]
    if output["non_finite"]:
        figures.append(f"{output['non_finite']} NaN or infinite")
    say(f"  {', '.join(figures) or 'empty'}")
    if figures and "values" in output:
        text = np.array2string(np.array(output["values"]), precision=4, suppress_small=True)
        for line in text.splitlines():
            say(f"  {line}".rstrip())
    if output.get("labels"):
        say(f"  {', '.join(label or '?' for label in output['labels'])}")
