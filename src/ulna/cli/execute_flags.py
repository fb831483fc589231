"""The flags of Arm NN's ExecuteNetwork, parsed as it parses them."""

import math
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from ulna.cli.screen import note
from ulna.graph import InputError


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def milliseconds(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError
    return float(text)


def shapes(text: str) -> list[tuple[int, ...]]:
    return [tuple(map(count, names(shape))) for shape in text.replace(";", ":").split(":")]


#: Each flag with its short form, what reads its value (`None` for a switch), and its meaning.
_USED: list[tuple[str, Any, str]] = [
    ("-m --model-path", str, "The model file."),
    ("-c --compute", names, "Backends in order of preference."),
    ("-i --input-name", names, "The inputs, in the order of their files and shapes."),
    ("-o --output-name", names, "The outputs, in the order to give them."),
    ("-d --input-tensor-data", names, "A text or .npy file for each input. By default, zeros."),
    ("-s --input-tensor-shape", shapes, "The inputs' shapes, as in 1,2:3,4."),
    ("-w --write-outputs-to-file", names, "A file for each output, or for each of each run."),
    ("-N --do-not-print-output", None, "Do not print the outputs."),
    ("-q --quantize-input", None, "The input files hold real numbers."),
    ("-l --dequantize-output", None, "Give the outputs as real numbers."),
    ("-I --iterations", count, "How many runs, cycling through the input files."),
    ("-r --threshold-time", milliseconds, "Fail if a run takes more milliseconds."),
    ("-x --subgraph-number", count, "The subgraph of a TFLite model to run."),
    ("-C --compare-output", names, "Compare the outputs with files that -w wrote."),
    (
        "-B --compare-output-with-backend",
        names,
        "Compare the outputs with those of these backends.",
    ),
    ("-A --compare-with-tflite", None, "Compare the outputs with LiteRT's."),
    ("-P --thread-pool-size", count, "Make this many runs at once."),
    ("-n --concurrent", None, "Make the runs on another thread."),
    ("-p --print-intermediate-layers", None, "Print each layer's output."),
    ("-F --print-intermediate-layers-to-file", None, "Save each layer's output."),
    ("-v --visualize-optimized-model", None, "Draw the graph in a .dot file beside the model."),
    ("--serialize-to-armnn", None, "Write the model as an .armnn file beside itself."),
    ("-e --event-based-profiling", None, "Print the time of each step, in JSON."),
    ("--fp16-turbo-mode", None, "On GpuAcc, store inner float tensors as halves."),
    ("--enable-fast-math", None, "Allow coarser float arithmetic."),
    ("--number-of-threads", count, "By default, the cores that are available, up to 4."),
]
_EXECUTORS = "parser", "delegate", "opaquedelegate", "tflite"
#: The flags that mean nothing here, and why. Those that end in `=` take a value.
_UNUSED = {
    "the model's file tells it": ["-f --model-format=", "-y --input-type=", "-z --output-type="],
    "Ulna runs every model itself": ["-T --tflite-executor=", "--armnn-tflite-delegate"],
    "backends are installed as Python packages": ["-b --dynamic-backends-path="],
    "shapes are always inferred": ["--infer-output-shape", "--allow-expanded-dims"],
    "a model with unsupported operators cannot run": ["--parse-unsupported"],
    "tensors are always used in place": ["-R --reuse-buffers", "--import-inputs-if-aligned"],
    "compiled code is always cached": ["--save-cached-network", "--cached-network-filepath="],
    "set ULNA_OPENCL_TUNING": ["--tuning-level="],
    "GpuAcc needs no tuning file": ["--tuning-path=", "--MLGOTuningFilePath="],
    "Ulna has no bfloat16 mode": ["--bf16-turbo-mode"],
    "use `ulna inspect`": ["--output-network-details", "--output-network-details-only"],
    "use `ulna profile --trace`": [
        "-a --enable-external-profiling",
        "--timeline-profiling",
        "-g --file-only-external-profiling",
        "--file-format=",
        "-j --outgoing-capture-file=",
        "-k --incoming-capture-file=",
        "-u --counter-capture-period=",
    ],
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # ExecuteNetwork's status is 1 after wrong usage too.
        raise InputError(message, "see `ulna execute-network --help`")


def parse(arguments: Sequence[str]) -> Namespace:
    """The flags' values. Each one that has no effect is noted."""
    about = "Run a model as Arm NN's ExecuteNetwork does. Its other flags are accepted with a note."
    parser = _Parser("ulna execute-network", description=about, allow_abbrev=False)
    switches, reasons = set(), {}

    def add(forms: str, read: Any, meaning: str) -> str:
        how: dict[str, Any] = {"type": read, "metavar": read and read.__name__.upper()}
        if read is None:
            how = {"action": "store_true"}
            switches.update(forms.split())
        elif read is names:
            how |= {"action": "extend", "default": []}
        elif "--tflite-executor" in forms:
            how["choices"] = _EXECUTORS
        how["required"] = forms.startswith(("-m ", "-c "))
        return parser.add_argument(*forms.split(), help=meaning, **how).dest

    for flag in _USED:
        add(*flag)
    for reason, flags in _UNUSED.items():
        for forms in flags:
            key = add(forms.rstrip("="), str if forms.endswith("=") else None, SUPPRESS)
            reasons[key] = reason
    given = parser.parse_args(list(_plain_switches(arguments or ["--help"], switches)))
    for key, reason in reasons.items():
        if getattr(given, key) not in (None, False):
            note(f"note: --{key.replace('_', '-')} has no effect: {reason}")
    return given


def _plain_switches(arguments: Sequence[str], switches: set[str]) -> Iterator[str]:
    """The arguments with `--switch=true` made `--switch`, and `--switch=false` left out."""
    for argument in arguments:
        flag, _, word = argument.partition("=")
        if flag not in switches or word.lower() not in ("true", "false", "1", "0"):
            yield argument
        elif word.lower() in ("true", "1"):
            yield flag
