"""Arguments in TensorFlow's order, and by TensorFlow's keywords."""

from collections import OrderedDict, namedtuple

from harness import GRAPH, case

Pair = namedtuple("Pair", "left right")


@case(modes=GRAPH)
def map_structure_pairs_up_several(tf, m):
    def add(*structures, **options):
        return tf.nest.map_structure(lambda *leaves: sum(leaves), *structures, **options)

    mixed = OrderedDict(b=Pair(1, 2), a=[3]), {"a": [30], "b": Pair(10, 20)}
    return [
        [add(1, 2), add([1], [2], [3]), repr(add(*mixed)["b"]), list(add(*mixed))],
        add([1], (2,), check_types=False),
        [m.error(lambda other=other: add([1], other)) for other in ((2,), [2, 3], [[2]], 2)],
        [m.error(add), m.error(lambda: add({"a": 1}, {"b": 1}))],
        [tf.nest.is_nested(each) for each in ([], [1], {}, "text", 1, Pair(1, 2))],
    ]


@case(modes=GRAPH)
def pack_sequence_as_counts_the_leaves(tf, m):
    pack = tf.nest.pack_sequence_as
    return [
        pack({"b": 0, "a": [0]}, flat_sequence=[1, 2]),
        [m.error(lambda n=n: pack([0, 0], [1] * n)) for n in (1, 2, 3)],
    ]


@case(modes=GRAPH)
def a_variable_scope_can_be_made_directly(tf, m):
    with tf.variable_scope(tf.VariableScope(False, "a/b", tf.ones_initializer())):
        made = tf.get_variable("v", [2])
    with tf.variable_scope(tf.VariableScope(True, "a/b")):
        return made.name, tf.get_variable("v") is made, m.value(made)


@case(modes=GRAPH, synchronization=["AUTO", "ON_WRITE", "ON_READ"])
def a_variable_that_agrees_on_read_is_not_trained(tf, m, synchronization):
    options = {"synchronization": tf.VariableSynchronization[synchronization]}
    options["aggregation"] = tf.VariableAggregation.MEAN
    tf.Variable(1.0, name="a", **options), tf.get_variable("b", [], **options)
    tf.layers.Layer(name="layer").add_weight("c", [], **options)
    return [variable.name for variable in tf.trainable_variables()]


@case(modes=GRAPH)
def a_resource_variable_takes_its_dtype_seventh(tf, m):
    return m.value(tf.contrib.eager.Variable(1.0, True, None, True, None, "v", tf.float64))


@case(modes=GRAPH)
def datasets_and_dtypes_go_by_keyword(tf, m):
    dataset = tf.data.Dataset.range(3, 5)
    restartable = tf.data.make_initializable_iterator(dataset=dataset)
    m.do(restartable.initializer)
    return [
        m.value(
            [tf.data.make_one_shot_iterator(dataset=dataset).get_next(), restartable.get_next()]
        ),
        tf.data.get_output_types(dataset_or_iterator=restartable).name,
        tf.as_dtype(type_value="int8").name,
    ]


@case(modes=GRAPH)
def an_error_takes_its_message_third(tf, m):
    op = tf.no_op()
    error = tf.errors.OutOfRangeError(None, op, "done")
    return error.message, error.op is op, tf.errors.NotFoundError(None, None, message="x").message


@case(modes=GRAPH)
def a_graph_takes_control_inputs_by_keyword(tf, m):
    first = tf.no_op("first")
    with tf.get_default_graph().control_dependencies(control_inputs=[first]):
        return [op.name for op in tf.no_op().control_inputs]


@case(modes=GRAPH)
def a_shape_asserts_that_it_is_fully_defined(tf, m):
    return [m.error(tf.TensorShape(each).assert_is_fully_defined) for each in ([2], [None], None)]
