"""The workloads on PyTorch, with fused optimizers and the channels last.

They run eagerly, or with the loss under `torch.compile`, which then compiles its gradient too.
"""

import itertools

import torch
from torch import nn
from workloads import integers, normal

COMPILING = []


def make(workload, sizes, mode):
    COMPILING[:] = [True] * (mode == "compile")
    step, *arrays = globals()[workload](sizes)
    tensors = [torch.tensor(array) for array in arrays]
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


def _descend(optimizer, loss_of):
    loss_of = torch.compile(loss_of) if COMPILING else loss_of
    for group in optimizer.param_groups:
        group["capturable"] = group["params"][0].is_cuda  # For a CUDA graph.

    def step(*inputs):
        optimizer.zero_grad()
        loss = loss_of(*inputs)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _training(model, optimizer, inputs):
    step = _descend(optimizer, lambda x, labels: nn.functional.cross_entropy(model(x), labels))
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


bn_fetched = bn


def adam(shape):
    weights = nn.Parameter(torch.tensor(normal(*shape)))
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


def chain(size):
    x = nn.Parameter(torch.tensor(normal(size)))

    def loss():
        return (0.5 * x * (1 + torch.tanh(0.7978846 * (x + 0.044715 * x**3)))).sum()

    return (_descend(torch.optim.SGD([x], 1e-6, fused=True), loss),)


def pinn(sizes):
    points, widths = sizes
    layers = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(*widths[-2:]))

    def loss(points):
        x = points.detach().requires_grad_()
        u = model(x)
        (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        return (curvature + u - torch.sin(points)).square().mean()

    return _descend(torch.optim.Adam(model.parameters(), fused=True), loss), normal(points, 1)


def lstm(sizes):
    *shape, units = sizes
    model = nn.LSTM(shape[-1], units, batch_first=True)  # It has two biases, where others have one.
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    return _descend(optimizer, lambda x: model(x)[0].square().mean()), normal(*shape)


class _Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.wide, self.narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        parts = self.project(self.norms[0](x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.narrow(nn.functional.gelu(self.wide(self.norms[1](x))))


def gpt(sizes):
    batch, time, vocabulary, width, heads, depth = sizes
    tokens, positions = nn.Embedding(vocabulary, width), nn.Embedding(time, width)
    blocks = [_Block(width, heads) for _ in range(depth)]
    model = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def loss(ids, labels):
        logits = model(tokens(ids) + positions(torch.arange(time, device=ids.device)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    optimizer = torch.optim.Adam([tokens.weight, positions.weight, *model.parameters()], fused=True)
    ids = integers(vocabulary, (batch, time + 1))
    return _descend(optimizer, loss), ids[:, :-1], ids[:, 1:]


def _normalized_convolution(inputs, outputs, size, stride):
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first = _normalized_convolution(inputs, outputs, 3, stride)
        self.second = _normalized_convolution(outputs, outputs, 3, 1)
        self.shortcut = _normalized_convolution(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x):
        y = self.second(self.first(x).relu_())
        y += self.shortcut(x) if self.shortcut else x
        return y.relu_()


def resnet(sizes):
    batch, side, channels = sizes
    layers = [_normalized_convolution(3, channels[0], 3, 1), nn.ReLU(inplace=True)]
    layers.append(_Residual(channels[0], channels[0], 1))
    layers += [_Residual(*pair, 2) for pair in itertools.pairwise(channels)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels[-1], 10)]
    model = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return _training(model, optimizer, normal(batch, side, side, 3))
