"""A hand-built network for each layer that Arm NN 20.08 runs."""

import re

from support.pyarmnn.net import Net


def image(layout, height, width, channels, batch=1):
    first = layout == "DataLayout_NCHW"
    return (batch, channels, height, width) if first else (batch, height, width, channels)


def one(kind, shapes, result, *limits, **fields):
    """A layer on inputs of these shapes."""
    return lambda net: net.add(
        kind, [net.input(each, *limits) for each in shapes], result, **fields
    )


def convolution(kind, layout, weights, result, **fields):
    def build(net):
        x = net.input(image(layout, 6, 5, 2))
        held = net.tensor(weights, -0.5, 0.5), net.bias(4)
        common = {"StrideX": 1, "StrideY": 2, "PadLeft": 1, "PadBottom": 1, "BiasEnabled": True}
        return net.add(
            kind, [x], image(layout, *result, 4), *held, DataLayout=layout, **common, **fields
        )

    return build


def fully_connected(transposed):
    def build(net):
        held = net.tensor((3, 8) if transposed else (8, 3), -0.5, 0.5), net.bias(3)
        fields = {"BiasEnabled": True, "TransposeWeightMatrix": transposed}
        return net.add("FullyConnected", [net.input((2, 2, 2, 2))], (2, 3), *held, **fields)

    return build


def batch_normalization(layout):
    def build(net):
        shape, held = image(layout, 3, 4, 2), [net.tensor((2,), 0.5, 1) for _ in range(4)]
        return net.add("BatchNormalization", [net.input(shape)], shape, *held, DataLayout=layout)

    return build


def concat(net):
    shapes = [(2, 1, 3), (2, 2, 3)]
    joined = net.ann.CreateDescriptorForConcatenation(list(map(net.ann.TensorShape, shapes)), 1)
    steps = (1 / 20, 100) if net.dtype == "uint8" else None
    parts = [net.input(shapes[0]), net.input(shapes[1], steps=steps)]
    return net.add("Concat", parts, (2, 3, 3), joined)


def concat_tiles(net):
    tiles = net.descriptor("Concat", 4, 2)
    for view, origin in enumerate([(2, 3), (0, 0), (2, 0), (0, 3)]):
        for axis, start in enumerate(origin):
            tiles.SetViewOriginCoord(view, axis, start)
    return net.add("Concat", [net.input((2, 3)) for _ in range(4)], (4, 6), tiles)


def splitter(net):
    views, sizes = net.descriptor("Splitter", 2, 3), [(2, 1, 4), (2, 2, 4)]
    views.SetViewOriginCoord(1, 1, 1)
    for view, shape in enumerate(sizes):
        for axis, size in enumerate(shape):
            views.SetViewSize(view, axis, size)
    return net.add("Splitter", [net.input((2, 3, 4))], sizes, views)


def detection(regular):
    def build(net):
        inputs = [net.input((1, 12, 4), -1, 1), net.input((1, 12, 3), 0, 1)]
        results = [net.info(shape, "float32") for shape in [(1, 4, 4), (1, 4), (1, 4), (1,)]]
        fields = {"MaxDetections": 4, "DetectionsPerClass": 3, "NumClasses": 2}
        fields |= {"NmsScoreThreshold": 0.3, "NmsIouThreshold": 0.4, "UseRegularNms": regular}
        fields |= {"ScaleX": 9.0, "ScaleY": 10.0, "ScaleW": 4.0, "ScaleH": 5.0}
        return net.add(
            "DetectionPostProcess", inputs, results, net.tensor((12, 4), 0.1, 1), **fields
        )

    return build


def lstm(outputs, **flags):
    def build(net):
        held = net.ann.LstmInputParams()
        sizes = {"InputTo": (4, 5), "RecurrentTo": (4, outputs), "ProjectionW": (outputs, 4)}
        sizes["ProjectionB"] = (outputs,)
        net.kept = []  # The real parameters only point to their tensors.
        for name in sorted(name for name in dir(held) if name.startswith("m_")):
            shape = next((sizes[key] for key in sizes if name[2:].startswith(key)), (4,))
            net.kept.append(net.tensor(shape, -1, 1))
            coupled = flags["CifgEnabled"] and re.search("ToInput|InputGate|InputLayer", name)
            if not coupled:
                setattr(held, name, net.kept[-1])
        inputs = [net.input((2, size)) for size in (5, outputs, 4)]
        results = [(2, 12 if flags["CifgEnabled"] else 16), (2, outputs), (2, 4), (2, outputs)]
        return net.add("Lstm", inputs, results, held, **flags)[1:]  # Not the scratch memory.

    return build


