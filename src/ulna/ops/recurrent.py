"""Recurrent layers. They take their state as inputs, and give the next state as results.

A layer computes in integers if its input is quantised. Otherwise it computes in float32, whatever
type its weights are stored in.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ulna.graph import FLOAT32, INT32, INT64, Element, Op, Quantization, Value, require
from ulna.ops.checks import require_numbers
from ulna.ops.composite import Composite
from ulna.ops.contraction import Convolution, MatMul
from ulna.ops.elementwise import (
    Clamp,
    Convert,
    Reinterpret,
    add,
    multiply,
    rsqrt,
    shift_right,
    sigmoid,
    subtract,
    tanh,
)
from ulna.ops.movement import Concat, Reshape, Slice, Transpose
from ulna.ops.reduction import Reduce
from ulna.ops.scan import scan

_dense = MatMul(transposed=True)
#: What the activations of an integer LSTM's gates take, and what they give.
_Q3_12, _Q0_15 = (Element(np.int16, Quantization(2.0**-bits)) for bits in (12, 15))


@dataclass(frozen=True, kw_only=True)
class Recurrent(Composite):
    """A layer on one step `[batch, features]`, or on a sequence `[batch, time, features]`.

    Its first result is its hidden state after every step, in the layout of the input.
    """

    #: Any unary op that converts, or `None` for the identity.
    activation: Op | None = tanh
    #: Whether a sequence is `[time, batch, features]`.
    time_major: bool = False
    #: Whether time runs from the last step to the first. The results stay in the input's order.
    backwards: bool = False

    def activate(self, x: Value, into: Element) -> Value:
        return (self.activation or Convert())(x, into=into)

    def batch(self, x: Value) -> int:
        require(x.rank in (2, 3), f"needs a step of rank 2 or a sequence of rank 3, not {x.shape}")
        return x.shape[-2 if self.time_major else 0]

    def repeat(
        self, step: Callable[..., list[Value]], state: Sequence[Value], products: Value
    ) -> list[Value]:
        """Run `step` from a state and one step's input products to the next state, hidden first."""
        if products.rank == 2:
            last = step(*state, products)
            return [last[0], *last]

        def body(*inputs: Value) -> list[Value]:
            following = step(*inputs)
            return [*following, following[0]]

        *last, hidden = scan(body, state, [self._reverse(self._swap(products))])
        return [self._swap(self._reverse(hidden)), *last]

    def _swap(self, x: Value) -> Value:
        return x if self.time_major else Transpose()(x, (1, 0, 2))

    def _reverse(self, x: Value) -> Value:
        stops = (-x.shape[0] - 1, *x.shape[1:])
        return Slice()(x, (-1, 0, 0), stops, (-1, 1, 1)) if self.backwards else x


class Rnn(Recurrent):
    """`hidden = activation(weights @ x + recurrent @ hidden + bias)`, with the last hidden too."""

    def element(self, x: Value, hidden: Value, *weights: Value | None) -> list[Element]:
        require_numbers(x)
        return [hidden.element] * 2

    def expand(
        self, x: Value, hidden: Value, weights: Value, recurrent: Value, bias: Value | None = None
    ) -> list[Value]:
        units = weights.shape[:1]
        _require_shape("weights", weights, (*units, *x.shape[-1:]))
        _require_shape("recurrent weights", recurrent, units * 2)
        _require_shape("hidden state", hidden, (self.batch(x), *units))

        def step(before: Value, product: Value) -> list[Value]:
            total = add(product, _dense(before, recurrent, into=FLOAT32))
            return [self.activate(total, hidden.element)]

        return self.repeat(step, [hidden], _dense(x, weights, bias, into=FLOAT32))


class LstmWeights(NamedTuple):
    """An LSTM's operands after its input and its state. What is left out turns that feature off."""

    #: `[units, features]`. Without the input gate's tensors, that gate is 1 - forget gate (CIFG).
    input_to_input: Value | None = None
    input_to_forget: Value | None = None
    input_to_cell: Value | None = None
    input_to_output: Value | None = None
    #: `[units, outputs]`.
    recurrent_to_input: Value | None = None
    recurrent_to_forget: Value | None = None
    recurrent_to_cell: Value | None = None
    recurrent_to_output: Value | None = None
    #: The peepholes, `[units]`.
    cell_to_input: Value | None = None
    cell_to_forget: Value | None = None
    cell_to_output: Value | None = None
    #: `[units]`. Integers are in units of the input product, or else of `*_norm` / 1024.
    input_bias: Value | None = None
    forget_bias: Value | None = None
    cell_bias: Value | None = None
    output_bias: Value | None = None
    #: `[outputs, units]` and `[outputs]`. Without a projection, there are as many outputs as units.
    projection: Value | None = None
    projection_bias: Value | None = None
    #: The gains of layer normalisation, `[units]`.
    input_norm: Value | None = None
    forget_norm: Value | None = None
    cell_norm: Value | None = None
    output_norm: Value | None = None


@dataclass(frozen=True)
class _Gate:
    weights: Value
    recurrent: Value
    bias: Value
    peephole: Value | None
    norm: Value | None
    #: The type that its products are summed in.
    sums: Element


