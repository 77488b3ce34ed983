"""The dimensions that are crossed, which formats have which, and one draw from them."""

from dataclasses import dataclass

EVERY = ONNX, GRAPHDEF, TFLITE = ("onnx", "graphdef", "tflite")
FORMATS = {
    (ONNX, ONNX): 9,
    (GRAPHDEF, GRAPHDEF): 4,
    (TFLITE, TFLITE): 4,
    (GRAPHDEF, ONNX): 1,
    (GRAPHDEF, TFLITE): 1,
    (ONNX, TFLITE): 1,
}
"""Those of BEFORE and AFTER, and how often they are drawn."""
PRECISIONS = {
    "float": EVERY,
    "half_weights": EVERY,
    "half_compute": (ONNX, GRAPHDEF),
    "int8_per_tensor": EVERY,
    "int8_per_channel": EVERY,
    "int4_weights": EVERY,
    "static_products": EVERY,
    "static_throughout": EVERY,
    "fake_quant": (GRAPHDEF,),
    "dynamic_range": (ONNX, TFLITE),
}
STATIC = ("static_products", "static_throughout", "fake_quant")
WRAPPERS = {
    "counted_loop": (ONNX,),
    "while_loop": EVERY,
    "v1_loop": (GRAPHDEF,),
    "then_branch": EVERY,
    "else_branch": EVERY,
    "v1_branch": (GRAPHDEF,),
    "function": (ONNX, GRAPHDEF),
    "scan": (ONNX,),
}
STATES = {"fed_state": EVERY, "variable": (GRAPHDEF, TFLITE)}
BLOCKS = {"dense": 2, "residual": 2, "gate": 2, "norm": 2, "attention": 3, "conv": 4}
"""Each with the least rank that it needs."""
_MASKS = ("mask", "infinite_mask", "masked_bias", "inner_mask")
SURROUNDINGS = (*_MASKS, "offset", "neighbour")
HEADS = {
    "values": SURROUNDINGS,
    "softmax": (*_MASKS, "offset"),
    "sigmoid": _MASKS,
    "argmax": (*_MASKS, "offset"),
    "argmin": ("inner_mask", "offset", "neighbour"),
    "ids": (*_MASKS, "offset"),
    "threshold": SURROUNDINGS,
    "top_k": SURROUNDINGS,
    "pixels": (*_MASKS, "neighbour"),
    "list": SURROUNDINGS,
    "several": (*_MASKS, "offset"),
}
"""Each with the surroundings that leave it something to say."""


@dataclass(frozen=True)
class Recipe:
    seed: int
    """Of the weights, and of all the choices too small to be listed here."""
    formats: tuple
    precision: str
    head: str
    blocks: tuple
    shape: tuple
    wrappers: tuple = ()
    """From the outside in."""
    flat_side: str = ""
    """The side, if any, on which loops are unrolled and functions inlined."""
    surrounding: str = "plain"
    state: str = ""
    restructured: bool = True
    """Whether AFTER's arithmetic is rearranged, besides any change of precision."""
    obfuscated: bool = False
    with_data: bool = False
    alteration: str = ""
    """What a property does to both models."""

    def dimensions(self):
        contexts = [*self.wrappers, self.state, self.flat_side and f"flat_{self.flat_side}"]
        contexts += ["nested" * (len(self.wrappers) > 1), self.surrounding * (self.surrounding != "plain")]
        return {
            "format": ["_to_".join(dict.fromkeys(self.formats))],
            "precision": [self.precision],
            "block": list(self.blocks),
            "context": [each for each in contexts if each] or ["plain"],
            "head": [self.head],
            "rewrite": ["restructured" if self.restructured else "same_structure"],
            "options": ["data" if self.with_data else "no_data"],
        }

    def __str__(self):
        shape = "x".join(str(size or "N") for size in self.shape)
        return " ".join([*("+".join(words) for words in self.dimensions().values()), shape])


def _shared(table, formats):
    return [name for name, having in table.items() if set(formats) <= set(having)]


def draw_kind(random):
    """The formats, precision and head. They are kept through redraws, so that the hard ones stay as common."""
    formats = random.choices(list(FORMATS), FORMATS.values())[0]
    precision = random.choice(["float", *_shared(PRECISIONS, formats[1:])])
    return formats, precision, random.choice(["values", "values", *HEADS])


def _draw_wrappers(random, formats):
    choices = _shared(WRAPPERS, formats)
    outer, depth = random.choice(choices), random.choices([0, 1, 2], [4, 4, 2])[0]
    if depth < 2 or outer == "scan":
        return (outer,)[:depth]
    # A function cannot hold v1 control flow, and a second branch would share the first one's flag.
    inner = [each for each in choices if "v1" not in each and not ("branch" in each and "branch" in outer)]
    return outer, random.choice(inner)


def draw_recipe(random, formats, precision, head):
    wrappers = _draw_wrappers(random, formats)
    scanned = "scan" in wrappers
    blocks = random.sample([name for name in BLOCKS if BLOCKS[name] == 2 or not scanned], random.choice([1, 1, 2]))
    if {"attention", "conv"} <= set(blocks):
        blocks.pop()
    rank = max(3 if scanned else random.choice([2, 2, 3]), *(BLOCKS[name] for name in blocks))
    state = random.choice(_shared(STATES, formats) + _shared(STATES, formats)[1:]) if random.random() < 0.15 else ""
    batch = random.choice([1, 4, 8, 16, 24] + [None] * 3 * (not state))
    can_flatten = any("loop" in each or each == "function" for each in wrappers)
    return Recipe(
        seed=random.getrandbits(32),
        formats=formats,
        precision=precision,
        head=head,
        blocks=tuple(blocks),
        shape=(batch, *(random.randint(3, 6) for _ in range(rank - 2)), random.choice([6, 8, 12, 16, 20, 32])),
        wrappers=wrappers,
        flat_side=random.choice(["", "", "", "", "before", "after"]) if can_flatten else "",
        surrounding=random.choice(HEADS[head]) if random.random() < 0.5 else "plain",
        state=state,
        restructured=precision == "float" or random.random() < 0.5,
        obfuscated=random.random() < 0.5,
        with_data=random.random() < (0.5 if precision in STATIC else 0.1),
    )
