"""Random ops, variables, tables, TensorArrays and TensorLists."""

import numpy as np

from graphcheck.ir import FLOATS, DType
from tests.conformance.cases import any_values, case, exact, scenario
from tests.conformance.draft import INDICES, WIDE_FLOATS

CHANGES = ("Update", "Add", "Sub", "Max", "Min")


def seeds(d):
    return {"seed": d.choice(1, 87654321, 2**40 + 3, -5), "seed2": d.choice(0, 7, 2**35 + 1, -2)}


@case("RandomUniform", rule=exact, weight=2)
def seeded_uniform(d, op):
    return d.op(op, d.indices(d.shape(empty=True)), dtype=d.dtype_for(op, FLOATS, "dtype"), **seeds(d))


@case("RandomUniformInt")
def seeded_integers(d, op):
    dtype = d.choice(*INDICES)
    return d.op(op, d.indices(d.shape()), d.tensor((), dtype, -9, 2), d.tensor((), dtype, 0, 99), **seeds(d))


@scenario("RandomUniform", rule=exact, shapes=False, weight=0.2)
def seeded_uniform_drawn_again(d):
    def draws(tf, total):
        def step(i, total):
            return i + 1, total * 2 + tf.raw_ops.RandomUniform(shape=tf.shape(total) + i * 0, dtype=tf.float32, seed=3)

        return tf.while_loop(lambda i, total: i < 3, step, [0, total], [tf.TensorShape([]), tf.TensorShape(None)])

    return d.traced(draws, d.array(d.shape(1)), functional=False)


@case("RandomStandardNormal", "TruncatedNormal", rule=any_values)
def normal(d, op):
    return d.op(op, d.indices(d.shape()), dtype=d.dtype_for(op, FLOATS, "dtype"))


@case("RandomShuffle", rule=any_values)
def shuffle(d, op):
    return d.op(op, d.tensor(d.shape(), d.dtype_for(op)))


@case("Multinomial")
def certain_multinomial(d, op):
    rows, classes = d.shape(2, 2)
    logits = np.where(np.eye(classes)[d.integers(0, classes - 1, rows)], 1, -np.inf).astype(np.float32)
    return d.op(op, d.feed(logits), d.integer(0, 3), output_dtype=d.choice(*INDICES))


def change_operands(d, op, shape, dtype):
    if "Scatter" not in op:
        return [d.tensor((*shape, 2) if d.rarely() else shape, dtype)]
    rows = d.shape(0, 1)
    return [d.tensor(rows, "int32", 0, shape[0] - 1 + d.rarely()), d.tensor(d.choice(rows + shape[1:], ()), dtype)]


@case("Assign", "AssignAdd", "AssignSub", *(f"Scatter{name}" for name in CHANGES))
def reference_changes(d, op):
    shape, dtype = d.shape(1), d.choice(*WIDE_FLOATS, DType.int32)
    variable = d.VariableV2(shape=shape, dtype=dtype)
    changed = d.op(op, d.Assign(variable, d.tensor(shape, dtype)), *change_operands(d, op, shape, dtype))
    return [changed, d.Neg(variable, controls=[changed])]


@case("Variable", "VariableV2", "IsVariableInitialized", rule=exact)
def shared_references(d, op):
    shape = d.shape(1)
    first, second = (
        d.op("Variable" if op == "Variable" else "VariableV2", shape=shape, dtype="float32", shared_name=name)
        for name in ("v", "w" if d.rarely() else "v")
    )
    before = d.IsVariableInitialized(first)
    assigned = d.Assign(first, d.tensor(shape), controls=[before])
    return [before, d.IsVariableInitialized(second, controls=[assigned]), d.Neg(second, controls=[assigned])]


def assigned_resource(d, shape, dtype=DType.float32):
    """A handle, and the node to wait for before reading it."""
    handle = d.VarHandleOp(shape=shape, dtype=dtype, shared_name="v")
    return handle, d.AssignVariableOp(handle, d.tensor(shape, dtype))