@dataclass(frozen=True, kw_only=True)
class Lstm(Recurrent):
    """Takes `(x, hidden, cell, *LstmWeights(...))`, and gives `(outputs, hidden, cell)`.

    In integers, the cell is int16 and every product is rounded and saturated to int16 before it
    is added, as in LiteRT and NNAPI. Their older uint8 LSTM rounds a gate's sum only once.
    """

    #: Limits on the magnitude of the cell and of the projection, where 0 is none.
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    #: In integers, the scales of the input, forget, cell and output sums that layer norm takes.
    gate_scales: tuple[float, ...] = (2.0**-12,) * 4
    #: In integers, the quantisation of what the projection takes; by default the hidden state's.
    unprojected: Quantization | None = None

    def element(self, x: Value, hidden: Value, cell: Value, *_: Value | None) -> list[Element]:
        kinds = {value.quantization is None for value in (x, hidden, cell)}
        require(
            len(kinds) == 1 and all(value.element.real.is_float for value in (x, hidden, cell)),
            f"the input and the state must all be float or all be quantised, "
            f"not {x.element}, {hidden.element} and {cell.element}",
        )
        return [hidden.element, hidden.element, cell.element]

    def expand(self, x: Value, hidden: Value, cell: Value, *operands: Value | None) -> list[Value]:
        weights, integer = LstmWeights(*operands), x.quantization is not None
        gates = self._gates(x, hidden, cell, weights)
        units = cell.shape[1]
        joint = _Q3_12 if integer and x.dtype != np.uint8 else FLOAT32
        activated = _Q0_15 if integer else FLOAT32
        # Each gate's weights take up its scale, so that all gates share one matrix product.
        factors = [float(joint.scale() / g.sums.scale()) if joint == _Q3_12 else 1 for g in gates]
        normalised = gates[0].norm is not None
        bias = None if normalised else Concat(0)(*(_bias(gate.bias, integer) for gate in gates))
        products = _dense(x, _stack([gate.weights for gate in gates], factors), bias, into=joint)
        recurrent = _stack([gate.recurrent for gate in gates], factors)

        def step(hidden: Value, cell: Value, product: Value) -> list[Value]:
            sums = add(product, _dense(hidden, recurrent, into=joint))

            def total(place: int, seen: Value) -> Value:
                start = place % len(gates) * units
                part = Slice()(sums, (0, start), (cell.shape[0], start + units), (1, 1))
                return _finish_gate(gates[place], part, seen)

            forget = sigmoid(total(-3, cell), into=activated)
            if len(gates) == 4:
                admit = sigmoid(total(0, cell), into=activated)
            else:
                admit = subtract(1.0, forget, into=activated)
            news = multiply(admit, self.activate(total(-2, cell), activated), into=cell.element)
            cell = _clip(add(multiply(forget, cell, into=cell.element), news), self.cell_clip)
            shown = sigmoid(total(-1, cell), into=activated), self.activate(cell, activated)
            if weights.projection is None:
                return [multiply(*shown, into=hidden.element), cell]
            inner = Element(hidden.dtype, self.unprojected or hidden.quantization)
            projection = weights.projection, weights.projection_bias
            projected = _dense(multiply(*shown, into=inner), *projection, into=hidden.element)
            return [_clip(projected, self.projection_clip), cell]

        return self.repeat(step, [hidden, cell], products)

    def _gates(self, x: Value, hidden: Value, cell: Value, given: LstmWeights) -> list[_Gate]:
        """The input gate unless it is coupled, then the forget, cell and output gates."""
        batch, units, outputs = self.batch(x), cell.shape[-1:], hidden.shape[-1:]
        _require_shape("hidden state", hidden, (batch, *outputs))
        _require_shape("cell state", cell, (batch, *(units if given.projection else outputs)))
        require(min(self.cell_clip, self.projection_clip) >= 0, "a clip cannot be negative")
        if given.projection:
            _require_shape("projection", given.projection, outputs + units)

        def needed(field: str, shape: tuple[int, ...]) -> Value:
            value: Value | None = getattr(given, field)
            require(value, f"the tensor {field} is missing")
            assert value
            require(
                value.quantization or not x.quantization or "bias" in field,
                f"an integer LSTM needs {field} to be quantised, not {value.element}",
            )
            _require_shape(field, value, shape)
            return value

        gates = []
        for name, scale in zip(
            ("input", "forget", "cell", "output"), self.gate_scales, strict=True
        ):
            if name == "input" and not (given.input_to_input or given.recurrent_to_input):
                continue
            peeps = name != "cell" and (given.cell_to_forget or given.cell_to_output)
            norm = needed(f"{name}_norm", units) if any(given[-4:]) else None
            sums = Element(np.int16, Quantization(scale)) if norm and x.quantization else _Q3_12
            gate = _Gate(
                weights=needed(f"input_to_{name}", units + x.shape[-1:]),
                recurrent=needed(f"recurrent_to_{name}", units + outputs),
                bias=needed(f"{name}_bias", units),
                peephole=needed(f"cell_to_{name}", units) if peeps else None,
                norm=norm,
                sums=sums if x.quantization else FLOAT32,
            )
            gates.append(gate)
        return gates


