"""What the checker needs to know of an op, under a spelling that the formats share. It never asks for an op's name."""

import enum
import sys
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from graphcheck.engines.needs import RESULT, TENSORFLOW, Needs


class Role(enum.Enum):
    CONVERT = enum.auto()
    """Output 0 holds the real values of input 0, perhaps rounded or clamped to another encoding: Identity, a cast
    between floats, and every kind of quantize, dequantize, requantize and fake-quant."""
    MOVE = enum.auto()
    """Only rearranges or selects elements: reshape, transpose, slice, concat, and casts that are not CONVERT."""
    PASS = enum.auto()
    """Takes a tensor into or out of a loop, a branch or a function."""
    LOOKUP = enum.auto()
    """Gathers from the table in input 0 at the indices in input 1, along `attrs["axis"]`."""
    COMPARE = enum.auto()
    """Has a kink or a jump where its operands meet: comparisons, minimum, maximum and clip."""
    MONOTONE = enum.auto()
    """A strictly increasing function of each element: exp, log, sqrt, sigmoid, tanh."""
    SOFTMAX = enum.auto()
    """Softmax or log-softmax over the last axis."""
    ARGMAX = enum.auto()
    """Argmax or argmin along `attrs["axis"]`."""
    RANDOM = enum.auto()
    """Draws random numbers, itself or in a function that it calls."""
    OTHER = enum.auto()


def role_table(**ops: str) -> dict[str, Role]:
    """The role of each op, from the names of each role's ops."""
    return {op: Role[role] for role, names in ops.items() for op in names.split()}


class Fact(enum.Enum):
    COPIES = enum.auto()
    """Output 0 is input 0, bit for bit."""
    READS_STORE = enum.auto()
    """Gives the present value of the variable in input 0."""
    WRITES_STORE = enum.auto()
    """Changes the variable in input 0."""
    READS_SHAPE = enum.auto()
    """Its result does not depend on the values of its operands."""
    DECODES = enum.auto()
    """Turns codes into floats."""
    ADDS = enum.auto()
    SUBTRACTS = enum.auto()
    MULTIPLIES = enum.auto()
    DIVIDES = enum.auto()
    NEGATES = enum.auto()
    DROPS_SIGN = enum.auto()
    FLOORS = enum.auto()
    JUMPS = enum.auto()
    """Its float result is a step function of its operand."""
    IS_LESS = enum.auto()
    """A comparison that holds where its first operand is the smaller."""
    IS_GREATER = enum.auto()
    IS_EQUAL = enum.auto()
    IS_UNEQUAL = enum.auto()
    CONJOINS = enum.auto()
    DISJOINS = enum.auto()
    INVERTS = enum.auto()
    """And, or and not."""
    SELECTS = enum.auto()
    """Gives its second operand where the first holds, and otherwise the third."""
    CONFINES = enum.auto()
    """Brings an integer of any sign into a range."""
    NEEDS_POSITIVE = enum.auto()
    NORMALISES = enum.auto()
    """Subtracts and multiplies by its attributes, as `landmarks.scaling` gives them."""
    CLIPS = enum.auto()
    """Gives the nearest value within one bound or two."""
    SPLITS_TEXT = enum.auto()
    FORKS = enum.auto()
    """Only one of its outputs has a value in a run."""
    IS_INPUT = enum.auto()
    """It is meant to be fed, though it need not be."""
    TRAINS = enum.auto()
    """Is in training mode."""
    APPROXIMATED = enum.auto()
    """Runtimes compute it from polynomials or tables, to an absolute error and not to a relative one."""
    GATES = enum.auto()
    """Multiplies its operand by such an approximation, so the error grows with the operand."""
    PICKS = enum.auto()
    """Its integer result is a position: which element is largest, or which ones are kept."""
    RANKS = enum.auto()
    """Gives the largest elements along the last axis, and their positions."""
    LISTS = enum.auto()
    """The length of its result depends on the values of its operands."""

    __hash__ = object.__hash__  # An enum's own is slow.


