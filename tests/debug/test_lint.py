import pytest

import minigraph as mg
from minigraph import debug, slim
from minigraph.compat.behaviour import optimizers

SGD = optimizers.GradientDescentOptimizer  # TensorFlow's, which runs no updates by itself.


def kinds(*arguments):
    return [finding.kind for finding in debug.lint(*arguments)]


def rows(name="x"):
    return mg.placeholder(mg.float32, [None, 3], name)


def collected(scope=None):
    return mg.get_collection(mg.GraphKeys.UPDATE_OPS, scope)


def network(name):
    layers = [mg.layers.Dense(3), mg.layers.BatchNormalization(), mg.layers.Dense(3)]
    return mg.layers.Sequential(layers, name=name)


NORMALIZATIONS = {
    "layer": lambda x: mg.layers.batch_normalization(x, training=True),
    "flag": lambda x: mg.layers.batch_normalization(x, training=mg.placeholder(mg.bool, [])),
    "no weights": lambda x: mg.layers.batch_normalization(
        x, center=False, scale=False, training=True
    ),
    "fed momentum": lambda x: mg.layers.batch_normalization(
        x, momentum=mg.placeholder(mg.float32, []), training=True
    ),
    "slim": slim.batch_norm,
}


def test_the_demos_step_has_no_findings_in_a_graph_or_as_a_function(demo, traced):
    assert debug.lint(demo.loss) == []
    assert debug.lint(traced[0], *traced[1]) == []


@pytest.mark.parametrize("normalize", NORMALIZATIONS.values(), ids=NORMALIZATIONS)
@pytest.mark.parametrize("first", [False, True])
def test_training_through_batch_norm_needs_its_updates(normalize, first):
    x = rows() if first else mg.layers.dense(rows(), 3)
    loss = mg.reduce_sum(mg.layers.dense(normalize(x), 1))
    train = SGD(0.1).minimize(loss)
    assert kinds([loss, train]) == ["missed-update"]
    assert kinds([loss, train, debug.update_ops_for(loss)]) == []
    assert kinds([loss, mg.gradients(loss, x)]) == []


def test_an_optimizers_step_misses_no_update():
    loss = mg.reduce_sum(network("model")(rows(), training=True))
    assert kinds(mg.train.AdamOptimizer().minimize(loss)) == []


def test_a_finding_has_the_users_lines_and_a_fix():
    y = mg.layers.batch_normalization(rows(), training=True, renorm=True)
    (finding,) = debug.lint(SGD(0.1).minimize(mg.reduce_sum(y)))
    assert {location.file for location in finding.locations} == {__file__}
    assert "y = mg.layers.batch_normalization" in str(finding)
    assert "moving_mean" in finding.problem
    assert "update_ops_for" in finding.fix


def test_layers_that_owe_no_updates_are_not_reported():
    y = mg.layers.batch_normalization(mg.layers.dense(rows(), 3), training=False)
    y = mg.layers.batch_normalization(y, training=True, trainable=False)
    y = slim.batch_norm(y, updates_collections=None)
    assert kinds(SGD(0.1).minimize(mg.reduce_sum(y))) == []


def test_training_only_the_kernels_still_needs_the_updates():
    model = network("model")
    loss = mg.reduce_sum(model(rows(), training=True))
    assert kinds(SGD(0.1).minimize(loss, var_list=model.layers[0].variables)) == ["missed-update"]


@pytest.fixture(params=["bool", "tensor"])
def gan(request):
    training = True if request.param == "bool" else mg.placeholder(mg.bool, [])
    generator, critic = network("generator"), network("critic")
    fake = critic(generator(rows("noise"), training=training), training=training)
    real = critic(rows("real"), training=training)

    def step(model, loss, updates):
        with mg.control_dependencies(updates):
            return optimizers.AdamOptimizer().minimize(loss, var_list=model.trainable_variables)

    return step, (generator, -mg.reduce_mean(fake)), (critic, mg.reduce_mean(fake - real))


def test_a_gan_with_the_updates_of_each_loss_has_no_findings(gan):
    step, *players = gan
    steps = [step(model, loss, debug.update_ops_for(loss)) for model, loss in players]
    assert [kinds(steps[0]), kinds(steps[1]), kinds(steps)] == [[], [], []]


def test_a_gan_with_each_players_own_updates_has_no_findings(gan):
    step, *players = gan
    steps = [step(model, loss, model.updates) for model, loss in players]
    assert list(map(kinds, steps)) == [[], []]


def test_a_gan_without_updates_is_blamed_for_each_players_own(gan):
    step, *players = gan
    steps = [step(model, loss, []) for model, loss in players]
    for train, name in zip(steps, ["generator", "critic"], strict=True):
        assert all(f"'{name}/" in finding.problem for finding in debug.lint(train))
        assert set(kinds(train)) == {"missed-update"}


def test_the_whole_collection_pulls_real_images_into_the_generators_step(gan):
    step, (generator, loss), _ = gan
    (finding,) = debug.lint(step(generator, loss, collected()))
    assert finding.kind == "foreign-update"
    assert "'real'" in finding.problem
    assert kinds([loss, collected()]) == ["foreign-update"]
    assert kinds(collected()) == []


