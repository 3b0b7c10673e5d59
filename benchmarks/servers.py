"""What a training step costs on parameter servers, as workers and servers are added."""

import time

from distributed import Client, LocalCluster
from on_minigraph import tiny
from workloads import STANDARD

import minigraph as mg
from minigraph.distribute import ParameterServers

STEPS = 100


def work(servers, initializes=False):
    """Return the seconds for each step of the `tiny` workload."""
    with mg.Graph().as_default(), mg.Session(servers or "") as session:
        with mg.device(servers and mg.train.replica_device_setter(ps_tasks=servers.count)):
            step, *arrays = tiny(STANDARD["tiny"])
            fetches = step(*map(mg.constant, arrays))
        if initializes:
            session.run(mg.global_variables_initializer())
        session.run(fetches)
        start = time.perf_counter()
        for _ in range(STEPS):
            session.run(fetches)
        return (time.perf_counter() - start) / STEPS


def main():
    print(f"Without servers: {work(None, initializes=True) * 1e3:.2f} ms\n")
    print("| Servers | Workers | ms for a worker's step | Steps a second, in all |")
    print("| --- | --- | --- | --- |")
    pages = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    cluster = LocalCluster(n_workers=8, threads_per_worker=1, host="127.0.0.1", **pages)
    with cluster, Client(cluster) as client:
        hosts = sorted(client.nthreads())
        for count, workers in [(1, 1), (2, 1), (4, 1), (2, 2), (2, 4)]:
            servers = ParameterServers(client, count, hosts[:4])
            work(servers, initializes=True)
            tasks = [
                client.submit(work, servers, workers=[h], pure=False) for h in hosts[4:][:workers]
            ]
            times = client.gather(tasks)
            rate = sum(1 / seconds for seconds in times)
            print(f"| {count} | {workers} | {sum(times) / workers * 1e3:.1f} | {rate:.0f} |")


if __name__ == "__main__":
    main()
