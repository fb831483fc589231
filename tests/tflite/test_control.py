"""Subgraphs, variables and signatures, against LiteRT."""

import numpy as np
import pytest

import ulna
from support.litert import File, assert_agrees, interpreter, invoke, options
from support.numbers import assert_matches
from support.saving import assert_same_when_rewritten, rewritten
from support.tensors import f32, given, i32, tensor
from ulna.rewrite import prepare

X, BOOL = f32(2, 3), tensor(bool)


def scale(file, factor):
    file.start_subgraph()
    file.operator("MUL", [file.add(X), file.add([factor])], [X])


def branch(condition):
    file = File()
    table = options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    file.operator("IF", [file.add(condition), file.add(X)], [X], table)
    scale(file, 2.0)
    scale(file, -3.0)
    return file


def loop(limit, body, step=1):
    """`while i < limit: x = body(x); i += step`."""
    file, kinds = File(), [i32(), i32(), X]
    table = options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    file.operator("WHILE", map(file.add, [0, limit, X]), kinds, table)
    file.start_subgraph()
    file.operator("LESS", list(map(file.add, kinds))[:2], [BOOL])
    file.start_subgraph()
    counter, end, x = map(file.add, kinds)
    (counter,) = file.operator("ADD", [counter, file.add(step)], [i32()])
    file.graph.outputs = [counter, end, *body(file, x)]
    return file


def squash(file, x):
    return file.operator("TANH", [x], [X])


def double(file, x):
    return file.operator("CONCATENATION", [x, x], [X], options("ConcatenationOptions"))


def prepared_ops(file):
    graph = ulna.read(file.content())
    return {node.op.name for node in prepare(graph, [x.shape for x in file.inputs]).nodes}


@pytest.mark.parametrize("condition", [True, False, given(True), given(False)])
def test_if(condition):
    assert_agrees(branch(condition))
    assert_same_when_rewritten(branch(condition))
    assert ("If" in prepared_ops(branch(condition))) != isinstance(condition, bool)


@pytest.mark.parametrize(
    ("limit", "body", "becomes"),
    [
        (0, squash, set()),
        (300, squash, {"Scan"}),
        (3, double, set()),
        (given(4), squash, {"While"}),
        (given(3), double, {"While"}),
    ],
)
def test_while(limit, body, becomes):
    assert_agrees(loop(limit, body))
    assert_same_when_rewritten(loop(limit, body))
    assert prepared_ops(loop(limit, body)) & {"Scan", "While"} == becomes


def test_an_endless_loop_is_stopped(monkeypatch):
    monkeypatch.setattr(ulna.limits, "loop_trips", 50)
    file = loop(given(1), squash, step=0)
    with pytest.raises(ulna.LimitError, match=r"WHILE 't0'.*has not ended.*the limit is 50"):
        ulna.load(file.content()).run(*file.inputs)


def test_a_subgraph_that_calls_itself_is_refused():
    file = branch(given(True))
    file.model.subgraphs[0].operators[0].builtinOptions.thenSubgraphIndex = 0
    file.model.subgraphs[0].operators[0].inputs = [0, 0, 1]
    with pytest.raises(ulna.ModelError, match=r"IF 't2'.*call themselves"):
        ulna.read(file.content())


def test_a_fault_in_a_body_is_found_by_reading():
    file = loop(3, lambda file, x: file.operator("ADD", [x, file.add(f32(5).constant)], [X]))
    with pytest.raises(ulna.ModelError, match=r"ADD 't6'.*do not broadcast"):
        ulna.read(file.content())


def test_composite():
    file, table = File(), options("StableHLOCompositeOptions", decompositionSubgraphIndex=1)
    table.name, table.compositeAttributes = "test.triple", [0]
    file.operator("STABLEHLO_COMPOSITE", [file.add(X)], [X], table)
    scale(file, 3.0)
    assert_agrees(file)


def handle(file):
    table = options("VarHandleOptions", container="", sharedName="total")
    (index,) = file.operator("VAR_HANDLE", [], [i32()], table)
    file.graph.tensors[index].type = 13  # RESOURCE
    return index


def accumulate(file, x):
    total = handle(file)
    (before,) = file.operator("READ_VARIABLE", [total], [X])
    (after,) = file.operator("ADD", [before, x], [X])
    file.operator("ASSIGN_VARIABLE", [total, after], [])
    file.graph.outputs = [after]
    return [after]


@pytest.mark.parametrize("place", ["main", "branch", "loop"])
def test_variables(place):
    file = loop(3, accumulate) if place == "loop" else File()
    if place == "main":
        accumulate(file, file.add(X))
    elif place == "branch":
        table = options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
        file.operator("IF", [file.add(given(True)), file.add(X)], [X], table)
        file.start_subgraph()
        accumulate(file, file.add(X))
        scale(file, 2.0)
    table = options("CallOnceOptions", initSubgraphIndex=file.start_subgraph())
    file.operator("ASSIGN_VARIABLE", [handle(file), file.add(X.constant)], [])
    main = file.graph = file.model.subgraphs[0]
    outputs = main.outputs
    file.operator("CALL_ONCE", [], [], table)
    main.outputs, main.operators = outputs, main.operators[-1:] + main.operators[:-1]

    engine, network = interpreter(file.content(), True), ulna.load(file.content())
    expected = [invoke(engine, file.inputs) for _ in range(3)]
    assert not np.allclose(expected[0][-1], expected[1][-1])
    for results in expected:
        assert_matches(network.run(*file.inputs), results)
    network.reset_state()
    assert_matches(network.run(*file.inputs), expected[0])
    assert_same_when_rewritten(file)


def test_signatures():
    file = File()
    squash(file, file.add(X))
    scale(file, 2.0)
    file.model.signatureDefs = [
        options(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=number,
            inputs=[options("TensorMap", name="x", tensorIndex=0)],
            outputs=[options("TensorMap", name="y", tensorIndex=number + 1)],
        )
        for number, key in enumerate(["squash", "double"])
    ]
    graph, engine, (x,) = ulna.read(file.content()), interpreter(file.content()), file.inputs
    saved = interpreter(rewritten(file.content()))
    for key in "squash", "double":
        network = ulna.compile(graph, signature=key)
        assert [info.name for info in network.outputs] == ["y"]
        assert_matches(network.run({"x": x}), [engine.get_signature_runner(key)(x=x)["y"]])
        assert_matches(network.run({"x": x}), [saved.get_signature_runner(key)(x=x)["y"]])
    assert graph.inputs[0].name == "t0"
    with pytest.raises(ulna.InputError, match="no signature 'halve'; try 'squash' or 'double'"):
        ulna.compile(graph, signature="halve")