def test_update_ops_for_leaves_out_other_calls_and_later_layers():
    model = network("model")
    loss = model(rows(), training=True)
    own = collected()
    model(rows(), training=True)
    mg.layers.batch_normalization(loss, training=True)
    assert len(own) == 2
    assert debug.update_ops_for(loss) == own


def test_update_ops_for_knows_a_users_own_updates():
    class Counting(mg.layers.Layer):
        def build(self, input_shape):
            self.calls = self.add_weight("calls", trainable=False)

        def call(self, x):
            self.add_update(self.calls.assign_add(1.0))
            return x * 2

    layer, total = Counting(), mg.Variable(0.0)
    loss, other = mg.reduce_sum(layer(rows())), layer(rows())
    mg.add_to_collection(mg.GraphKeys.UPDATE_OPS, total.assign_add(loss))
    first, second, loose = collected()
    assert debug.update_ops_for(loss) == [first, loose]
    assert debug.update_ops_for(other) == [second]


def test_update_ops_for_is_empty_where_updates_run_by_themselves():
    with mg.eager_mode():
        model = network("model")
        assert debug.update_ops_for(model(mg.ones([2, 3]), training=True)) == []
        count = mg.function(lambda x: len(debug.update_ops_for(model(x, training=True))))
        assert count(mg.ones([2, 3])) == 0


def test_an_unordered_read_and_write_race_until_one_waits():
    v = mg.Variable(1.0, name="v")
    read = v * 2
    write = v.assign(5.0)
    (finding,) = debug.lint([read, write])
    assert finding.kind == "race"
    assert [str(x).split(": ")[1] for x in finding.locations] == [
        "read = v * 2",
        "write = v.assign(5.0)",
    ]
    with mg.control_dependencies([read]):
        assert kinds([read, v.assign(5.0)]) == []


def test_two_writes_race_but_two_reads_or_two_averages_or_a_fetched_variable_do_not():
    v = mg.Variable(1.0)
    average = mg.train.ExponentialMovingAverage(0.9)
    assert kinds([v.assign(1.0), v.assign_add(2.0)]) == ["race"]
    assert kinds([v + 1, v + 2]) == []
    assert kinds([average.apply([v]), average.apply([v])]) == []
    assert kinds([v, v.assign(3.0)]) == []


def test_a_feed_can_cut_a_race_off():
    v = mg.Variable(1.0)
    read = v * 2
    assert kinds([read + 1, v.assign(0.0)], {read: 1.0}) == []


def test_a_read_that_the_backward_pass_visited_is_no_race():
    v = mg.Variable(1.0)
    loss = v + 1
    assert kinds([loss, SGD(0.1).minimize(loss, grad_loss=mg.constant(1.0))]) == []


def test_a_second_forward_pass_races_with_training_in_one_finding():
    model, x = mg.layers.Dense(2), rows()
    train = SGD(0.1).minimize(mg.reduce_sum(model(x)))
    (finding,) = debug.lint([train, model(x)])
    assert "dense/kernel" in finding.problem
    assert "dense/bias" in finding.problem


@pytest.mark.parametrize("optimizer", ["Adam", "RMSProp", "Adagrad"])
def test_a_global_step_a_schedule_and_an_ordered_average_have_no_findings(optimizer):
    step, table = mg.train.get_or_create_global_step(), mg.Variable(mg.ones([5, 3]))
    rate = mg.train.exponential_decay(0.1, step, 10, 0.5)
    loss = mg.reduce_sum(mg.layers.dense(mg.nn.embedding_lookup(table, [1, 1]), 2))
    train = getattr(mg.train, f"{optimizer}Optimizer")(rate).minimize(loss, step)
    average = mg.train.ExponentialMovingAverage(0.9, step)
    with mg.control_dependencies([train]):
        assert kinds([average.apply(), loss, rate, step]) == []
    assert set(kinds([train, average.apply()])) == {"race"}


def test_training_through_control_flow_has_no_findings():
    w, x = mg.Variable(0.5), mg.placeholder(mg.float32, [])
    _, y = mg.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * w), (0, x))
    loss = mg.cond(y > 0, lambda: y * w, lambda: y - w)
    assert kinds([loss, optimizers.AdamOptimizer().minimize(loss)]) == []


def test_races_are_found_inside_and_across_a_branch_but_not_between_two():
    v, flag = mg.Variable(0.0), mg.placeholder(mg.bool, [])
    either = mg.cond(flag, lambda: v.assign(1.0), lambda: v.assign(2.0))
    assert kinds(either) == []
    assert set(kinds([either, v + 1])) == {"race"}
    assert kinds(mg.cond(flag, lambda: v + v.assign(1.0) * v, lambda: 0.0)) == ["race"]


def test_a_function_keeps_its_order_so_it_has_no_races():
    with mg.eager_mode():
        v = mg.Variable(1.0)
        assert kinds(mg.function(lambda: [v * 2, v.assign(5.0)])) == []


def test_a_second_fetch_outside_a_list_is_refused():
    with pytest.raises(TypeError, match="several fetches in a list"):
        debug.lint(mg.constant(1), mg.constant(2))


def test_a_variable_that_is_read_a_thousand_times_has_no_findings():
    w, y = mg.Variable(1.0), mg.placeholder(mg.float32, [])
    for _ in range(1000):
        y = y * w
    assert kinds([y, SGD(0.1).minimize(y)]) == []