def special(kind, shape, result, **makers):
    """A layer with fields that are objects of the module's."""
    return lambda net: net.add(
        kind, [net.input(shape)], result, **{name: make(net.ann) for name, make in makers.items()}
    )


def stack(net):
    fields = {"Axis": 1, "NumInputs": 3, "InputShape": net.ann.TensorShape((2, 4))}
    return net.add("Stack", [net.input((2, 4)) for _ in range(3)], (2, 3, 4), **fields)


def constant(net):
    (held,) = net.add("Constant", [], (2, 3), net.tensor((2, 3)))
    return net.add("Addition", [net.input((2, 3)), held], (2, 3))


def conversions(net):
    (stored,) = net.add("Quantize", [net.input((9,))], [net.info((9,), "uint8")])
    return [stored, *net.add("Dequantize", [stored], (9,))]


def gather(net):
    indices = net.input((2, 2), dtype="int32", data=[[3, 0], [1, 1]])
    return net.add("Gather", [net.input((4, 3)), indices], (2, 2, 3), Axis=0)


def to_integers(kind, result, **fields):
    return lambda net: net.add(kind, [net.input((3, 4))], [net.info(result, "int32")], **fields)


def fill(net):
    return net.add("Fill", [net.input((2,), dtype="int32", data=[2, 3])], (2, 3), Value=1.5)


def _image_layers(layout):
    def shape(*sizes, **batch):
        return image(layout, *sizes, **batch)

    def layer(kind, before, after, **fields):
        return one(kind, [before], after, DataLayout=layout, **fields)

    x, window = shape(6, 5, 2), {"PoolWidth": 2, "PoolHeight": 3, "StrideX": 2, "StrideY": 2}
    local = {"NormSize": 3, "Alpha": 0.5, "Beta": 0.75, "K": 2.0}
    blocks = {"BlockShape": [2, 3]}
    layers = {
        "convolution": convolution(
            "Convolution2d", layout, shape(3, 2, 2, batch=4), (3, 4), DilationX=2
        ),
        "depthwise": convolution("DepthwiseConvolution2d", layout, (2, 2, 3, 2), (3, 5)),
        "transposed": convolution(
            "TransposeConvolution2d", layout, shape(3, 2, 2, batch=4), (12, 5)
        ),
        "batch-normalization": batch_normalization(layout),
        "global-pool": layer("Pooling2d", x, shape(1, 1, 2), PoolWidth=5, PoolHeight=6),
        "l2-normalization": layer("L2Normalization", x, x),
        "normalization": layer("Normalization", shape(2, 2, 5), shape(2, 2, 5), **local),
        "space-to-depth": layer("SpaceToDepth", shape(4, 6, 2), shape(2, 3, 8), BlockSize=2),
        "depth-to-space": layer("DepthToSpace", shape(2, 3, 8), shape(4, 6, 2), BlockSize=2),
        "space-to-batch": layer(
            "SpaceToBatchNd", x, shape(4, 2, 2, batch=6), PadList=[(1, 1), (0, 1)], **blocks
        ),
        "batch-to-space": layer(
            "BatchToSpaceNd", shape(4, 2, 2, batch=6), x, Crops=[(1, 1), (0, 1)], **blocks
        ),
    }
    for kind in "Max", "Average", "L2":
        for method, rounding, height in ("Exclude", "Floor", 3), ("IgnoreValue", "Ceiling", 4):
            fields = {"PadTop": 1, "PadBottom": 1, "PadLeft": 1, **window}
            fields |= {
                "PoolType": f"PoolingAlgorithm_{kind}",
                "PaddingMethod": f"PaddingMethod_{method}",
            }
            fields["OutputShapeRounding"] = f"OutputShapeRounding_{rounding}"
            layers[f"pool-{kind}-{method}"] = layer("Pooling2d", x, shape(height, 3, 2), **fields)
    for method in "Bilinear", "NearestNeighbor":
        for flag in {}, {"AlignCorners": True}, {"HalfPixelCenters": True}:
            fields = {
                "TargetHeight": 4,
                "TargetWidth": 9,
                "Method": f"ResizeMethod_{method}",
                **flag,
            }
            layers[f"resize-{method}-{''.join(flag)}"] = layer(
                "Resize", x, shape(4, 9, 2), **fields
            )
    return {f"{name}-{layout[-4:]}": build for name, build in layers.items()}


