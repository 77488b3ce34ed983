"""ResNet-18 and ResNet-50 as frozen TensorFlow 1 graphs, with the trained weights of timm (Apache-2.0)."""

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from graphcheck.ir import Graph, GraphBuilder

_STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}


def resnet(depth: int, size: int = 224) -> Graph:
    """From `image` to `logits`. A layer's nodes are named `<layer>/...`, such as `layer1.0.conv2/Conv2D`."""
    weights = load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))
    g = GraphBuilder()

    def stored(value, name):
        return g.Identity(g.const(value.copy(), name=name), name=f"{name}/read")

    def padded(x, width, layer):
        return g.Pad(x, [[0, 0], [width, width], [width, width], [0, 0]], name=f"{layer}/Pad")

    def conv(x, layer, norm, stride=1):
        kernel = weights[f"{layer}.weight"].transpose(2, 3, 1, 0)
        # With a stride, SAME pads unevenly, and the weights were trained with even padding.
        explicit = stride > 1 and len(kernel) > 1
        x = g.Conv2D(
            padded(x, len(kernel) // 2, layer) if explicit else x,
            stored(kernel, f"{layer}/weights"),
            strides=[1, stride, stride, 1],
            padding="VALID" if explicit else "SAME",
            name=f"{layer}/Conv2D",
        )
        parts = ("weight", "bias", "running_mean", "running_var")
        statistics = [stored(weights[f"{norm}.{part}"], f"{layer}/{part}") for part in parts]
        return g.FusedBatchNorm(x, *statistics, epsilon=1e-5, is_training=False, name=f"{layer}/FusedBatchNorm")

    def block(x, name, stride):
        count, y = 2 if depth == 18 else 3, x
        for index in range(1, count + 1):
            layer = f"{name}.conv{index}"
            y = conv(y, layer, f"{name}.bn{index}", stride if index == count - 1 else 1)
            if index < count:
                y = g.Relu(y, name=f"{layer}/Relu")
        if f"{name}.downsample.0.weight" in weights:
            x = conv(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return g.Relu(g.Add(y, x, name=f"{layer}/Add"), name=f"{layer}/Relu")

    x = g.Relu(conv(g.input("image", (1, size, size, 3)), "conv1", "bn1", 2), name="conv1/Relu")
    x = g.MaxPool(padded(x, 1, "pool"), ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID", name="pool/MaxPool")
    for stage, blocks in enumerate(_STAGES[depth], 1):
        for index in range(blocks):
            x = block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
    x = g.MatMul(g.Mean(x, [1, 2], name="average/Mean"), stored(weights["fc.weight"].T, "fc/weights"), name="fc/MatMul")
    return g.build(logits=g.BiasAdd(x, stored(weights["fc.bias"], "fc/bias")))
