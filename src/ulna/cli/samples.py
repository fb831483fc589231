"""Turns the file arguments of `ulna run` into the inputs of each run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from ulna.cli import tensors
from ulna.cli.files import reading
from ulna.cli.screen import note
from ulna.graph import Array, InputError, TensorInfo, suggest

#: The file that holds each input of one run.
Sample: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Preprocessing:
    """The user's `--mean`, `--std` and `--quantize`. An option that was left out is empty."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    quantize: bool


def group(arguments: Sequence[str], names: Sequence[str]) -> list[Sample]:
    """The samples that arguments of the form `FILE` and `NAME=FILE` make for these inputs."""
    samples, named = [], {name: list[str]() for name in names}
    wanted = " ".join(f"{name}=FILE" for name in names)
    for argument in arguments:
        if not names:
            raise InputError("the model has no inputs", "give no files")
        if matching := [name for name in names if argument.startswith(f"{name}=")]:
            name = max(matching, key=len)
            named[name].append(argument.removeprefix(f"{name}="))
        elif "=" in argument and not os.path.lexists(argument):
            name = argument.partition("=")[0]
            cause = f"there is no such file, and the model has no input {name!r}"
            raise InputError(cause, suggest(name, names), argument)
        elif len(names) > 1 and not argument.lower().endswith(".npz"):
            remedy = f"pass {wanted}, or one .npz"
            raise InputError(f"the model has {len(names)} inputs", remedy, argument)
        else:
            samples.append((argument,) * len(names))
    if len({len(paths) for paths in named.values()}) > 1:
        counts = ", ".join(f"{len(paths)} for {name!r}" for name, paths in named.items())
        raise InputError(f"each input needs as many files as the others, but there are {counts}")
    samples += zip(*named.values(), strict=True)
    if names and not samples:
        raise InputError("no input was given", f"pass {wanted if len(names) > 1 else 'a FILE'}")
    return samples or [()]


def load(sample: Sample, inputs: Sequence[TensorInfo], how: Preprocessing) -> list[Array]:
    """The sample's arrays. Whatever is done to a file's content is said on stderr."""
    arrays = []
    for place, (name, info) in enumerate(zip(sample, inputs, strict=True)):
        path, is_shared = Path(name), sample.count(name) > 1
        with reading(path):
            if path.suffix.lower() in tensors.SUFFIXES:
                array, steps = tensors.load(path, info, place if is_shared else None, how.quantize)
                if how.mean or how.std:
                    steps.append("--mean and --std are not applied, as this is no image")
            else:
                from ulna.cli import images  # Pillow is slow to import.

                array, steps = images.load(path, info, how.mean, how.std)
        if steps:
            note(f"{name}{f' for {info.name!r}' * (len(inputs) > 1)}: {'; '.join(steps)}")
        arrays.append(array)
    return arrays
