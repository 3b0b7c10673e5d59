"""Hot plans as CUDA graphs: what crosses, what each replay sees, and how it fails."""

import threading

import numpy as np
import pytest

import minigraph as mg
from minigraph.testing import evaluate, run_in_graph_and_eager_modes
from tests.gpu.comparing import assert_same_bits, eagerly

pytestmark = pytest.mark.usefixtures("hot")
IDS, LABELS = np.int32([[1, 4], [4, 0], [2, 2]]), np.int64([0, 2, 1])


def classifier(optimizer):
    mg.set_random_seed(3)
    layers = mg.layers
    model = layers.Sequential(
        [layers.Embedding(5, 4), layers.Flatten(), layers.Dropout(0.25), layers.Dense(3)]
    )

    def step(ids, labels):
        with mg.GradientTape() as tape:
            logits = model(ids, training=True)
            losses = mg.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            loss = mg.reduce_mean(losses)
        grads, _ = mg.clip_by_global_norm(tape.gradient(loss, model.variables), 1.0)
        return loss, optimizer.apply_gradients(zip(grads, model.variables, strict=True))

    return step


@pytest.fixture(params=["session", "function", "eager"])
def runner(request):
    """Turn a step into a function of arrays."""

    def in_a_session(step, *examples):
        holes = [mg.placeholder(x.dtype, (None, *x.shape[1:]) if x.ndim else ()) for x in examples]
        fetches, session = step(*holes), mg.get_default_session()
        session.run(mg.global_variables_initializer())
        return lambda *arrays: session.run(fetches, dict(zip(holes, arrays, strict=True)))

    def eager(step, *examples):
        step = mg.function(step) if request.param == "function" else step
        return lambda *arrays: evaluate(step(*map(mg.constant, arrays)))

    with mg.Session() if request.param == "session" else mg.eager_mode():
        yield in_a_session if request.param == "session" else eager


@pytest.mark.parametrize("optimizer", [mg.train.AdamOptimizer, mg.train.RMSPropOptimizer])
@pytest.mark.parametrize("repeats", [1, 200], ids=["few_ids", "many_ids"])
def test_a_step_is_one_graph_with_one_copy_each_way(repeats, optimizer, graphs, transfers):
    batch = np.tile(IDS, [repeats, 1]), np.tile(LABELS, repeats)
    ids, labels = mg.placeholder(mg.int32, [None, 2]), mg.placeholder(mg.int64, [None])
    fetches = classifier(optimizer(0.1))(ids, labels)
    with mg.Session() as session:
        session.run(mg.global_variables_initializer())
        for _ in range(3):
            copies = transfers(lambda: session.run(fetches, {ids: batch[0], labels: batch[1]}))
    assert (len(graphs), copies) == (1, (1, 1))


def test_training_is_the_cpus_and_repeats_itself(runner):
    def eager_losses():
        step = classifier(mg.train.AdamOptimizer(0.1))
        return [step(IDS, LABELS)[0] for _ in range(6)]

    step = runner(classifier(mg.train.AdamOptimizer(0.1)), IDS, LABELS)
    losses = [step(IDS, LABELS)[0] for _ in range(6)]
    assert_same_bits(losses, eagerly(eager_losses, []))
    np.testing.assert_allclose(losses, eagerly(eager_losses, [], "/cpu:0"), 1e-5)


def test_each_replay_draws_new_numbers_and_they_are_the_cpus(runner):
    def draws():
        dtypes = mg.float32, mg.float64, mg.float32, mg.float16
        sizes = [], [1], [2], [3], [0], [17, 33]
        uniform = [mg.random_uniform(size, dtype=dtype) for size in sizes for dtype in dtypes]
        return uniform, mg.nn.dropout(mg.ones([301]), 0.5), mg.truncated_normal([5], 1, 2)

    def on_the_cpu():
        mg.set_random_seed(5)
        return [draws() for _ in range(4)]

    mg.set_random_seed(5)
    step = runner(draws)
    assert_same_bits(mg.nest.flatten([step() for _ in range(4)]), eagerly(on_the_cpu, [], "/cpu:0"))


