"""Time training steps on a GPU, beside PyTorch and JAX, in float32 without TF32.

All contestants share one process and take short turns. A session feeds its batch and fetches its
loss in each step. The others have their batch on the GPU already, and leave the loss there.
"""

import argparse
import os
import statistics
import time

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Or JAX takes most of the memory.

import jax
import on_jax
import on_minigraph
import on_pytorch
import torch
from compare import print_table
from workloads import SIZES

import minigraph as mg

STEPS = ["chain", "tiny", "mlp", "cnn", "pinn", "gpt", "resnet", "lstm"]
PEERS = ["PyTorch", "PyTorch, captured", "jax.jit"]


def captured(step):
    """Record a PyTorch step as a CUDA graph, after it has run on a side stream."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step()
    return lambda alive=step: graph.replay()


def contestants(workload, sizes):
    mg.disable_eager_execution()
    mg.reset_default_graph()
    modes = {"Session": "graph", "function": "function", "eager": "eager"}
    steps = {name: on_minigraph.make(workload, sizes, mode) for name, mode in modes.items()}
    with torch.device("cuda"):
        plain, other = (on_pytorch.make(workload, sizes, "eager") for _ in range(2))
    peers = plain, captured(other), on_jax.make(workload, sizes, "jit")
    return steps | dict(zip(PEERS, peers, strict=True))


def seconds_per_step(step, duration):
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < duration:
        for _ in range(10):
            step()
        torch.cuda.synchronize()  # It waits for the whole device, whoever has launched the work.
        count += 10
    return (time.perf_counter() - start) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--sizes", choices=list(SIZES), default="standard")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    mg.set_backend("cuda")
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    jax.config.update("jax_default_matmul_precision", "highest")
    rows = []
    for workload in options.workloads:
        steps = contestants(workload, SIZES[options.sizes][workload])
        for step in [*steps.values()] * 2:  # They compile, become hot, and compile again.
            seconds_per_step(step, 0.25 if step in (steps["Session"], steps["function"]) else 0.01)
        rounds = [
            {name: seconds_per_step(step, 0.05) for name, step in steps.items()}
            for _ in range(options.rounds)
        ]
        times = [statistics.median(each[name] for each in rounds) for name in steps]
        ratios = [statistics.median(r["Session"] / r[peer] for r in rounds) for peer in PEERS]
        rows.append([workload, *[f"{t * 1e6:.0f}" for t in times], *[f"{r:.2f}" for r in ratios]])
    header = ["Step", *steps, *[f"Session over {peer}" for peer in PEERS]]
    print_table(f"Microseconds for a step, on {torch.cuda.get_device_name()}", header, rows)


if __name__ == "__main__":
    main()
