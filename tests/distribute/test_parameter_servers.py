"""Parameter servers in real processes, on 127.0.0.1."""

import importlib
import os
import re
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from distributed import Client, KilledWorker, LocalCluster

import minigraph as mg
from minigraph import debug, extend, resource_variable_ops
from minigraph.core.resources import VARIABLE_LOCK
from minigraph.distribute import ParameterServers, batching, server

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")  # Dask's, for killed peers.
ROOT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


@pytest.fixture(scope="module")
def client():
    pages = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    options = {"host": "127.0.0.1", "scheduler_kwargs": {"allowed_failures": 0}, **pages}
    with (
        LocalCluster(n_workers=6, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def hosts(client):
    """Return the addresses of two processes for servers, and of four for workers."""
    client.wait_for_workers(6, timeout=60)
    addresses = sorted(client.nthreads())
    return addresses[:2], addresses[2:]


def process_at(client, address):
    return client.run(os.getpid, workers=[address])[address]


@pytest.fixture
def servers(client):
    return ParameterServers(client, 2, hosts(client)[0], timeout=3)


class Model:
    """A partitioned table, dropout and batch norms, with its variables dealt out to two servers."""

    def __init__(self, make_optimizer=mg.train.AdamOptimizer, depth=2, renorm=False):
        mg.set_random_seed(1)
        with mg.device(mg.train.replica_device_setter(ps_tasks=2)):
            self.ids, self.training = mg.placeholder(mg.int32, [None]), mg.placeholder(mg.bool, [])
            table = mg.get_variable("table", [1000, 4], partitioner=mg.fixed_size_partitioner(2))
            x = mg.nn.embedding_lookup(table, self.ids, "div")
            for _ in range(depth):
                x = mg.layers.dense(mg.nn.dropout(x, rate=0.2), 4)
                x = mg.layers.batch_normalization(x, training=self.training, renorm=renorm)
            self.loss, self.step = mg.reduce_mean(mg.sin(x)), mg.train.get_or_create_global_step()
            with mg.control_dependencies(mg.get_collection(mg.GraphKeys.UPDATE_OPS)):
                self.update = make_optimizer().minimize(self.loss, self.step)

    def train(self, session, steps):
        losses = []
        for step in steps:
            feeds = {
                self.ids: np.random.default_rng(step).integers(0, 1000, 8),
                self.training: True,
            }
            losses.append(session.run([self.loss, self.update], feeds)[0].tobytes())
        return losses


def state(session):
    return [array.tobytes() for array in session.run(mg.global_variables())]


def local_session():
    return mg.Session(config=mg.ConfigProto(allow_soft_placement=True))


OPTIMIZERS = {
    "descent": lambda: mg.train.GradientDescentOptimizer(0.1),
    "momentum": lambda: mg.train.MomentumOptimizer(0.1, 0.9),
    "adam": mg.train.AdamOptimizer,
    "adagrad": lambda: mg.train.AdagradOptimizer(0.1),
    "rms_prop": lambda: mg.train.RMSPropOptimizer(0.1, centered=True),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_one_worker_and_two_servers_give_the_bits_of_a_local_run(servers, optimizer):
    with mg.Graph().as_default():
        model, results = Model(OPTIMIZERS[optimizer]), []
        for session in (local_session(), mg.Session(servers)):
            session.run(mg.global_variables_initializer())
            results.append((model.train(session, range(4)), state(session)))
    assert results[0] == results[1]


@pytest.mark.parametrize(("renorm", "trips"), [(False, 2), (True, 3)])
@pytest.mark.parametrize("depth", [1, 8])
def test_a_steps_round_trips_do_not_grow_with_the_model(servers, depth, renorm, trips):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model(depth=depth, renorm=renorm)
        session.run(mg.global_variables_initializer())
        before = np.array(servers.round_trips)
        model.train(session, [0])
    assert 0 < (servers.round_trips - before).max() <= trips


def test_renorm_with_a_fed_flag_gives_the_local_bits_and_infers_without_a_trip_per_layer(servers):
    with mg.Graph().as_default():
        model, results = Model(depth=4, renorm=True), []
        for session in (local_session(), mg.Session(servers)):
            session.run(mg.global_variables_initializer())
            trained = model.train(session, range(3)), state(session)
            before = np.array(servers.round_trips)
            inferred = session.run(model.loss, {model.ids: [1, 900], model.training: False})
            results.append((trained, inferred))
    assert results[0] == results[1]
    assert (servers.round_trips - before).tolist() == [1, 1]


def test_a_branch_sees_the_writes_before_it_and_needs_its_variables_only_if_it_runs(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        flag, used, unset = mg.placeholder(mg.bool, []), mg.Variable(1), mg.Variable(2)
        write = used.assign(5)
        chosen = mg.cond(flag, lambda: used + 0, lambda: unset + 0)
        inside = mg.cond(flag, lambda: used.assign(6) * 0 + used, lambda: 0)
        assert session.run([write, chosen, inside], {flag: True}) == [5, 5, 6]
        with pytest.raises(mg.errors.FailedPreconditionError, match=r"(?s)Variable_1.*chosen = "):
            session.run(chosen, {flag: False})


def test_a_large_variable_is_sent_only_if_its_branch_runs(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        flag, table = mg.placeholder(mg.bool, []), mg.Variable(mg.ones([1000, 100]))
        total = mg.cond(flag, lambda: mg.reduce_sum(table), lambda: 0.0)
        assert session.run(total, {flag: False}) == 0
    assert servers.round_trips == [0, 0]


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_a_sparse_step_sends_only_its_rows_and_to_both_servers_at_once(
    servers, optimizer, monkeypatch
):
    sizes, contacted, exchange = [], [], servers.exchange

    def measured(requests):
        replies = exchange(requests)
        contacted.append(len(requests))
        sizes.extend(
            np.size(x) for each in (*requests.values(), *replies.values()) for x in each.values
        )
        return replies

    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model(OPTIMIZERS[optimizer])
        session.run(mg.global_variables_initializer())
        monkeypatch.setattr(servers, "exchange", measured)
        model.train(session, [0])
    assert max(sizes) <= 8 * 4
    assert contacted == [2, 2]


def test_large_initial_values_are_sent_one_at_a_time(servers, monkeypatch):
    monkeypatch.setattr(batching, "_LARGE_VALUE", 100)
    with mg.Graph().as_default(), mg.Session(servers) as session:
        with mg.device(mg.train.replica_device_setter(ps_tasks=2)):
            table = mg.get_variable("table", [600], partitioner=mg.fixed_size_partitioner(6))
        session.run(mg.global_variables_initializer())
        assert servers.round_trips == [3, 3]
        assert session.run(mg.convert_to_tensor(table)).all()


def test_reads_and_writes_keep_their_order_even_in_a_loop(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        with mg.device(mg.train.replica_device_setter(ps_tasks=2)):
            a, b = mg.Variable(1), mg.Variable(10)
        before, copied = a.read_value(), b.assign(a.assign_add(1))

        def turn(i):
            with mg.control_dependencies([a.assign_add(b)]):
                return i + 1

        turns = mg.while_loop(lambda i: i < 3, turn, [0])
        session.run(mg.global_variables_initializer())
        assert session.run([before, copied, turns, a]) == [1, 2, 3, 8]


def test_a_step_that_fails_here_updates_nothing_and_one_that_fails_there_names_its_line(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        with mg.device("/job:ps/task:1"):
            table = mg.Variable([1.0, 2.0])
        index = mg.placeholder(mg.int32, [])
        with mg.control_dependencies([mg.gather([0.0], index)]):
            guarded = table.assign_add([1.0, 1.0])
        stray = mg.scatter_add(table, index, 1.0)
        session.run(table.initializer)
        with pytest.raises(mg.errors.InvalidArgumentError, match="Gather"):
            session.run(guarded, {index: 5})
        with pytest.raises(mg.errors.InvalidArgumentError, match=r"(?s)index 5.*stray = "):
            session.run(stray, {index: 5})
        assert table.eval().tolist() == [1, 2]


def test_graphs_that_disagree_and_tasks_that_do_not_exist_are_refused(servers):
    def initialize(value, device):
        with mg.Graph().as_default(), mg.Session(servers) as session, mg.device(device):
            session.run(mg.Variable(value, name="shared").initializer)

    initialize([1.0], "/job:ps/task:0")
    with pytest.raises(mg.errors.InvalidArgumentError, match="must build one model"):
        initialize([1.0, 2.0], "/job:ps/task:0")
    with pytest.raises(mg.errors.InvalidArgumentError, match="with 2 servers"):
        initialize([1.0], "/job:ps/task:2")


def test_two_handles_that_ask_for_one_name_get_two_cells(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        handles = [resource_variable_ops.var_handle_op(mg.int32, []) for _ in range(2)]
        session.run(list(map(resource_variable_ops.assign_variable_op, handles, [1, 2])))
        assert session.run(list(map(resource_variable_ops.read_variable_op, handles))) == [1, 2]


@pytest.mark.parametrize(
    ("name", "attribute", "problem"),
    [
        ("KnownOnlyHere", 0, "import the module that defines it"),
        ("AssignAdd", 0, "another name"),
        ("WithALock", threading.Lock(), "cannot be sent to a server"),
    ],
)
def test_a_users_op_that_a_server_cannot_run_is_refused(servers, name, attribute, problem):
    @extend.define_op(
        lambda handle, value: None, extend.HANDLE, name=name, effects=extend.Effect.WRITES
    )
    def write(cell, value):
        cell.assign(1)

    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        written = write(mg.Variable(0).handle, value=attribute)
        with pytest.raises(mg.errors.InvalidArgumentError, match=f"(?s){problem}.*written = "):
            session.run(written)


@pytest.fixture
def user_ops(client):
    """Return a module of ops that the servers' processes have imported too."""
    name, path = "tests.distribute.user_ops", ROOT

    def load():
        sys.path.append(path)
        importlib.import_module(name)

    client.run(load, workers=hosts(client)[0])
    return importlib.import_module(name)


@pytest.mark.parametrize(
    ("mishap", "problem"),
    [
        ("unreadable attribute", "cannot unpickle its attributes .ZeroDivisionError"),
        ("unpicklable error", "the server raised ValueError"),
        ("unreadable error", "the server raised .*TwoPartError: a and b"),
        ("exit", "the server raised SystemExit"),
        ("unpicklable result", "its rule promises int32"),
    ],
)
def test_a_call_that_cannot_be_served_fails_and_the_server_goes_on(
    servers, user_ops, mishap, problem
):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        variable = mg.Variable(3)
        attribute = user_ops.Unreadable() if mishap == "unreadable attribute" else mishap
        doomed = user_ops.misbehave(variable.handle, mishap=attribute)
        session.run(variable.initializer)
        with pytest.raises(mg.errors.InvalidArgumentError, match=f"(?s){problem}.*doomed = "):
            session.run(doomed)
        assert variable.eval() == 3


def test_a_request_that_cannot_be_read_changes_nothing(servers, user_ops):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        variable = mg.Variable(3)
        steps = [
            variable.assign(4),
            user_ops.misbehave(variable.handle, mishap=user_ops.Unreadable()),
        ]
        session.run(variable.initializer)
        with pytest.raises(mg.errors.InvalidArgumentError, match="cannot unpickle"):
            session.run(steps)
        assert variable.eval() == 3


def test_a_users_op_may_have_several_outputs(servers, user_ops):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        variable = mg.Variable(3)
        session.run(variable.initializer)
        below, above = user_ops.neighbors(variable.handle)
        assert session.run([below, above, variable.assign_add(above)]) == [2, 4, 7]


def test_a_server_needs_no_lock_of_its_process_and_leaves_its_back_end_alone():
    ops = importlib.import_module("tests.distribute.user_ops")
    actor, variable, replies = server.Server(), server.Named("v", mg.int32, ()), []
    identity, backend = actor.serve(None, "", "").identity, mg.get_backend()
    write = server.Instruction("Assign", (variable, 0), server.pickled({"returns": False}), 0)
    read = server.Instruction(ops.neighbors.name, (variable,), outputs=2)
    request = server.Request([write, read], [np.int32(3)], [1, 2])
    thread = threading.Thread(
        target=lambda: replies.extend(actor.serve(request, identity, b) for b in ["tenfold", "?"])
    )
    with VARIABLE_LOCK:
        thread.start()
        thread.join(20)
        assert replies[0].values == [20, 40]
    assert "no back end '?'" in str(replies[1].failure.error())
    assert mg.get_backend() == backend
    with mg.Graph().as_default(), mg.eager_mode():
        assert [int(x) for x in ops.neighbors(mg.Variable(3).handle)] == [2, 4]


def test_a_server_uses_the_back_end_of_each_request(client, servers, user_ops):
    before = client.run(mg.get_backend)
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        variable = mg.Variable(3)
        session.run(variable.initializer)
        for backend, expected in [("numpy", [2, 4]), ("tenfold", [20, 40])]:
            mg.set_backend(backend)
            assert session.run(user_ops.neighbors(variable.handle)) == expected
    assert client.run(mg.get_backend) == before


@pytest.mark.parametrize("fault", [KeyboardInterrupt, mg.errors.UnavailableError])
@pytest.mark.parametrize("served", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("trip", range(4))
def test_a_restore_that_breaks_off_at_any_round_trip_changes_nothing(
    servers, tmp_path, monkeypatch, trip, served, fault
):
    exchange, trips = servers.exchange, iter(range(99))

    def breaking(requests):
        if next(trips) != trip:
            return exchange(requests)
        exchange(dict([*requests.items()][-1:]) if served else {})
        raise fault

    with mg.Graph().as_default(), mg.Session(servers) as session:
        variables = []
        for device in ["/job:ps/task:0", "/job:ps/task:1", "/job:ps/task:1", ""]:
            with mg.device(device):
                variables.append(mg.Variable(1))
        saver = mg.train.Saver()
        session.run(mg.global_variables_initializer())
        path = saver.save(session, tmp_path / "model")
        session.run([variable.assign(5) for variable in variables])
        with monkeypatch.context() as patch, pytest.raises(fault):
            patch.setattr(servers, "exchange", breaking)
            saver.restore(session, path)
        assert session.run(variables) == [5] * 4
        saver.restore(session, path)
        assert session.run(variables) == [1] * 4


def test_a_commit_that_arrives_after_its_undo_does_nothing():
    actor, variable = server.Server(), server.Named("v", mg.int32, ())
    identity = actor.serve(None, "", "").identity
    for kind in ["stage", "undo", "commit"]:
        actor.serve(server.Move(kind, "ticket", ((variable, np.int32(1)),)), identity, "numpy")
    question = server.Request([server.Instruction("IsInitialized", (variable,))], [], [0])
    assert actor.serve(question, identity, "numpy").values == [False]


def test_explain_shows_each_round_trip_and_profile_refuses_to_train_shared_variables(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model()
        session.run(mg.global_variables_initializer())
        feeds = {model.ids: [1, 900], model.training: True}
        assert len(re.findall(r"\bExchange\w*\(", debug.explain(model.update, feeds))) == 2
        with pytest.raises(ValueError, match="use a local session"):
            debug.profile(model.update, feeds)
        assert session.run(model.step) == 0


def test_waiting_for_an_initialization_that_never_comes_times_out(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        Model()
        with pytest.raises(mg.errors.DeadlineExceededError, match="table/part_0"):
            servers.wait_until_initialized(session, timeout=0.1)


def test_waiting_for_a_partitioned_variable_waits_for_each_part(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        table = mg.get_variable("table", [4], partitioner=mg.fixed_size_partitioner(2))
        session.run(table.parts[0].initializer)
        with pytest.raises(mg.errors.DeadlineExceededError, match="initialized table/part_1"):
            servers.wait_until_initialized(session, 0, [table])


def test_a_host_that_is_not_a_worker_is_refused_at_once(client):
    for workers in (["tcp://127.0.0.1:1"], hosts(client)[0][0]):
        with pytest.raises(ValueError, match="a list of addresses among"):
            ParameterServers(client, 1, workers)


def work(servers, steps, dies=False):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model()
        servers.wait_until_initialized(session)
        model.train(session, range(steps))
        if dies:
            os._exit(1)
        return steps


def start_workers(client, servers, plans):
    pairs = zip(plans, hosts(client)[1], strict=False)
    return [client.submit(work, servers, *plan, workers=[host], pure=False) for plan, host in pairs]


def test_four_workers_lose_no_step(client, servers):
    workers = start_workers(client, servers, [(25,)] * 4)
    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model()
        session.run(mg.global_variables_initializer())
        assert sum(client.gather(workers)) == session.run(model.step) == 100


def descending(optimizer, **options):
    w = mg.Variable([[1.0, 1.0]] * 2, **options)
    return optimizer.minimize(-mg.reduce_sum(w))


def decaying():
    w = mg.Variable([1.0, 2.0])
    return mg.train.AdamWOptimizer(0.1, 1.0).minimize(0 * mg.reduce_sum(w))


def averaging():
    return mg.train.ExponentialMovingAverage(0.9).apply([mg.constant(2.0)])


def rewriting_rows():
    table = mg.Variable([1.0, 2.0, 3.0])
    return mg.scatter_update(table, [2, 0], table.sparse_read([2, 0]) * 2 + 1)


def counting_in_a_loop():
    count = mg.Variable(0)
    return mg.while_loop(lambda i: i < 2, lambda i: i + 1 + 0 * count.assign(count + 1), [0])


def stepping_by_hand():
    w = mg.Variable([1.0, 2.0])
    (gradient,) = mg.gradients(mg.reduce_sum(mg.abs(w)), w)
    return w.assign(w + halved_in_python(gradient))


STEPS = {
    **{n: lambda make=make: descending(make()) for n, make in OPTIMIZERS.items() if n != "adam"},
    "non_neg": lambda: descending(OPTIMIZERS["descent"](), constraint=mg.constraints.non_neg()),
    "max_norm": lambda: descending(OPTIMIZERS["momentum"](), constraint=mg.constraints.max_norm()),
    "a product": lambda: descending(
        OPTIMIZERS["descent"](), constraint=lambda w: mg.matmul(w, [[0.0, 1.0], [1.1, 0.0]])
    ),
    "adam": lambda: descending(mg.train.AdamOptimizer()),
    "decay": decaying,
    "average": averaging,
    "rows": rewriting_rows,
    "a gradient through Python": stepping_by_hand,
    "loop": counting_in_a_loop,
}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("backend", ["numpy", "numba"], indirect=True)
def test_a_worker_that_comes_between_any_two_requests_loses_nothing(servers, step, monkeypatch):
    exchange, others = servers.exchange, []

    def after_another_step(requests):
        with monkeypatch.context() as patch:
            patch.setattr(servers, "exchange", exchange)
            others.append(session.run(train))
        return exchange(requests)

    with mg.Graph().as_default(), mg.Session(servers) as session, local_session() as local:
        with mg.device("/job:ps"):
            train = STEPS[step]()
        for each in (session, local):
            each.run(mg.global_variables_initializer())
        with monkeypatch.context() as patch:
            patch.setattr(servers, "exchange", after_another_step)
            for _ in range(3):
                session.run(train)
        for _ in range(3 + len(others)):
            local.run(train)
        assert state(session) == state(local)


def halved_in_python(w):
    return mg.reshape(mg.py_func(lambda array: array / 2, [w], w.dtype), w.shape)


def rewriting(compute):
    w = mg.Variable([8.0, np.nan])
    return w.assign(compute(w))


def rewriting_rows_in_python():
    table = mg.Variable([1.0, 2.0, 3.0])
    return mg.scatter_update(table, [2, 0], halved_in_python(table.sparse_read([2, 0])))


@pytest.mark.parametrize(
    "step",
    [
        lambda: descending(OPTIMIZERS["descent"](), constraint=halved_in_python),
        lambda: descending(
            OPTIMIZERS["momentum"](),
            constraint=lambda w: mg.cond(mg.reduce_sum(w) > 1, lambda: w / 2, lambda: w),
        ),
        lambda: rewriting(lambda w: mg.cond(mg.random_uniform([]) < 2, lambda: w / 2, lambda: w)),
        lambda: rewriting(lambda w: w + halved_in_python(w)),
        lambda: rewriting(
            lambda w: mg.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x / 2), [0, w + 0])[1]
        ),
        rewriting_rows_in_python,
    ],
)
def test_a_formula_that_no_server_can_run_is_refused_once_it_would_lose_an_update(
    servers, step, monkeypatch
):
    exchange = servers.exchange

    def after_another_step(requests):
        with monkeypatch.context() as patch:
            patch.setattr(servers, "exchange", exchange)
            session.run(train)
        return exchange(requests)

    with mg.Graph().as_default(), mg.Session(servers) as session, local_session() as local:
        with mg.device("/job:ps"):
            train = step()
        for each in (session, local):
            each.run(mg.global_variables_initializer())
            each.run(train), each.run(train)
        assert state(session) == state(local)
        monkeypatch.setattr(servers, "exchange", after_another_step)
        with pytest.raises(mg.errors.InvalidArgumentError, match=r"(?s)would be lost.*servers\.py"):
            session.run(train)


def test_a_debiased_average_ends_with_every_workers_value(servers, monkeypatch):
    exchange, values = servers.exchange, [1.0]

    def after_another_step(requests):
        with monkeypatch.context() as patch:
            patch.setattr(servers, "exchange", exchange)
            values.append(10.0 * len(values))
            session.run(update, {x: values[-1]})
        return exchange(requests)

    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        x = mg.placeholder(mg.float32, [])
        averages = mg.train.ExponentialMovingAverage(0.9999, zero_debias=True)
        update = averages.apply([x])
        session.run(mg.global_variables_initializer())
        with monkeypatch.context() as patch:
            patch.setattr(servers, "exchange", after_another_step)
            session.run(update, {x: values[0]})
        assert session.run(averages.average(x)) == pytest.approx(np.mean(values), rel=1e-3)


def test_a_write_still_gets_a_value_from_before_another_write(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        v, log = mg.Variable(1), mg.Variable([0] * 9)
        doubled, ticket = v * 2, v.assign_add(5)
        steps = [v.assign(doubled), mg.scatter_update(log, ticket, 1)]
        session.run(mg.global_variables_initializer())
        value, marks = session.run(steps)
    assert (value, marks.argmax()) == (2, 6)


def test_a_constraint_adds_no_round_trip_and_a_gradient_stays_in_the_worker(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps"):
        w = mg.Variable([1.0, 2.0], constraint=mg.constraints.unit_norm())
        loss = mg.reduce_sum(mg.sin(w))
        steps = OPTIMIZERS["descent"]().minimize(loss), w.assign(w - mg.gradients(loss, w)[0])
        session.run(w.initializer)
        for step in steps:
            before = servers.round_trips[0]
            session.run(step)
            assert servers.round_trips[0] - before == 2
            assert "Cos" in debug.explain(step)


def test_the_client_need_not_be_the_default_one(client):
    program = f"""
import distributed, minigraph as mg
with distributed.Client({client.scheduler.address!r}, set_as_default=False) as client:
    with mg.Session(mg.distribute.ParameterServers(client, 1)) as session, mg.device("/job:ps"):
        v = mg.Variable(7)
        session.run(v.initializer)
        print(session.run(v))
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=ROOT, text=True, timeout=120) == "7\n"


def test_a_task_can_be_the_one_that_initializes(client, servers):
    def initialize(servers):
        with mg.Graph().as_default(), mg.Session(servers) as session, mg.device("/job:ps/task:1"):
            variable = mg.Variable(7)
            session.run(variable.initializer)
            return session.run(variable)

    assert client.submit(initialize, servers).result(timeout=60) == 7


def test_a_lost_worker_does_not_stop_the_others(client, servers):
    lost, *others = start_workers(client, servers, [(3, True), (40,), (40,)])
    with mg.Graph().as_default(), mg.Session(servers) as session:
        model = Model()
        session.run(mg.global_variables_initializer())
        with pytest.raises(KilledWorker):
            lost.result(timeout=60)
        assert sum(client.gather(others)) + 3 == session.run(model.step) == 83


KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # Windows kills with any, and cannot stop.


@pytest.mark.parametrize("fault", [KILL, *([signal.SIGSTOP] if hasattr(signal, "SIGSTOP") else [])])
def test_a_lost_server_is_named_and_training_resumes_from_a_checkpoint(
    client, servers, fault, tmp_path
):
    with mg.Graph().as_default():
        model, saver = Model(), mg.train.Saver()
        with local_session() as session:
            session.run(mg.global_variables_initializer())
            model.train(session, range(4))
            uninterrupted = state(session)
        with mg.Session(servers) as session:
            session.run(mg.global_variables_initializer())
            model.train(session, range(2))
            path = saver.save(session, tmp_path / "model", model.step)
            address = hosts(client)[0][1]
            victim = process_at(client, address)
            os.kill(victim, fault)
            try:
                with pytest.raises(mg.errors.UnavailableError, match="/job:ps/task:1"):
                    model.train(session, [2])
                if fault == KILL:
                    survivor = next(v for v in mg.trainable_variables() if "task:0" in v.device)
                    survivor.load(np.zeros(survivor.shape, np.float32))
                    with pytest.raises(mg.errors.UnavailableError, match="/job:ps/task:1"):
                        saver.restore(session, path)
                    assert not survivor.eval().any()
            finally:
                if fault != KILL:
                    os.kill(victim, KILL)
        while address in client.nthreads():
            time.sleep(0.05)
        with mg.Session(ParameterServers(client, 2, hosts(client)[0])) as session:
            saver.restore(session, path)
            model.train(session, range(2, 4))
            assert state(session) == uninterrupted


def test_a_server_that_dask_has_replaced_does_nothing_with_its_predecessors_requests():
    variable = server.Named("v", mg.float32, ())
    write = server.Instruction("Assign", (variable, 0), server.pickled({"returns": True}))
    request = server.Request([write], [np.float32(1)], [1])
    reply = server.Server().serve(request, "the predecessor", "numpy")
    assert reply.identity != "the predecessor" and reply.values == []


def test_the_example_learns_on_the_scheduler_that_it_is_given(client):
    command = [sys.executable, "examples/parameter_server.py", client.scheduler.address]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_variable_without_a_gradient_rests_and_its_average_starts_at_the_first_update(servers):
    with mg.Graph().as_default(), mg.Session(servers) as session:
        with mg.device(mg.train.replica_device_setter(ps_tasks=2)):
            w, flag = mg.Variable(0.0), mg.placeholder(mg.bool, [])
            averages = mg.train.ExponentialMovingAverage(0.5)
            loss = mg.cond(flag, lambda: -w, lambda: 0.0)
            with mg.control_dependencies([mg.train.MomentumOptimizer(1.0, 0.5).minimize(loss)]):
                step = averages.apply([w])
        session.run(mg.global_variables_initializer())
        for taken in (True, False, True):
            session.run(step, {flag: taken})
        assert session.run([w, averages.average(w)]) == [2.5, 1.75]
