"""Turns a network of Arm NN's layers into a file."""

from ulna.formats.armnn.flatbuffer import Record, encode
from ulna.formats.armnn.network import ArmLayer
from ulna.formats.armnn.tensors import Info, Stored


def serialise(layers: list[ArmLayer]) -> bytes:
    """Depthwise weights must be in the old layout, which every release reads."""
    return encode(_file(layers))


def _file(layers: list[ArmLayer]) -> Record:
    indices = {layer: index for index, layer in enumerate(layers)}
    old_weights = any(layer.kind.name == "DepthwiseConvolution2d" for layer in layers)
    return {
        "layers": [_layer(layer, indices) for layer in layers],
        "input_ids": [layer.binding for layer in layers if layer.kind.name == "Input"],
        "output_ids": [layer.binding for layer in layers if layer.kind.name == "Output"],
        # Arm NN 24.05 misreads the Constant layers of a file in the old layout, so that is claimed
        # only where it matters.
        "versions": {"binding_ids": 1, "weights_layout": int(not old_weights)},
    }


def _layer(layer: ArmLayer, indices: dict[ArmLayer, int]) -> Record:
    assert layer.kind.numbers
    tag, number = layer.kind.numbers
    base = {
        "index": indices[layer],
        "name": layer.name,
        "type": number,
        "inputs": [
            {"index": slot, "source": link and (indices[link.source], link.slot)}
            for slot, link in enumerate(layer.inputs)
        ],
        "outputs": [
            {"index": slot, "info": info and _info(info)} for slot, info in enumerate(layer.outputs)
        ],
    }
    held = {name: _stored(stored) for name, stored in layer.held.items()}
    # Each table takes the fields that it has, from either `base` or its bindable wrapper.
    wrapper = {"base": base, "binding": layer.binding}
    table = {"base": base | wrapper, "descriptor": layer.descriptor, "held": held, **held}
    return {"tag": tag, "layer": table}


def _info(info: Info) -> Record:
    per_axis = {} if info.axis is None else {"scales": info.scales, "axis": info.axis}
    common = {"sizes": info.shape, "type": info.type, "scale": info.scales[0]}
    return common | {"offset": info.offset} | per_axis


def _stored(stored: Stored) -> Record:
    width = stored.data.itemsize
    entries = stored.data.ravel().view(f"i{width}")
    return {"info": _info(stored.info), "tag": width.bit_length(), "data": {"entries": entries}}