@case("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", *(f"ResourceScatter{name}" for name in CHANGES))
def resource_changes(d, op):
    shape, dtype = d.shape(1), d.choice(*WIDE_FLOATS, DType.int32)
    handle, assigned = assigned_resource(d, shape, dtype)
    before = d.ReadVariableOp(handle, dtype=dtype, controls=[assigned])
    attrs = {"validate_shape": True} if op == "AssignVariableOp" else {}
    changed = d.op(op, handle, *change_operands(d, op, shape, dtype), controls=[before], **attrs)
    return [before, d.ReadVariableOp(handle, dtype=dtype, controls=[changed])]


@scenario(
    *("VarHandleOp", "ReadVariableOp", "VarIsInitializedOp", "VariableShape", "DisableCopyOnRead", "ResourceGather"),
    "ResourceGatherNd",
    rule=exact,
)
def resource_reads(d):
    shape, batch = d.shape(2), d.integer(0, 1)
    _, assigned = assigned_resource(d, shape)
    handle = d.VarHandleOp(shape=shape, dtype="float32", shared_name="v")
    after = {"controls": [d.DisableCopyOnRead(handle, controls=[assigned])]}
    indices = d.tensor(shape[:batch] + d.shape(0, 2), "int32", 0, shape[batch] - 1)
    return [
        d.ReadVariableOp(handle, dtype="float32", **after),
        d.VarIsInitializedOp(handle, **after),
        d.VarIsInitializedOp(d.VarHandleOp(shape=shape, dtype="float32", shared_name="unset")),
        d.VariableShape(handle, out_type=d.choice(*INDICES), **after),
        d.ResourceGather(handle, indices, dtype="float32", batch_dims=batch, **after),
        d.ResourceGatherNd(handle, d.tensor((3, 1), "int64", 0, shape[0] - 1), dtype="float32", **after),
    ]


@case("Assert")
def assertion(d, op):
    x = d.tensor(d.shape())
    return d.Identity(x, controls=[d.Assert(d.feed(not d.rarely()), [d.const(b"x is"), x])])


def register_table(version, table, filler):
    ops = [f"{name}{version}" for name in (table, filler, "LookupTableFind", "LookupTableSize")]

    def lookup(d):
        key, value = d.choice(("string", "int64"), ("int64", "string"), ("int64", "float32"))
        keys = np.unique(d.array((4,), key, 0, 6))
        handle = d.op(ops[0], key_dtype=key, value_dtype=value, use_node_name_sharing=True)
        filled = [d.op(ops[1], handle, d.const(keys), d.const(d.array(keys.shape, value)))]
        found = d.op(ops[2], handle, d.tensor(d.shape(), key, 0, 6), d.tensor((), value), controls=filled)
        return [found, d.op(ops[3], handle, controls=filled)]

    lookup.__name__ = f"{ops[0]}-{ops[1]}"
    scenario(*ops, rule=exact, weight=0.5)(lookup)


for version in ("", "V2"):
    register_table(version, "HashTable", "InitializeTable")
    register_table(version, "MutableHashTable", "LookupTableImport")
    register_table(version, "MutableHashTable", "LookupTableInsert")


def tensor_array(d, version, size, element, **attrs):
    """A function that adds an op on a new TensorArray, and its first flow."""
    d.producer = 25
    handle = d.op(f"TensorArray{version}", size, dtype="float32", element_shape=element, **attrs)
    flow = f"{handle}:1" if version == "V3" else d.const(0.0)
    return (lambda name, *operands, **more: d.op(f"TensorArray{name}{version}", handle, *operands, **more)), flow