class Port(enum.Enum):
    """What an operand means."""

    DIVISOR = enum.auto()
    SIZE = enum.auto()
    """A length, a count or an exponent, which only makes sense if it is small."""
    BASE = enum.auto()
    """Is raised to the power of the other operand."""
    STEERS = enum.auto()
    """Decides how long a loop runs."""
    PREDICATE = enum.auto()
    """Decides which branch is taken."""
    INDEX = enum.auto()
    """Looks up one axis of the other operand."""
    INDEX_TUPLE = enum.auto()
    """Looks up several axes of the other operand at once."""
    CLASS = enum.auto()
    """Is less than the next operand."""
    KEY = enum.auto()
    """Is looked up among keys, which `Discovery.keys` gives."""
    BOXES = enum.auto()
    SCORES = enum.auto()
    """Of detections, among which those that overlap are suppressed."""
    MEAN = enum.auto()
    VARIANCE = enum.auto()
    """Of each channel of operand 0 in training, as a batch norm keeps them."""
    FEEDBACK = enum.auto()
    """Weights by which a recurrent op multiplies its own result of the turn before."""
    PADDING = enum.auto()
    """A mask that is set where tokens are hidden."""
    DROP_RATE = enum.auto()
    SAMPLE_RATE = enum.auto()
    AUDIO = enum.auto()
    WAV_FILE = enum.auto()
    NUMBER_AS_TEXT = enum.auto()


@dataclass(frozen=True, slots=True)
class Facts:
    flags: frozenset[Fact] = frozenset()
    ports: Mapping[int, Port] = field(default_factory=dict)
    hands_on: Container[int] = ()
    """The operands whose values come out again, as they are or nearly."""
    kinks: tuple[float, ...] = ()
    """The values of input 0 at which its formula changes."""
    domain: tuple[float, float] | None = None
    """A range well inside the only one on which it is defined."""
    needs: Needs = field(default_factory=dict)

    def __contains__(self, fact: Fact) -> bool:
        return fact in self.flags

    def among(self, operands: Sequence[object]) -> "Facts":
        """With its ports numbered as they are once the optional operands that were left out are dropped."""
        if all(operands):
            return self
        places = {old: new for new, old in enumerate(at for at, operand in enumerate(operands) if operand)}
        places[RESULT] = RESULT
        ports = {places[old]: port for old, port in self.ports.items() if old in places}
        needs = {
            places[old]: need._replace(subject=places[need.subject])
            for old, need in self.needs.items()
            if old in places and need.subject in places
        }
        return replace(self, ports=ports, needs=needs)


_FLAGS = {
    Fact.COPIES: "identity",
    Fact.READS_STORE: "readvariableop readvariable",
    Fact.READS_SHAPE: "shape shapen size rank zeroslike oneslike",
    Fact.DECODES: "dequantize dequantizelinear",
    Fact.ADDS: "add addv2 biasadd",
    Fact.SUBTRACTS: "sub",
    Fact.MULTIPLIES: "mul",
    Fact.DIVIDES: "div realdiv",
    Fact.NEGATES: "neg",
    Fact.DROPS_SIGN: "abs",
    Fact.FLOORS: "floor",
    Fact.JUMPS: "floor ceil round rint sign floordiv floormod mod hardmax thresholdedrelu",
    Fact.IS_LESS: "less lessequal lessorequal",
    Fact.IS_GREATER: "greater greaterequal greaterorequal",
    Fact.IS_EQUAL: "equal",
    Fact.IS_UNEQUAL: "notequal",
    Fact.CONJOINS: "and logicaland",
    Fact.DISJOINS: "or logicalor",
    Fact.INVERTS: "not logicalnot",
    Fact.CONFINES: "mod floormod maximum max clip clipbyvalue abs",
    Fact.NEEDS_POSITIVE: "log log1p sqrt rsqrt",
    Fact.NORMALISES: "scaler",
    Fact.CLIPS: "maximum minimum max min clip clipbyvalue",
    Fact.FORKS: "switch refswitch",
    Fact.IS_INPUT: "placeholderwithdefault",
    Fact.SPLITS_TEXT: "stringsplit stringsplitv2",
    Fact.APPROXIMATED: "sigmoid logistic tanh erf erfc elu selu celu softplus expm1 log1p logsoftmax",
    Fact.GATES: "gelu fastgelu quickgelu biasgelu mish swish",
    Fact.PICKS: "argmax argmin topk topkv2 nonzero bucketize",
    Fact.RANKS: "topk topkv2",
    Fact.LISTS: "nonzero compress unique uniquev2 uniquewithcounts dynamicpartition",
}
_PORTS: dict[str, dict[int, Port]] = {
    "div realdiv floordiv truncatediv mod floormod truncatemod": {1: Port.DIVISOR},
    "reciprocal inv": {0: Port.DIVISOR},
    "fill constantofshape": {0: Port.SIZE},
    "range": dict.fromkeys((0, 1, 2), Port.SIZE),
    "topk topkv2 expand tile leftshift rightshift": {1: Port.SIZE},
    "resize upsample resizebilinear resizenearestneighbor resizebicubic": dict.fromkeys((1, 2, 3), Port.SIZE),
    "pow": {0: Port.BASE, 1: Port.SIZE},
    "switch refswitch": {1: Port.PREDICATE},
    "loopcond": {0: Port.STEERS},
    "gatherelements": {1: Port.INDEX},
    "gathernd": {1: Port.INDEX_TUPLE},
    "embeddinglookup": {0: Port.INDEX},
    "labelencoder categorymapper onehotencoder tfidfvectorizer stringnormalizer hashtablefind hashtablelookup": {
        0: Port.KEY
    },
    "lookuptablefind lookuptablefindv2": {1: Port.KEY},
    "onehot": {0: Port.CLASS},
    "nonmaxsuppression nonmaxsuppressionv2 nonmaxsuppressionv3 nonmaxsuppressionv4 nonmaxsuppressionv5 "
    "combinednonmaxsuppression": {0: Port.BOXES, 1: Port.SCORES},
    "batchnormalization fusedbatchnorm fusedbatchnormv2 fusedbatchnormv3": {3: Port.MEAN, 4: Port.VARIANCE},
    "batchnormwithglobalnormalization": {1: Port.MEAN, 2: Port.VARIANCE},
    "dynamicquantizelstm": {2: Port.FEEDBACK},
    "dropout": {1: Port.DROP_RATE},
    "mfcc": {1: Port.SAMPLE_RATE},
    "decodewav": {0: Port.WAV_FILE},
    "stringtonumber": {0: Port.NUMBER_AS_TEXT},
}
_HANDS_ON: dict[str, Container[int]] = {
    "concat concatv2 concatenation pack merge": range(sys.maxsize),
    "select selectv2 where": (1, 2),
    "tensorarrayscatterv3 tensorarrayreadv3": (2,),
    "switch readvariableop ensureshape placeholderwithdefault resizebilinear resizenearestneighbor resize pad "
    "mirrorpad unpack tensorlistfromtensor tensorlistgetitem arrayfeatureextractor": (0,),
}
_KINKS = {"relu6": (6.0,), "relun1to1": (-1.0, 1.0), "relu1": (-1.0, 1.0), "hardswish": (-3.0, 3.0)}
_DOMAINS = {"asin": (-0.99, 0.99), "acos": (-0.99, 0.99), "atanh": (-0.99, 0.99), "acosh": (1.01, 4.0)}
_RECURRENT = ("lstm", "rnn", "gru", "svdf")
_FUSED = ("activation", "fusedActivationFunction", "fused_ops")