ROWS, CUBE = (3, 4), (2, 3, 4)
#: Layers that Arm NN 20.08 runs on float32 and on uint8.
LAYERS = {
    **_image_layers("DataLayout_NCHW"),
    **_image_layers("DataLayout_NHWC"),
    **{
        name: one(
            "Activation",
            [ROWS],
            ROWS,
            -2 * (name != "Sqrt"),
            Function=f"ActivationFunction_{name}",
            A=0.75,
            B=-0.5,
        )
        for name in (
            [
                "Sigmoid",
                "TanH",
                "Linear",
                "ReLu",
                "BoundedReLu",
                "SoftReLu",
                "LeakyReLu",
                "Abs",
                "Sqrt",
                "Square",
            ]
        )
    },
    **{
        f"unary-{name}": one(
            "ElementwiseUnary", [ROWS], ROWS, 0.2, Operation=f"UnaryOperation_{name}"
        )
        for name in ("Abs", "Exp", "Sqrt", "Rsqrt", "Neg")
    },
    **{
        kind: one(kind, [ROWS, (1, 4)], ROWS, 0.5 if kind == "Division" else -2)
        for kind in (
            ["Addition", "Subtraction", "Multiplication", "Division", "Maximum", "Minimum", "Prelu"]
        )
    },
    **{
        f"arg-{name}": to_integers("ArgMinMax", (4,), Function=f"ArgMinMaxFunction_{name}", Axis=0)
        for name in ("Min", "Max")
    },
    "fully-connected": fully_connected(False),
    "fully-connected-transposed": fully_connected(True),
    "softmax": one("Softmax", [CUBE], CUBE, Beta=0.5, Axis=1),
    "mean": one("Mean", [CUBE], (2, 1, 1), Axis=[1, 2], KeepDims=True),
    "mean-of-all": one("Mean", [CUBE], (1,), KeepDims=False),
    "l2-normalization-of-rows": one("L2Normalization", [ROWS], ROWS, Eps=1e-6),
    "within-channel": one(
        "Normalization",
        [(1, 2, 4, 4)],
        (1, 2, 4, 4),
        NormSize=3,
        Alpha=0.5,
        Beta=0.5,
        K=1.0,
        NormChannelType="NormalizationAlgorithmChannel_Within",
    ),
    "pad": one("Pad", [ROWS], (4, 7), PadList=[(1, 0), (1, 2)], PadValue=7.0),
    "slice": one("Slice", [CUBE], (1, 2, 2), Begin=[1, 0, 2], Size=[1, 2, 2]),
    "strided-slice": one(
        "StridedSlice",
        [CUBE],
        (2, 4),
        Begin=[1, 0, 0],
        End=[2, 3, 0],
        Stride=[1, 2, -1],
        BeginMask=4,
        EndMask=4,
        ShrinkAxisMask=1,
    ),
    "permute": special(
        "Permute", CUBE, (4, 2, 3), DimMappings=lambda ann: ann.PermutationVector((1, 2, 0))
    ),
    "reshape": special("Reshape", CUBE, (6, 4), TargetShape=lambda ann: ann.TensorShape((6, 4))),
    "concat": concat,
    "splitter": splitter,
    "stack": stack,
    "constant": constant,
    "gather": gather,
}
FLOAT_LAYERS = {
    "floor": one("Floor", [ROWS], ROWS),
    "log-softmax": one("LogSoftmax", [CUBE], CUBE, Beta=2.0, Axis=1),
    "instance-normalization": one(
        "InstanceNormalization", [(2, 2, 3, 4)], (2, 2, 3, 4), Gamma=2.0, Beta=0.5
    ),
    "detection-fast": detection(False),
    "detection-regular": detection(True),
    "lstm-coupled": lstm(4, CifgEnabled=True, ActivationFunc=4),
    "lstm-relu6": lstm(4, CifgEnabled=False, ActivationFunc=3, PeepholeEnabled=True),
    "lstm-everything": lstm(
        3,
        CifgEnabled=False,
        ActivationFunc=4,
        PeepholeEnabled=True,
        ProjectionEnabled=True,
        LayerNormEnabled=True,
        ClippingThresCell=0.9,
        ClippingThresProj=0.8,
    ),
    "conversions": conversions,
    "fill": fill,
    "concat-tiles": concat_tiles,
}
NETWORKS = {
    **{f"{name}/float32": build for name, build in (LAYERS | FLOAT_LAYERS).items()},
    **{f"{name}/uint8": build for name, build in LAYERS.items()},
    **{
        f"{name}/{dtype}": LAYERS[name]
        for name in ("convolution-NHWC", "fully-connected", "Addition", "pool-Average-Exclude-NCHW")
        for dtype in ("int8", "int16", "float16")
    },
}


def hand_built(ann, name, backends=("CpuAcc", "CpuRef")):
    net = Net(ann, name.partition("/")[2])
    return net.run(NETWORKS[name](net), backends)
