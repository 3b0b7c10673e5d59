"""Train the digits model asynchronously, with its variables on Dask parameter servers.

    python examples/parameter_server.py                       # on a local cluster
    python examples/parameter_server.py tcp://scheduler:8786  # on a running one

The workers of a running cluster need minigraph and scikit-learn.
"""

import argparse
import sys
from contextlib import nullcontext

import digits
import numpy as np
from distributed import Client, LocalCluster

import minigraph as mg
from minigraph.distribute import ParameterServers

STEPS, TARGET_ACCURACY = 400, 0.95


def build(servers):
    """Every worker builds this same graph, and so shares its variables by name."""
    with mg.device(mg.train.replica_device_setter(ps_tasks=servers.count)):
        images, labels = (
            mg.placeholder(mg.float32, [None, 8, 8, 1]),
            mg.placeholder(mg.int32, [None]),
        )
        model, optimizer = digits.make_model(), mg.train.AdamOptimizer(0.003)
        return images, labels, digits.train_step(model, optimizer, images, labels), model(images)


def work(servers, number, data, steps):
    """Train on this worker's own batches, without waiting for the others. Return the last loss."""
    with mg.Graph().as_default(), mg.Session(servers) as session:
        images, labels, loss, _ = build(servers)
        servers.wait_until_initialized(session)
        random = np.random.default_rng(number)
        for _ in range(steps):
            batch = random.integers(0, len(data[0]), digits.BATCH_SIZE)
            last = session.run(loss, {images: data[0][batch], labels: data[1][batch]})
        return last


def train(client, server_count=2, worker_count=2):
    """Return the accuracy on the test set."""
    training_data, (test_images, test_labels) = digits.load_data()
    client.upload_file(digits.__file__)
    servers = ParameterServers(client, server_count)
    workers = [
        client.submit(work, servers, number, training_data, STEPS // worker_count)
        for number in range(worker_count)
    ]
    with mg.Graph().as_default(), mg.Session(servers) as session:
        mg.set_random_seed(1)
        images, _, _, logits = build(servers)
        session.run(mg.global_variables_initializer())
        for number, worker in enumerate(workers):
            print(f"worker {number} ended with the loss {worker.result():.4f}")
        return np.mean(session.run(logits, {images: test_images}).argmax(1) == test_labels)


def local_cluster():
    """Start two worker processes. Dask's status pages too must stay on this machine."""
    pages = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **pages)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scheduler", nargs="?", help="its address; by default, start a cluster")
    address = parser.parse_args().scheduler
    with nullcontext(address) if address else local_cluster() as cluster, Client(cluster) as client:
        accuracy = train(client)
    print(f"test accuracy {accuracy:.1%}")
    return 0 if accuracy >= TARGET_ACCURACY else 1


if __name__ == "__main__":
    sys.exit(main())
