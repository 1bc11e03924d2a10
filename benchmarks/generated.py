"""Generated models, each of which spends its time in one kind of node. Each comes with its feed."""

import numpy as np
from onnx import TensorProto, helper

from tests.support.nets import Net


def _net(shape, dtype=np.float32):
    net = Net(opset=18, dtype=dtype)
    net.inputs = [net.describe("x", [None, *shape[1:]])]
    return net, {"x": net.random.standard_normal(shape).astype(dtype)}


def _conv(net, x, outputs, inputs, taps, **settings):
    kernel = net.numbers(outputs, inputs, *taps) / np.sqrt(inputs * np.prod(taps))
    pads = [size // 2 for size in taps] * 2
    return net.add("Relu", net.add("Conv", x, kernel, net.numbers(outputs) / 10, pads=pads, **settings))


def spectrogram():
    net, feed = _net((1, 48000, 1))
    spectra = net.add("STFT", "x", np.int64(160), np.hanning(400), np.int64(400))
    power = net.with_axes("ReduceSumSquare", spectra, [-1], keepdims=0)
    return net.model(net.add("MatMul", power, net.numbers(201, 80))), feed


def cubic_decoder():
    net, feed = _net((1, 3, 64, 64))
    doubled = net.add("Resize", _conv(net, "x", 16, 3, (3, 3)), "", [1, 1, 2, 2], mode="cubic")
    return net.model(_conv(net, doubled, 16, 16, (3, 3))), feed


def wide_pool():
    net, feed = _net((1, 3, 128, 128))
    pooled = net.add("MaxPool", _conv(net, "x", 16, 3, (3, 3)), kernel_shape=[15, 15], pads=[7] * 4)
    return net.model(_conv(net, pooled, 16, 16, (1, 1))), feed


def einsum_attention():
    net, feed = _net((1, 256, 256))
    queries, keys, values = (
        net.add("Einsum", "x", net.numbers(256, 4, 64) / 50, equation="bsd,dnh->bsnh") for _ in range(3)
    )
    weights = net.add("Softmax", net.add("Einsum", keys, queries, equation="bsnh,btnh->bnts"))
    mixed = net.add("Einsum", weights, values, equation="bnts,bsnh->btnh")
    return net.model(net.add("Einsum", mixed, net.numbers(4, 64, 256), equation="btnh,nhd->btd")), feed


def quantized_depthwise():
    net, feed = _net((1, 96, 56, 56))
    net.nodes.append(helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]))
    kernel = net.random.integers(0, 256, (96, 1, 3, 3), np.uint8)
    sums = net.add("ConvInteger", "q", kernel, "zero", np.uint8(128), pads=[1] * 4, group=96)
    scaled = net.add("Mul", net.add("Cast", sums, to=TensorProto.FLOAT), "scale")
    return net.model(_conv(net, scaled, 96, 96, (1, 1))), feed


def half_mobile_net():
    net, feed = _net((1, 3, 224, 224), np.float16)
    x = _conv(net, "x", 32, 3, (3, 3), strides=[2, 2])
    for channels in (32, 64, 128):
        x = _conv(net, x, channels, 1, (3, 3), group=channels, strides=[2, 2])
        x = _conv(net, x, 2 * channels, channels, (1, 1))
    return net.model(net.add("GlobalAveragePool", x)), feed


def separable_speech_net():
    net, feed = _net((1, 128, 400))
    x = "x"
    for _ in range(4):
        x = _conv(net, _conv(net, x, 128, 1, (13,), group=128), 128, 128, (1,))
    return net.model(x), feed


def gigabyte():
    """A rewrite changes every weight, and ORT copies each into its blocked layout."""
    net, feed = _net((1, 2048, 4, 4))
    x = "x"
    for _ in range(60):
        x = net.add("Mul", _conv(net, x, 2048, 2048, (1, 1)), [1.1])
    return net.model(_conv(net, x, 10, 2048, (1, 1))), feed
