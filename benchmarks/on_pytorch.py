"""The workloads on PyTorch, eagerly, with fused optimizers and the channels last."""

import itertools

import torch
from torch import nn
from workloads import integers, normal


def make(workload, sizes, mode):
    step, *arrays = globals()[workload](sizes)
    tensors = [torch.from_numpy(array) for array in arrays]
    tensors = [x.permute(0, 3, 1, 2) if x.ndim == 4 else x for x in tensors]
    return lambda: step(*tensors)


def run(size):
    return lambda x: x + x, normal(size)


def op(size):
    def step(x):
        for _ in range(50):
            x = torch.tanh(x * x)
        return x

    return step, normal(size)


def _training(model, optimizer, inputs):
    def step(x, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step, inputs, integers(10, len(inputs))


def mlp(sizes):
    batch, widths = sizes
    layers = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(*widths[-2:]))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return _training(model, optimizer, normal(batch, widths[0]))


tiny = mlp


def cnn(sizes):
    batch, side, channels = sizes
    layers = []
    for inputs, outputs in itertools.pairwise(channels):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear((side // 4) ** 2 * channels[-1], 10)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return _training(model, optimizer, normal(batch, side, side, channels[0]))


def bn(shape):
    layer = nn.BatchNorm2d(shape[-1])

    def step(x, upstream):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(layer(x), [x, layer.weight, layer.bias], upstream)

    return step, normal(*shape), normal(*shape)[::-1].copy()


def adam(shape):
    weights = nn.Parameter(torch.from_numpy(normal(*shape)))
    optimizer = torch.optim.Adam([weights], fused=True)

    def step(grad):
        weights.grad = grad
        optimizer.step()

    return step, normal(*shape)


def sparse(sizes):
    rows, columns, count = sizes
    table = nn.Embedding.from_pretrained(torch.ones(rows, columns), freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(table.parameters(), 0.1, initial_accumulator_value=0.1)

    def step(ids):
        optimizer.zero_grad()
        table(ids).square().sum().backward()
        optimizer.step()

    return step, integers(rows, count)
