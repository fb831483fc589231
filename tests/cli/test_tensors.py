"""Files of numbers reach the model as they are, or with a note, or not at all."""

from pathlib import Path

import numpy as np
import pytest

from support.tensors import f32, int8, tensor

X = np.float32([[0.5, -1, 3, 1200]])
QUANTISED = int8(1, 4, scale=0.5, zero=1)


def write(name, content):
    if isinstance(content, bytes):
        Path(name).write_bytes(content)
    elif isinstance(content, dict):
        np.savez(name, **content)
    else:
        np.save(name, content)
    return name


@pytest.mark.parametrize(
    ("name", "content", "note"),
    [
        ("x.npy", X, ""),
        ("x.npy", X.astype(">f4"), ""),
        ("x.npy", X[0], "added a batch axis"),
        ("x.npy", X.astype(np.float64), "converted to float32"),
        ("x.npz", {"any": X}, ""),
        ("x.npz", {"y": X + 1, "x": X}, ""),
        ("a=b.npy", X, ""),
        ("x.bin", X.tobytes(), "read as float32 (1, 4)"),
        ("x.txt", b"0.5 -1\n3 1.2e3", "read as (1, 4)"),
        ("x.csv", b"\xef\xbb\xbf0.5,-1\r\n3,1200\r\n\r\n", ""),
        ("x.txt", "0.5 \N{MINUS SIGN}1 3 1200".encode(), ""),
        ("x.csv", b'"0.5";"-1";"3";"1200";', ""),
        ("x.txt", b"# from np.savetxt\n[[.5, -1,\t+3, 1200]]", ""),
    ],
)
def test_formats(fed, name, content, note):
    got, notes = fed(f32(1, 4), write(name, content))
    np.testing.assert_array_equal(got, X, strict=True)
    assert note in notes


def test_file_may_hold_a_batch(fed):
    batch = np.tile(X, (3, 1))
    np.testing.assert_array_equal(fed(f32(1, 4), write("x.npy", batch))[0], batch)
    raw = write("x.bin", batch.tobytes())
    np.testing.assert_array_equal(fed(f32(1, 4), raw, "--shape", "3,4")[0], batch)


def test_text_keeps_large_integers(fed):
    got, _ = fed(tensor(np.int64, 2), write("x.txt", b"9007199254740993 -1"))
    assert got.tolist() == [9007199254740993, -1]


def test_whole_numbers_are_stored_values(fed):
    got, notes = fed(QUANTISED, write("x.txt", b"-128 0 1.0 127"))
    assert got.tolist() == [[-128, 0, 1, 127]]
    assert "already quantised" in notes


@pytest.mark.parametrize(
    ("name", "content"), [("x.npy", X), ("x.bin", X.tobytes()), ("x.txt", b"0.5 -1 3 1200")]
)
def test_real_numbers_are_quantised_only_on_request(fed, command, echo, name, content):
    assert "pass --quantize" in command("run", echo({"x": QUANTISED}), write(name, content)).error
    got, notes = fed(QUANTISED, name, "--quantize")
    assert got.tolist() == [[2, -1, 7, 127]]
    assert "quantised to int8 with scale 0.5, zero point 1" in notes


@pytest.mark.parametrize(
    ("recipe", "name", "content", "message"),
    [
        (f32(1, 4), "x.npy", b"", "no NumPy file of numbers"),
        (f32(1, 4), "x.npz", b"PK\x03\x04 and no more", "no NumPy file of numbers"),
        (f32(1, 4), "x.npy", np.array([{}]), "pickled"),
        (f32(1, 4), "x.npz", {"x": np.array([{}])}, "pickled"),
        (f32(1, 4), "x.npz", {"a": X, "b": X}, "no array for input 'x': the file holds 'a', 'b'"),
        (f32(1, 4), "x.npy", np.ones((1, 4), np.uint8), "got uint8 (1, 4)"),
        (f32(1, 4), "x.npy", np.array([list("abcd")]), "got <U1"),
        (f32(1, 4), "x.npy", X.astype(np.float64) * 1e300, "cannot hold 5e+299"),
        (f32(1, 3, 4, 4), "x.npy", np.zeros((1, 4, 4, 3), np.float32), "layout looks swapped"),
        (f32(1, 4), "x.bin", X.tobytes() * 2, "got 32 bytes, but input 'x' expects float32 (1, 4)"),
        (f32(1, None), "x.bin", X.tobytes(), "pass --shape x="),
        (f32(1, 4), "x.txt", b"", "got 0 numbers"),
        (f32(1, 4), "x.txt", b"1 2\n3 four", "'four' on line 2 is not a number"),
        (f32(1, 4), "x.csv", b"0,5;1,5;2,5;3,5", "write 0.5 for 0,5"),
        (f32(1, 4), "x.txt", "1 2 3 4".encode("utf-16"), "not UTF-8"),
        (QUANTISED, "x.txt", b"1 2 3 200", "int8, which cannot hold 200"),
        (QUANTISED, "x.txt", b"1 2 3 nan", "cannot hold nan"),
        (QUANTISED, "x.npy", np.ones((1, 4), np.uint8), "subtract 128"),
    ],
)
def test_mistakes(command, echo, recipe, name, content, message):
    error = command("run", echo({"x": recipe}), write(name, content)).error
    assert error.startswith(f"error: {name}: ")
    assert message in error


@pytest.fixture
def pair(echo):
    np.save("one.npy", X)
    np.save("two.npy", X * 2)
    np.savez("named.npz", b=X * 2, a=X)
    np.savez("ordered.npz", X, X * 2)
    np.savez("half.npz", a=X)
    return echo({"a": f32(1, 4), "b": f32(1, 4)})


@pytest.mark.parametrize("files", [["b=two.npy", "a=one.npy"], ["named.npz"], ["ordered.npz"]])
def test_several_inputs(command, pair, files):
    (sample,) = command("run", pair, *files, "--json").json["samples"]
    np.testing.assert_array_equal([output["values"] for output in sample["outputs"]], [X, X * 2])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no input was given; pass a=FILE b=FILE"),
        (["one.npy", "two.npy"], "has 2 inputs; pass a=FILE b=FILE, or one .npz"),
        (["a=one.npy"], "1 for 'a', 0 for 'b'"),
        (["a=one.npy", "c=two.npy"], "no input 'c'; try 'a' or 'b'"),
        (["a=one.npy", "b=three.npy"], "three.npy: cannot read the file"),
        (["half.npz"], "no array for input 'b'"),
    ],
)
def test_mistakes_with_several_inputs(command, pair, files, message):
    assert message in command("run", pair, *files).error