def _finish_gate(gate: _Gate, sums: Value, cell: Value) -> Value:
    """What a gate's activation takes, given the sums of its matrix products."""
    if sums.element != gate.sums:
        sums = (
            Reinterpret(gate.sums)(sums) if sums.quantization else Convert()(sums, into=gate.sums)
        )
    if gate.peephole:
        sums = add(sums, multiply(cell, gate.peephole, into=gate.sums))
    if gate.norm is None:
        return sums
    if not sums.quantization:
        mean = Reduce("mean", keep_axes=True)
        centred = subtract(sums, mean(sums, -1))
        spread = add(mean(multiply(centred, centred), -1), 1e-8)
        return add(multiply(multiply(centred, rsqrt(spread)), gate.norm), gate.bias)
    bias = Reinterpret(Element(gate.bias.dtype, Quantization(gate.norm.element.scale() / 1024)))
    return add(multiply(_standardise(sums), gate.norm), bias(gate.bias), into=_Q3_12)


def _standardise(x: Value) -> Value:
    """Quantised rows at mean 0 and variance 1, by steps that round alike on every device."""
    entries, count = Convert()(_stored(x), into=INT64), np.int64(x.shape[-1])
    total = Reduce("sum", keep_axes=True)
    sums, squares = total(entries, -1), total(multiply(entries, entries), -1)
    spread = Convert()(subtract(multiply(squares, count), multiply(sums, sums)), into=FLOAT32)
    # The reciprocal square root: halve the exponent for a first guess, then use Newton's method.
    root = Reinterpret(FLOAT32)(subtract(0x5F3759DF, shift_right(Reinterpret(INT32)(spread), 1)))
    for _ in range(3):
        root = multiply(root, subtract(1.5, multiply(multiply(spread, root), multiply(root, 0.5))))
    return multiply(Convert()(subtract(multiply(entries, count), sums), into=FLOAT32), root)


@dataclass(frozen=True)
class Svdf(Composite):
    """One step of a filter over time, factored to a low rank. It gives `(output, memory)`.

    `features` is `[filters, inputs]` and `time` is `[filters, steps]`. The memory holds each
    filter's last features, oldest first: `[batch, filters * steps]`. An output sums `rank` filters.
    """

    converts: ClassVar[bool] = True

    rank: int = 1

    def element(self, x: Value, memory: Value, *weights: Value | None) -> list[Element]:
        require_numbers(x)
        return [x.element, memory.element]

    def expand(
        self, x: Value, memory: Value, features: Value, time: Value, bias: Value | None = None
    ) -> list[Value]:
        require(x.rank == time.rank == 2, f"{x.shape} and {time.shape} must both be matrices")
        batch, (filters, steps) = x.shape[0], time.shape
        require(
            self.rank > 0 and filters % self.rank == 0, f"{filters} filters lack rank {self.rank}"
        )
        _require_shape("feature weights", features, (filters, x.shape[1]))
        _require_shape("memory", memory, (batch, filters * steps))
        shape = (batch, filters, steps)
        kept = Slice()(Reshape()(memory, shape), (0, 0, 1), shape, (1, 1, 1))
        newest = Reshape()(_dense(x, features, into=memory.element), (batch, filters, 1))
        after = Concat(2)(kept, newest)
        # With a group for each output, a convolution of one pixel is the sum that is wanted.
        units = filters // self.rank
        pixel = Reshape()(after, (batch, 1, 1, filters * steps))
        taps = Reshape()(time, (units, 1, 1, self.rank * steps))
        sums = Reshape()(Convolution()(pixel, taps, bias, into=FLOAT32), (batch, units))
        return [Convert()(sums), Reshape()(after, memory.shape)]


def _require_shape(role: str, value: Value, shape: tuple[int, ...]) -> None:
    require(value.shape == shape, f"the {role} must have shape {shape}, not {value.shape}")


def _clip(x: Value, limit: float) -> Value:
    return Clamp(-limit, limit)(x) if limit else x


def _stored(x: Value) -> Value:
    return Reinterpret(Element(x.dtype))(x)


def _bias(bias: Value, integer: bool) -> Value:
    return _stored(bias) if integer else Convert()(bias)


def _stack(matrices: Sequence[Value], factors: Sequence[float]) -> Value:
    """The rows of all the matrices. If they are quantised, each one's scales take its factor."""
    if not all(matrix.quantization for matrix in matrices):
        return Concat(0)(*(Convert()(matrix) for matrix in matrices))
    scales, zero_points = [], []
    for matrix, factor in zip(matrices, factors, strict=True):
        require(not matrix.element.axis, f"weights with {matrix.quantization} need them on axis 0")
        scales += [np.broadcast_to(matrix.element.scale() * factor, matrix.shape[:1])]
        zero_points += [np.broadcast_to(matrix.element.zero_point(), matrix.shape[:1])]
    rows = Concat(0)(*map(_stored, matrices))
    return Reinterpret(Element(rows.dtype, Quantization(scales, zero_points, axis=0)))(rows)