def kind_of(op: str) -> str:
    """`FloorDiv`, `FLOOR_DIV` and `lite.FloorDiv` are all `floordiv`."""
    return op.rpartition(".")[2].replace("_", "").lower()


@cache
def _of_kind(op: str, role: Role, alone: bool) -> Facts:
    kind = kind_of(op)
    flags = {fact for fact, kinds in _FLAGS.items() if kind in kinds.split()}
    if any(word in kind for word in _RECURRENT):
        flags.add(Fact.APPROXIMATED)
    if kind.startswith("nonmaxsuppression") or (kind == "where" and alone):
        flags |= {Fact.PICKS, Fact.LISTS}
    elif kind in ("where", "select", "selectv2"):
        flags.add(Fact.SELECTS)
    ports = next((ports for kinds, ports in _PORTS.items() if kind in kinds.split()), {})
    by_role = (0,) if role in (Role.CONVERT, Role.MOVE, Role.LOOKUP) else ()
    hands_on = next((ports for kinds, ports in _HANDS_ON.items() if kind in kinds.split()), by_role)
    ports = {1: Port.INDEX} if role is Role.LOOKUP else ports
    return Facts(frozenset(flags), ports, hands_on, _KINKS.get(kind, ()), _DOMAINS.get(kind), TENSORFLOW.get(kind, {}))


def facts_of(op: str, role: Role, attrs: Mapping[str, Any], operands: int) -> Facts:
    facts = _of_kind(op, role, operands == 1)
    if role is Role.COMPARE and (ends := tuple(attrs[end] for end in ("min", "max") if end in attrs)):
        return replace(facts, kinks=ends)
    if attrs.get("is_training") is True:
        return replace(facts, flags=facts.flags | {Fact.TRAINS})
    fused = [attrs[name] for name in _FUSED if name in attrs]
    for inner in (each for value in fused for each in (value if isinstance(value, tuple) else (value,))):
        inexact = _of_kind(str(inner), Role.OTHER, True).flags & {Fact.APPROXIMATED, Fact.GATES}
        facts = replace(facts, flags=facts.flags | {Fact.APPROXIMATED}) if inexact else facts
    return facts


def statistics_axis(op: str, attrs: Mapping[str, Any]) -> int:
    """The axis of operand 0 that a `Port.MEAN` runs along."""
    return 1 if kind_of(op) == "batchnormalization" or attrs.get("data_format") in ("NCHW", "NCDHW") else -1
