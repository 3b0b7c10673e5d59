"""Classify a picture with a ResNet-18 that PyTorch trained on ImageNet, and then fine-tune it.

The network is that of He, Zhang, Ren and Sun (2015). Its weights are `timm/resnet18.a1_in1k`, by
Wightman, Touvron and Jégou (2021): 47 MB from the model hub, unless `--folder` has them. The
default picture and the handwritten digits come with scikit-learn.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file
from sklearn.datasets import load_digits, load_sample_image
from tqdm import tqdm

import minigraph as mg
from minigraph import layers

MODEL = "timm/resnet18.a1_in1k"
NAMES = "microsoft/resnet-50"  # Its configuration names ImageNet's classes, as timm's does not.
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
BATCH_NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def padded(images, size):
    """PyTorch pads all sides alike. With a stride of 2, "same" would shift each window by one."""
    return mg.pad(images, [[0, 0], [size, size], [size, size], [0, 0]])


def batch_norm():
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)


class Block(layers.Layer):
    """Two convolutions, whose result is added to their input."""

    def __init__(self, filters, stride=1):
        super().__init__()
        self.conv1, self.bn1 = layers.Conv2D(filters, 3, stride, use_bias=False), batch_norm()
        self.conv2, self.bn2 = layers.Conv2D(filters, 3, use_bias=False), batch_norm()
        self.downsample = layers.Sequential(
            [layers.Conv2D(filters, 1, stride, use_bias=False), batch_norm()] if stride > 1 else []
        )

    def call(self, x, training=False):
        y = mg.nn.relu(self.bn1(self.conv1(padded(x, 1)), training=training))
        y = self.bn2(self.conv2(padded(y, 1)), training=training)
        return mg.nn.relu(y + self.downsample(x, training=training))


class ResNet18(layers.Layer):
    """From `(batch, height, width, 3)` to logits. Its attributes have the names of PyTorch's."""

    def __init__(self, classes=1000, width=64):
        super().__init__()
        self.conv1, self.bn1 = layers.Conv2D(width, 7, 2, use_bias=False), batch_norm()
        self.max_pool = layers.MaxPooling2D(3, 2)
        self.layer1 = layers.Sequential([Block(width), Block(width)])
        self.layer2 = layers.Sequential([Block(2 * width, 2), Block(2 * width)])
        self.layer3 = layers.Sequential([Block(4 * width, 2), Block(4 * width)])
        self.layer4 = layers.Sequential([Block(8 * width, 2), Block(8 * width)])
        self.average, self.fc = layers.GlobalAveragePooling2D(), layers.Dense(classes)

    def call(self, images, training=False):
        x = mg.nn.relu(self.bn1(self.conv1(padded(images, 3)), training=training))
        x = self.max_pool(padded(x, 1))  # After a ReLU, no padded zero can exceed a pixel.
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x, training=training)
        return self.fc(self.average(x))


def from_pytorch(state):
    """Return PyTorch's arrays under our keys, and in our layouts."""
    ours = {}
    for key, array in state.items():
        path, _, name = key.rpartition(".")
        if name == "weight" and array.ndim > 1:  # From (out, in, *window) to (*window, in, out).
            ours[f"{path}.kernel"] = np.moveaxis(array, [0, 1], [-1, -2])
        elif name != "num_batches_tracked":
            is_norm = f"{path}.running_mean" in state
            ours[f"{path}.{BATCH_NORM_NAMES[name] if is_norm else name}"] = array
    return ours


def download(model, name):
    """Return the path of one of a model's files, from the hub or from its cache here."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It reports each new attempt.
    try:
        return Path(hf_hub_download(model, name))
    except Exception as error:  # The hub's transports have no error class in common.
        cause = type(error).__name__
        sys.exit(f"Cannot download {name} of {model} ({cause}); try again, or use --folder")


def load_model(folder=None):
    name = "model.safetensors"
    state = from_pytorch(load_file(Path(folder, name) if folder else download(MODEL, name)))
    model = ResNet18(classes=len(state["fc.bias"]), width=len(state["bn1.beta"]))
    model.load_state_dict(state)
    model(np.zeros((1, 32, 32, 3), np.float32))  # The first call makes and loads the variables.
    return model


def class_names(folder=None):
    """Return names by the classes' numbers, as text. A folder need not have any."""
    path = Path(folder, "config.json") if folder else download(NAMES, "config.json")
    return json.loads(path.read_bytes()).get("id2label", {}) if path.exists() else {}


def prepare(picture):
    """Return the middle of a picture, upright and in colour, as `(224, 224, 3)` for the network."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I;16"):  # Pillow would clip 16-bit greys, and not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    white = Image.new("RGBA", picture.size, "white")  # It shows where the picture is transparent.
    picture = Image.alpha_composite(white, picture.convert("RGBA")).convert("RGB")
    square = ImageOps.fit(picture, (236, 236), Image.Resampling.BICUBIC)
    return (np.asarray(square, np.float32)[6:-6, 6:-6] / 255 - MEAN) / DEVIATION


def classify(model, image, names):
    probabilities = mg.nn.softmax(model(image[None]))[0].numpy()
    for number in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[number]:6.1%}  {names.get(str(number), f'class {number}')}")


def enlarge(digits, labels):
    """Turn a batch of 8 x 8 greys, from 0 to 16, into small colour pictures."""
    return (mg.image.resize(digits[..., None] / 16, [48, 48]) - MEAN) / DEVIATION, labels


def fine_tune(model, steps):
    """Train the network, with a new last layer, to read digits. Return its test accuracy."""
    digits = load_digits()
    data = mg.data.Dataset.from_tensor_slices((np.float32(digits.images), digits.target))
    data = data.shuffle(len(data), seed=0, reshuffle_each_iteration=False)
    test = data.take(360).batch(40).map(enlarge)
    train = data.skip(360).repeat().batch(32).take(steps).map(enlarge)

    # Small batches give poor statistics, so batch norm is frozen. `training=False` keeps it to
    # ImageNet's statistics, and `trainable = False` keeps its scales and offsets as they are.
    model.fc = layers.Dense(10, kernel_initializer="zeros")
    for layer in model.all_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False
    step = mg.Variable(0, trainable=False)
    optimizer = mg.train.AdamWOptimizer(mg.train.cosine_decay(5e-4, step, steps), weight_decay=0.01)

    @mg.function
    def train_step(images, labels):
        with mg.GradientTape() as tape:
            loss = mg.losses.sparse_softmax_cross_entropy(labels, model(images, training=False))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True), step)
        return loss

    for images, labels in (bar := tqdm(train, "Fine-tuning")):
        bar.set_postfix(loss=float(train_step(images, labels)), refresh=False)
    return np.mean([model(images).numpy().argmax(1) == labels.numpy() for images, labels in test])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="a file to classify")
    parser.add_argument("--folder", help="has model.safetensors; nothing is downloaded")
    parser.add_argument("--steps", type=int, default=60, help="of fine-tuning; 0 for none")
    options = parser.parse_args(arguments)
    try:
        sample = Image.fromarray(load_sample_image("china.jpg"))
        with Image.open(options.picture) if options.picture else sample as picture:
            image = prepare(picture)
        model, names = load_model(options.folder), class_names(options.folder)
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(str(error))
    except KeyError as key:
        parser.error(f"the folder's model is not a ResNet-18 from timm: there is no {key}")
    classify(model, image, names)
    if options.steps > 0:
        print(f"Test accuracy on digits: {fine_tune(model, options.steps):.1%}")


if __name__ == "__main__":
    with mg.eager_mode():
        main()