def test_a_replay_sees_assignments_loads_and_restores(runner, tmp_path):
    count = mg.Variable([0.0])
    step, session = runner(lambda: count.assign_add([1.0])), mg.get_default_session()
    assert [step()[0] for _ in range(3)] == [1, 2, 3]
    path = mg.train.Saver().save(session, tmp_path / "count")
    evaluate(count.assign([10.0]))
    assert step() == 11
    count.load([20.0])
    assert step() == 21
    mg.train.Saver().restore(session, path)
    assert step() == 4 == count.eval()


def test_a_read_is_a_snapshot_even_through_a_view(runner):
    a, b = mg.Variable([1.0, 2.0]), mg.Variable([10.0, 20.0])

    def swap():
        old_a, old_b = a.read_value(), mg.reshape(b, [2, 1])
        writes = a.assign(old_b[:, 0] + 1), b.assign(old_a)
        with mg.control_dependencies(writes):
            return old_a, mg.identity(old_b), a.assign_add(a), writes

    step = runner(swap)
    results = [[x.ravel()[0] for x in mg.nest.flatten(step())] for _ in range(4)]
    assert results == [
        [1, 10, 22, 11, 1],
        [22, 1, 4, 2, 22],
        [4, 22, 46, 23, 4],
        [46, 4, 10, 5, 46],
    ]


def test_results_outlast_later_replays():
    doubled, large = mg.function(lambda x: x * 2 + 1), np.ones(50_000, np.float32)
    with mg.eager_mode():
        results = [doubled(large * n) for n in range(4)]
    assert [y.numpy()[-1] for y in results] == [1, 3, 5, 7]


def test_what_cannot_be_captured_runs_between_graphs(graphs):
    x, seen = mg.placeholder(mg.float32, [3]), []
    [noted] = mg.py_func(lambda x: seen.append(x.sum()) or x, [x * x], [mg.float32])
    counts = mg.cast(mg.reshape(noted, [3]) + x, mg.int32)
    y = mg.cast(counts // mg.reduce_max(counts), mg.float32) * x  # It looks for a zero divisor.
    with mg.Session() as session:
        results = [session.run(y, {x: [1, 2, n]}).tolist() for n in range(5)]
    assert results == [[0, 2, 0], [0, 2, 0], [0, 2, 2], [0, 0, 3], [0, 0, 4]]
    assert seen == [5, 6, 9, 14, 21]
    assert len(graphs) == 3 and not any("FloorDivide" in graph for graph in graphs)


def test_the_body_of_a_loop_is_a_graph(graphs):
    x = mg.placeholder(mg.float32, [2])
    _, y = mg.while_loop(lambda i, _: i < 5, lambda i, y: (i + 1, y * 2 + x), (0, x))
    assert mg.Session().run(y, {x: [1, 2]}).tolist() == [63, 126]
    assert graphs == [["Fused"]]


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        (IDS + 1, LABELS + 9, r"Gather.*index 5 is not in \[0, 5\)"),
        (IDS - 1, LABELS, r"Gather.*index -1 is not in"),
        (IDS, LABELS + 1, r"SparseSoftmaxCrossEntropy.*label 3 is not in \[0, 3\)"),
    ],
)
def test_an_index_out_of_range_names_its_op_and_writes_no_variable(runner, ids, labels, message):
    step = runner(classifier(mg.train.AdamOptimizer(0.1)), IDS, LABELS)
    for _ in range(4):  # Before the capture, in it, and after it.
        step(IDS, LABELS)
        before = evaluate(mg.global_variables())
        with pytest.raises(mg.errors.InvalidArgumentError, match=message):
            step(ids, labels)
        assert_same_bits(evaluate(mg.global_variables()), before)
    step(IDS, LABELS)
    assert not np.array_equal(evaluate(mg.global_variables())[0], before[0])


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (lambda i: mg.scatter_add(mg.get_collection("v")[0], i, 1.0), [1], [2], "index 2"),
        (lambda i: mg.unsorted_segment_sum([1.0], i, 2), [-1], [2], "segment id 2"),
        (lambda i: mg.gather_nd(mg.eye(2), i), [[1, 1]], [[0, 2]], "along axis 1, index 2"),
        (lambda keep: mg.nn.dropout(mg.ones([2]), keep_prob=keep * 1), 0.5, 1.5, "but is 1.5"),
        (lambda x: 1 // mg.cast(x, mg.int32), [1.0], [0.0], "division by zero"),
        (lambda x: 2 ** mg.cast(x, mg.int32), [1.0], [-1.0], "negative power"),
        (mg.matrix_inverse, [[1.0]], [[0.0]], "Singular"),
    ],
)
def test_other_bad_values_get_the_cpus_errors(runner, function, good, bad, message):
    mg.add_to_collection("v", mg.Variable([0.0, 0.0]))
    good, bad = (np.asarray(x, np.float32 if "." in str(x) else np.int32) for x in (good, bad))
    step = runner(function, good)
    for _ in range(3):
        step(good)
    with pytest.raises(mg.errors.InvalidArgumentError, match=message):
        step(bad)
    step(good)