def register_tensor_array(version):
    def rows(d):
        element, count = d.shape(0, 2), d.integer(1, 3)
        stated = element if not d.rarely() else None
        attrs = {"dynamic_size": d.flag(), "clear_after_read": d.rarely()}
        on, flow = tensor_array(d, version, count + 2, stated, **attrs)
        flow = on("Scatter", d.permutation(count), d.tensor((count, *element)), flow)
        flow = on("Write", count + d.choice(0, 0, 1, 1, 2, -1), d.tensor(element), flow)
        read = on("Read", d.integer(0, count + 1), flow, dtype="float32")
        gathered = on("Gather", d.permutation(count + 1), flow, dtype="float32", element_shape=element, controls=[read])
        size = on("Size", flow)
        return [read, gathered, d.Identity(size, controls=[on("Close", controls=[gathered, size])])]

    def pieces(d):
        lengths, piece = d.integers(0, 3, d.integer(1, 3)), d.shape(0, 2)
        on, flow = tensor_array(d, version, len(lengths), None)
        flow = on("Split", d.tensor((sum(lengths) + d.rarely(), *piece)), lengths, flow)
        return on("Concat", flow, dtype="float32")

    for build, names in (
        (rows, ("", "Scatter", "Write", "Read", "Gather", "Size", "Close")),
        (pieces, ("Split", "Concat")),
    ):
        build.__name__ += version
        scenario(*(f"TensorArray{name}{version}" for name in names), rule=exact, weight=2)(build)


register_tensor_array("V2")
register_tensor_array("V3")

FLOAT_ELEMENTS = {"element_dtype": "float32"}


def stated_shape(d, element):
    return d.const(-1 if d.rarely() else np.array([d.choice(size, size, -1) for size in element], np.int32))


def new_list(d, op, element, count):
    shape, rows = stated_shape(d, element), d.tensor((count, *element))
    match op:
        case "TensorListReserve":
            return d.op(op, shape, count, **FLOAT_ELEMENTS)
        case "TensorListScatter":
            return d.op(op, rows, d.permutation(count + 1)[:count], shape)
        case "TensorListScatterV2":
            return d.op(op, rows, d.permutation(count), shape, d.choice(-1, count, count + 1, count - 1))
        case "TensorListScatterIntoExistingList":
            return d.op(op, new_list(d, "TensorListReserve", element, 2), rows, d.permutation(count))
        case "TensorListResize":
            return d.op(op, new_list(d, "TensorListFromTensor", element, count), d.integer(1, 4))
    return d.op("TensorListFromTensor", rows, shape)


@case(
    *("TensorListReserve", "TensorListFromTensor", "TensorListScatter", "TensorListScatterV2", "TensorListResize"),
    *("TensorListScatterIntoExistingList", "TensorListSetItem", "TensorListGetItem", "TensorListGather"),
    *("TensorListStack", "TensorListLength", "TensorListElementShape"),
    rule=exact,
)
def list_contents(d, op):
    element, count = d.shape(0, 2), d.integer(1, 3)
    first = new_list(d, op, element, count)
    index, grows = d.integer(0, count - 1 + d.rarely()), d.flag()
    changed = d.TensorListSetItem(first, index, d.tensor(element), resize_if_index_out_of_bounds=grows)
    return [
        d.TensorListStack(changed, stated_shape(d, element), **FLOAT_ELEMENTS),
        d.TensorListGetItem(first, 0, d.const(np.array(element, np.int32)), **FLOAT_ELEMENTS),
        d.TensorListGather(changed, [index, 0], stated_shape(d, element), **FLOAT_ELEMENTS),
        d.TensorListLength(changed),
        d.TensorListElementShape(changed, shape_type="int32"),
    ]


@scenario("EmptyTensorList", "TensorListPushBack", "TensorListPopBack", rule=exact)
def list_as_stack(d):
    element = d.shape(0, 2)
    handle = d.EmptyTensorList(stated_shape(d, element), d.choice(-1, 2), **FLOAT_ELEMENTS)
    for _ in range(d.integer(1, 3)):
        handle = d.TensorListPushBack(handle, d.tensor(element))
    popped = d.TensorListPopBack(handle, stated_shape(d, element), **FLOAT_ELEMENTS)
    return [f"{popped}:1", d.TensorListStack(popped, stated_shape(d, element), **FLOAT_ELEMENTS)]


@scenario("TensorListSplit", "TensorListConcatV2", rule=exact)
def list_of_pieces(d):
    lengths, piece = d.integers(0, 3, d.integer(1, 3)), d.shape(0, 2)
    handle = d.TensorListSplit(d.tensor((sum(lengths) + d.rarely(), *piece)), [-1, *piece], lengths)
    return d.TensorListConcatV2(handle, [-1, *piece], np.zeros(0, np.int64), **FLOAT_ELEMENTS)
