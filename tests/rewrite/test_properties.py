"""Rewriting never changes the results of a random graph, and copes with large ones."""

import numpy as np
import pytest

import ulna
from support.numbers import assert_matches
from support.tensors import bias_for, f32, int8
from ulna.graph import FLOAT32, Graph, Layer, ModelError, Value, attribute
from ulna.ops import elementwise
from ulna.ops.contraction import Convolution, FullyConnected, MatMul
from ulna.ops.elementwise import Clamp, Convert, add, tanh
from ulna.ops.indexing import Gather
from ulna.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from ulna.ops.pooling import AveragePool, MaxPool
from ulna.ops.reduction import Reduce, Softmax
from ulna.ops.shuffles import BatchToSpace, SpaceToBatch
from ulna.rewrite import prepare


class RandomGraph:
    """Each public method is a step that `grow` may take. One that does not fit is skipped."""

    def __init__(self, seed, kind):
        self.random, self.kind = np.random.default_rng(seed), kind
        shape = tuple(self.random.choice([1, 2, 2, 4, 4, 6], 4).tolist())
        self.sample = kind(*shape).sample(self.random)
        self.values = [kind(*shape).value(None, "x")]

    def _pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def _constant(self, recipe):
        return recipe.constant.value(recipe.sample(self.random))

    def _into(self, x):
        other = int8(scale=self._pick(0.01, 0.05), zero=self._pick(-128, 4)).element
        return self._pick(x.element, other) if x.quantization else FLOAT32

    def _partner(self, x):
        return self._pick(*(value for value in self.values if value.shape == x.shape))

    def transpose(self, x):
        return Transpose()(x, self.random.permutation(x.rank))

    def reshape(self, x):
        sizes = self.random.permutation(x.shape).tolist()
        return Reshape()(x, self._pick(sizes, (*x.shape[:-1], 2, -1), (-1, *x.shape[2:])))

    def broadcast(self, x):
        return Broadcast()(x, [max(size, 2) for size in x.shape])

    def pad(self, x):
        widths = self.random.integers(0, 3, (x.rank, 2))
        widths[self._pick([0, -1], [0, 1])] = 0
        return Pad()(x, widths, self._pick(None, None, self._constant(self.kind())))

    def slice(self, x):
        parts = [self._pick((0, 9, 1), (0, 9, 1), (-1, -99, -1), (-3, 9, 2)) for _ in x.shape]
        return Slice()(x, *zip(*parts, strict=True))

    def gather(self, x):
        return Gather(self._pick(-1, 1))(x, (1, 0))

    def join(self, x):
        return Concat(self._pick(-1, 1))(x, self._partner(x))

    def clamp(self, x):
        return Clamp(self._pick(0, -0.73), self._pick(np.inf, 0.41))(x, into=self._into(x))

    def requantise(self, x):
        return Convert()(Convert()(x), into=self._into(x))

    def arithmetic(self, x):
        op = getattr(elementwise, self._pick("add", "subtract", "multiply", "maximum", "minimum"))
        shape = self._pick((), x.shape[-1:], [self._pick(1, size) for size in x.shape])
        other = self._pick(self._partner(x), self._constant(self.kind(*shape)))
        return op(*self._pick((x, other), (other, x)), into=self._into(x))

    def reduce(self, x):
        op = Reduce(self._pick("mean", "max"), keep_axes=self._pick(True, False))
        return op(x, self.random.integers(x.rank))

    def softmax(self, x):
        return Softmax(self._pick(-1, 1))(x, into=x.element)

    def pool(self, x):
        return self._pick(MaxPool, AveragePool)((2, 2), padding=self._pick("same", "valid"))(x)

    def convolve(self, x):
        weights = self.kind(self._pick(1, 4), 2, self._pick(1, 3), x.shape[-1])
        bias = self._pick(None, self._constant(bias_for(x, weights, weights.shape[0])))
        op = Convolution(strides=self._pick((1, 1), (2, 1)), padding=self._pick("same", "valid"))
        return op(x, self._constant(weights), bias, into=self._into(x))

    def convolve_planes(self, x):
        return Transpose()(self.convolve(Transpose()(x, (0, 2, 3, 1))), (0, 3, 1, 2))

    def convolve_blocks(self, x):
        blocks = SpaceToBatch()(x, (2, 2), self._pick((0, 0, 2, 2), (1, 1, 0, 4)))
        return BatchToSpace()(self.convolve(blocks), (2, 2), self.random.integers(0, 2, 4))

    def dense(self, x):
        return FullyConnected()(x, self._constant(self.kind(4, x.size // x.shape[0])))

    def product(self, x):
        return MatMul()(x, Transpose()(self._partner(x), (*range(x.rank - 2), -1, -2)))


STEPS = [step for name, step in vars(RandomGraph).items() if not name.startswith("_")]


def grow(seed, kind):
    state = RandomGraph(seed, kind)
    values = state.values
    while len(values) < 12:
        x = state._pick(values[-1], values[-1], values[-1], state._pick(*values))
        try:
            value = state._pick(*STEPS, RandomGraph.transpose, RandomGraph.arithmetic)(state, x)
        except ModelError:
            continue
        if value.rank >= 2 and 0 < value.size < 5000:
            values.append(value)
    return Graph((values[0],), (values[-1], state._pick(*values))), state.sample


@pytest.mark.parametrize("kind", [f32, int8])
@pytest.mark.parametrize("seeds", range(0, 300, 50))
def test_results_do_not_change(kind, seeds):
    for seed in range(seeds, seeds + 50):
        graph, x = grow(seed, kind)
        got, expected = (ulna.compile(graph, "CpuRef", optimize=on).run(x) for on in (True, False))
        assert_matches(got, expected)


def chain(x, layers):
    steps = lambda x: Transpose()(x, (1, 0)), tanh, Clamp(-1, 1), Clamp(0)
    for place, layer in enumerate(layers):
        x = steps[place % 4](x)
        attribute([x], (layer,))
    return x


def fan(x, layers):
    branches = [add(Transpose()(x, (1, 0)), float(place % 10 + 1)) for place in range(len(layers))]
    for branch, layer in zip(branches, layers, strict=True):
        attribute([branch], (layer,))
    return Concat(0)(*branches)


@pytest.mark.parametrize(("shape", "nodes"), [(chain, 5000), (fan, 12)])
def test_ten_thousand_layers(shape, nodes):
    x = Value(FLOAT32, (2, 3))
    layers = [Layer(str(place), "step", place) for place in range(10_000)]
    assert len(prepare(Graph((x,), (shape(x, layers),)), [x.shape]).nodes) == nodes


def test_merged_layers_stay_placed_and_the_graph_is_untouched():
    net = ulna.Builder()
    x = net.input("x", (1, 4, 4, 2))
    padded = net.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], name="pad")
    sums = net.convolution(padded, np.ones((3, 3, 3, 2)), name="convolution")
    scaled = net.elementwise("multiply", sums, 2, name="scale")
    net.elementwise("sin", x, name="dead")
    graph = net.build(*(net.clamp(scaled, 0, name=name) for name in ("relu", "twin")))
    before = [node.layers for node in graph.nodes]
    placed = [record.layer for record in ulna.compile(graph, "CpuRef").placement]
    assert placed == ["pad", "convolution", "scale", "relu", "twin"]
    assert [node.layers for node in graph.nodes] == before