def test_a_failed_step_draws_only_the_numbers_that_came_before_its_fault(runner):
    def noisy(ids):
        rows = mg.gather(mg.random_uniform([3]) + mg.random_normal([3]), ids)
        return rows + mg.random_uniform([1]) + mg.random_normal([1]) + mg.nn.dropout(rows, 0.5)

    def results_of(step):
        results = []
        for _ in range(4):
            results.append(step(np.int32([1])))
            with pytest.raises(mg.errors.InvalidArgumentError):
                step(np.int32([3]))
        return results

    mg.set_random_seed(2)
    on_gpu = results_of(runner(noisy, np.int32([1])))
    assert_same_bits(
        on_gpu, eagerly(lambda: mg.set_random_seed(2) or results_of(noisy), [], "/cpu:0")
    )


def test_a_write_before_a_fault_of_the_hosts_stands(runner):
    count = mg.Variable(0.0)

    def counted(ids):
        with mg.control_dependencies([count.assign_add(1.0)]):
            return mg.gather([5, 6, 7], ids)

    step = runner(counted, np.int32([0]))
    assert [step(np.int32([n]))[0] for n in range(3)] == [5, 6, 7]
    with pytest.raises(mg.errors.InvalidArgumentError):
        step(np.int32([9]))
    assert evaluate(count) == 4


def test_a_function_runs_though_the_passes_leave_the_gpu_nothing():
    @mg.function
    def shifted(x):
        same = mg.identity(x)
        with mg.device("/cpu:0"):
            return same + 1

    with mg.eager_mode():
        assert [shifted(mg.constant([1.0, n])).numpy()[1] for n in range(3)] == [1, 2, 3]


def test_an_upload_that_does_not_fit_is_out_of_memory(monkeypatch):
    def too_large(array):
        raise MemoryError("out of memory")

    with mg.eager_mode(), pytest.raises(mg.errors.ResourceExhaustedError, match="to the GPU"):
        monkeypatch.setattr("minigraph.backends.cuda.kernels._uploaded", too_large)
        mg.constant([1.0, 2.0]) + 1


@run_in_graph_and_eager_modes
def test_running_out_of_memory_leaves_the_session_working():
    w = mg.Variable([1.0])
    evaluate(mg.global_variables_initializer())
    with pytest.raises(mg.errors.ResourceExhaustedError, match="Fill"):
        evaluate(mg.reduce_sum(mg.fill([1 << 20, 1 << 20], w[0])))
    assert evaluate(w.assign_add([1.0])) == 2


def test_threads_share_a_graph_and_lose_no_update():
    x, total = mg.placeholder(mg.float32, []), mg.Variable(0.0)
    fetches, wrong = (x * 2 + 1, total.assign_add(x)), []

    def work(number):
        wrong.extend(
            y for _ in range(25) if (y := session.run(fetches, {x: number})[0]) != 2 * number + 1
        )

    with mg.Session() as session:
        session.run(total.initializer)
        threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        assert (total.eval(), wrong) == (150, [])
