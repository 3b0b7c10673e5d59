"""Continue a prompt with a GPT-2 that PyTorch trained.

The network is that of Radford and others (2019). Its weights are Hugging Face's
`distilbert/distilgpt2`: 350 MB from the model hub, unless `--folder` has them.
"""

import argparse
import json
import logging
import re
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from tqdm import trange

import minigraph as mg
from minigraph import layers

MODEL = "distilbert/distilgpt2"
TOP_K = 40  # Each token is drawn from this many of the likeliest.


class Block(layers.Layer):
    """Each token gathers from the earlier ones, and then passes through two dense layers."""

    def __init__(self, width, heads, epsilon):
        super().__init__()
        self.heads, self.depth = heads, width // heads
        self.ln_1 = layers.LayerNormalization(epsilon=epsilon)
        self.attn = {"c_attn": layers.Dense(3 * width), "c_proj": layers.Dense(width)}
        self.ln_2 = layers.LayerNormalization(epsilon=epsilon)
        self.mlp = {"c_fc": layers.Dense(4 * width), "c_proj": layers.Dense(width)}

    def call(self, x):
        mixed = self.attn["c_attn"](self.ln_1(x))  # The queries, keys and values of all heads.
        mixed = mg.reshape(mixed, [-1, mg.shape(x)[1], 3, self.heads, self.depth])
        q, k, v = mg.unstack(mg.transpose(mixed, [2, 0, 3, 1, 4]))  # (batch, heads, time, depth)
        gathered = mg.nn.scaled_dot_product_attention(q, k, v, is_causal=True)
        x += self.attn["c_proj"](mg.reshape(mg.transpose(gathered, [0, 2, 1, 3]), mg.shape(x)))
        return x + self.mlp["c_proj"](mg.nn.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate=True))


class GPT2(layers.Layer):
    """From `(batch, time)` tokens to logits for each one's successor. The names are PyTorch's."""

    def __init__(self, config):
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.context, self.end_token = config["n_positions"], config["eos_token_id"]
        self.wte = layers.Embedding(config["vocab_size"], width)
        self.wpe = layers.Embedding(self.context, width)
        self.h = [Block(width, config["n_head"], epsilon) for _ in range(config["n_layer"])]
        self.ln_f = layers.LayerNormalization(epsilon=epsilon)

    def call(self, tokens):
        x = self.wte(tokens) + self.wpe(mg.range(mg.shape(tokens)[1]))
        for block in self.h:
            x = block(x)
        return mg.matmul(self.ln_f(x), self.wte.embeddings, transpose_b=True)  # One table for both.


def from_pytorch(state):
    """Return the arrays under our keys. GPT-2's kernels are `(in, out)` already, as ours are."""
    ours = {}
    for key, array in state.items():
        if re.search(r"\.attn\.(masked_)?bias$|^lm_head", key):  # A causal mask, and `wte` again.
            continue
        path, _, name = key.removeprefix("transformer.").rpartition(".")
        if "ln_" in path:
            name = {"weight": "gamma", "bias": "beta"}[name]
        elif name == "weight":
            name = "embeddings" if path in ("wte", "wpe") else "kernel"
        ours[f"{path}.{name}"] = array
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
    """Return the model and its tokenizer."""

    def find(name):
        return Path(folder, name) if folder else download(MODEL, name)

    model = GPT2(json.loads(find("config.json").read_bytes()))
    model.load_state_dict(from_pytorch(load_file(find("model.safetensors"))))
    return model, Tokenizer.from_file(find("tokenizer.json")).compile()


def generate(model, tokens, count, temperature, seed):
    """Return `tokens` and up to `count` more. At a temperature of 0, each is the likeliest."""
    tokens, random = list(tokens) or [model.end_token], np.random.default_rng(seed)
    for _ in trange(count, desc="Writing"):
        logits = model(np.int32([tokens[-model.context :]]))[0, -1]
        logits, best = mg.nn.top_k(logits, min(TOP_K, len(logits)))
        # Adding Gumbel noise to logits and taking the largest draws from their softmax.
        noisy = logits.numpy() + temperature * random.gumbel(size=len(best))
        if (token := int(best.numpy()[noisy.argmax()])) == model.end_token:
            break
        tokens.append(token)
    return tokens


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn how a machine works is")
    parser.add_argument("--folder", help="has config.json, model.safetensors and tokenizer.json")
    parser.add_argument("--tokens", type=int, default=40, help="how many to add, at most")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if not options.temperature >= 0:
        parser.error("the temperature must be 0 or more")
    try:
        model, tokenizer = load_model(options.folder)
    except (OSError, ValueError, SafetensorError) as error:
        parser.error(str(error))
    except KeyError as key:
        parser.error(f"the folder's model is not a GPT-2: there is no {key}")
    prompt = tokenizer.encode(options.prompt).ids
    tokens = generate(model, prompt, options.tokens, options.temperature, options.seed)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    with mg.eager_mode():
        main()
