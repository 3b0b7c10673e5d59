"""The modules under `tensorflow.python`, which scripts reach into."""

import minigraph as mg
from minigraph.compat.tables import Table, all_of, some_of
from minigraph.core import dtypes
from minigraph.variables.state import assign_moving_average

_FRAMEWORK_OPS = """
    Graph GraphKeys IndexedSlices Operation Tensor add_to_collection add_to_collections
    colocate_with control_dependencies convert_to_tensor device disable_eager_execution
    enable_eager_execution get_collection get_collection_ref get_default_graph get_default_session
    init_scope name_scope reset_default_graph
"""
_CONTROL_FLOW = some_of(mg, "Assert case cond group no_op switch_case tuple while_loop")

PRIVATE: Table = {
    "tf.python.control_flow_ops": _CONTROL_FLOW,
    "tf.python.framework.dtypes": all_of(dtypes),
    "tf.python.framework.ops": some_of(mg, _FRAMEWORK_OPS),
    "tf.python.ops.control_flow_ops": _CONTROL_FLOW,
    "tf.python.ops.resource_variable_ops": all_of(mg.resource_variable_ops),
    "tf.python.ops.rnn": all_of(mg.rnn),
    "tf.python.ops.rnn_cell": all_of(mg.rnn),
    "tf.python.ops.tensor_array_ops": some_of(mg, "TensorArray"),
    "tf.python.training.moving_averages": all_of(assign_moving_average=assign_moving_average),
}
