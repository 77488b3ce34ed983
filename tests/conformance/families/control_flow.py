"""Sources, branches, loops and calls. TensorFlow builds the branches and loops itself, in both of its forms."""

import numpy as np

from tests.conformance.cases import case, exact, scenario

GRAPH_LOOP = ("Enter", "Merge", "LoopCond", "Switch", "NextIteration", "Exit")
TRACED = {"shapes": False, "weight": 0.4}


@case("Identity", "StopGradient", "PreventGradient", "Snapshot", rule=exact)
def identity(d, op):
    return d.op(op, d.tensor(d.shape(empty=True), d.dtype_for(op)))


@scenario("Const", "Placeholder", "IdentityN", "NoOp", "ControlTrigger", rule=exact)
def sources(d):
    dtype = d.dtype_for("Identity")
    return d.IdentityN(
        [d.const(d.array(d.shape(), dtype)), d.tensor(d.shape())], controls=[d.NoOp(), d.ControlTrigger()]
    )


@case("PlaceholderV2", "PlaceholderWithDefault", rule=exact)
def other_placeholders(d, op):
    value, d.producer = d.array(d.shape()), 22
    default = [d.const(-value)] if op == "PlaceholderWithDefault" else []
    placeholder = d.op(op, *default, dtype="float32", shape=value.shape)
    if not default or d.flag():
        d.feeds[placeholder] = value
    return d.Neg(placeholder)


@case("CheckNumerics", "CheckNumericsV2", rule=exact)
def check_numerics(d, op):
    value = np.array([1, d.choice(2, 3, np.nan, -np.inf)]).astype(d.dtype_for(op).numpy)
    return d.op(op, d.feed(value), message="checked")


@case("EnsureShape", rule=exact)
def ensure_shape(d, op):
    shape = d.shape()
    return d.op(op, d.tensor(shape), shape=[d.choice(size + d.rarely(), None) for size in shape])


@scenario("RefIdentity", "RefSwitch", "RefMerge", shapes=False)
def reference_through_a_branch(d):
    variable = d.Assign(d.VariableV2(shape=(2,), dtype="float32"), d.tensor((2,)))
    switch = d.RefSwitch(d.RefIdentity(variable), d.feed(d.flag()))
    return d.RefMerge([d.AssignAdd(switch, d.tensor((2,))), d.AssignSub(f"{switch}:1", d.tensor((2,)))])


@scenario("RefEnter", "RefNextIteration", "RefExit", **TRACED)
def reference_through_a_loop(d):
    def loop(tf, start, count):
        ops = tf.raw_ops
        variable = ops.Assign(ref=ops.VariableV2(shape=[], dtype=tf.float32), value=start)
        entered = ops.RefEnter(data=variable, frame_name="loop")
        limit = ops.Enter(data=count, frame_name="loop", is_constant=True)
        merged = ops.RefMerge(inputs=[entered, entered]).output
        done, again = ops.RefSwitch(data=merged, pred=ops.LoopCond(input=ops.Less(x=merged, y=limit)))
        doubled = ops.AssignAdd(ref=again, value=ops.Abs(x=again))
        merged.op._update_input(1, ops.RefNextIteration(data=doubled))
        return ops.Neg(x=ops.RefExit(data=done))

    return d.traced(loop, d.array((), low=1), d.array((), low=0, high=40))


def nested_branches(tf, x, y):
    def inner():
        return tf.cond(tf.reduce_sum(y) > 0, lambda: x * y, lambda: tf.constant([1.0, 2.0]))

    return tf.cond(tf.reduce_sum(x) > 0, inner, lambda: x - y)


def nested_loops_with_a_branch(tf, x, count):
    def outer(i, total):
        def inner(j, part):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: part + x, lambda: part * 0.5)

        return i + 1, tf.while_loop(lambda j, part: j < i, inner, [0, total])[1]

    return tf.while_loop(lambda i, total: i < count, outer, [0, x])


def loop_in_a_branch(tf, x, count):
    def loop():
        return tf.while_loop(lambda i, y: i < count, lambda i, y: (i + 1, tf.tanh(y) + x), [0, x])[1]

    return tf.cond(x[0] > 0, loop, lambda: -x)


def recurrence(tf, x, count):
    def step(i, state, states):
        state = tf.tanh(state + steps.read(i))
        return i + 1, state, states.write(i, state)

    steps = tf.TensorArray(tf.float32, 4).unstack(tf.stack([x, -x, x * x, x + 1]))
    states = tf.TensorArray(tf.float32, count, element_shape=x.shape)
    return tf.while_loop(lambda i, *rest: i < count, step, [0, x, states])[2].stack()


def register_in_both_forms(function, graph_ops, functional_ops, second_input):
    for functional, ops in ((False, graph_ops), (True, functional_ops)):

        def build(d, functional=functional):
            return d.traced(function, d.array((2,)), second_input(d), functional=functional)

        build.__name__ = f"{function.__name__}-{'functions' if functional else 'frames'}"
        scenario(*ops, **TRACED)(build)


def trip_count(d):
    return np.int32(d.integer(0, 4))


register_in_both_forms(nested_branches, ("Switch", "Merge"), ("StatelessIf",), lambda d: d.array((2,)))
register_in_both_forms(nested_loops_with_a_branch, GRAPH_LOOP, ("StatelessWhile", "StatelessIf"), trip_count)
register_in_both_forms(loop_in_a_branch, GRAPH_LOOP, ("StatelessWhile", "StatelessIf"), trip_count)
register_in_both_forms(recurrence, (*GRAPH_LOOP, "TensorArrayV3"), ("StatelessWhile", "TensorListStack"), trip_count)


@scenario("StatelessCase", "PartitionedCall", **TRACED)
def choice_of_calls(d):
    def choose(tf, x, index):
        called = tf.function(lambda y: (y * y, y + x), autograph=False)
        return tf.switch_case(index, [lambda: called(x)[0], lambda: called(-x)[1], lambda: -x])

    return d.traced(choose, d.array((2,)), np.int32(d.integer(-1, 3)))


@scenario("If", "While", "Case", "StatefulPartitionedCall", **TRACED)
def variable_changed_inside_functions(d):
    def accumulate(tf, x, count):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2], shared_name="total")

        def add(amount):
            tf.raw_ops.AssignAddVariableOp(resource=handle, value=amount)
            return 1

        def step(i):
            tf.cond(i < 2, lambda: add(x), lambda: add(x * x))
            return [i + tf.switch_case(i, [lambda: add(-x), lambda: 1])]

        @tf.function(autograph=False)
        def run():
            tf.raw_ops.AssignVariableOp(resource=handle, value=x)
            tf.while_loop(lambda i: i < count, step, [0])
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        return run()

    return d.traced(accumulate, d.array((2,)), trip_count(d))
