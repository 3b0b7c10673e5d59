"""Records PyTorch's answers for `test_optimizers.py`. Run it with a Python that has torch."""

import json
import pathlib

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("optimizers.json")
STEPS, RATE, WARMUP, DECAY = 12, 0.05, 4, 8
START = np.array([[1.0, -2.0], [0.5, 4.0], [-3.0, 0.25]])
# The second column's gradients are as small as epsilon, so that its place in the formula shows.
GRADIENTS = np.sin(np.arange(STEPS * 2 * 6).reshape(STEPS, 2, 3, 2) * 1.7) * [1, 1e-8]
USUAL = {"learning_rate": RATE, "weight_decay": 0.3}
SETTINGS = {  # Each case trains two variables.
    "defaults": {},
    "usual": USUAL,
    "unusual": USUAL | {"beta1": 0.5, "beta2": 0.8, "epsilon": 0.1},
    "second is exempt": USUAL,
    "second joins late": USUAL,
    "sparse": USUAL,
    "scheduled": USUAL,
}


def gradients(case, step):
    first, second = GRADIENTS[step].copy()
    if case == "sparse":
        first[step % 3] = 0
    return first, None if case == "second joins late" and step < 5 else second


def schedule(name, optimizer):
    from torch.optim import lr_scheduler as schedulers

    warmup = schedulers.LinearLR(optimizer, start_factor=0.1, total_iters=WARMUP)
    if name == "warm-up times decay":
        return schedulers.ChainedScheduler([warmup, schedulers.ExponentialLR(optimizer, 0.8)])
    if name == "warm-up, then cosine":
        cosine = schedulers.CosineAnnealingLR(optimizer, DECAY)
        return schedulers.SequentialLR(optimizer, [warmup, cosine], [WARMUP])
    return warmup


def rates(name):
    import torch

    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], RATE)
    scheduler = schedule(name, optimizer)
    for _ in range(STEPS):
        yield scheduler.get_last_lr()[0]
        optimizer.step()
        scheduler.step()


def trained(case, dtype):
    import torch

    first, second = variables = [torch.tensor(START.astype(dtype)) for _ in range(2)]
    given = SETTINGS[case]
    names = {"learning_rate": "lr", "weight_decay": "weight_decay", "epsilon": "eps"}
    settings = {theirs: given[ours] for ours, theirs in names.items() if ours in given}
    settings |= {"betas": (given["beta1"], given["beta2"])} if "beta1" in given else {}
    exempt = {"weight_decay": 0} if case == "second is exempt" else {}
    optimizer = torch.optim.AdamW([{"params": [first]}, {"params": [second]} | exempt], **settings)
    scheduler = schedule("warm-up, then cosine", optimizer) if case == "scheduled" else None
    for step in range(STEPS):
        for variable, grad in zip(variables, gradients(case, step), strict=True):
            variable.grad = None if grad is None else torch.tensor(grad.astype(dtype))
        optimizer.step()
        if scheduler:
            scheduler.step()
    return [variable.tolist() for variable in variables]


if __name__ == "__main__":
    import torch

    answers = {"torch": torch.__version__}
    for name in ("warm-up", "warm-up times decay", "warm-up, then cosine"):
        answers[name] = list(rates(name))
    for dtype in ("float32", "float64"):
        answers |= {f"{case}, {dtype}": trained(case, dtype) for case in SETTINGS}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in answers.items()]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
