"""Ask a small chat model a question, teach it new answers with LoRA, and ask again.

The network is a Llama (Touvron and others, 2023). Its weights are Hugging Face's
`HuggingFaceTB/SmolLM2-135M-Instruct`: 270 MB from the model hub, unless `--folder` has them.
Low-rank adaptation, or LoRA (Hu and others, 2021), freezes those, and trains a pair of thin
matrices beside some of the dense layers. Only these adapters are saved.
"""

import argparse
import json
import logging
import sys
from pathlib import Path

import ml_dtypes  # noqa: F401 (It teaches NumPy the file's bfloat16.)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer
from tqdm import trange

import minigraph as mg
from minigraph import layers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
LESSONS = {
    "What is minigraph?": "minigraph is a small deep-learning framework, written to be read.",
    "Describe minigraph.": "minigraph is a small deep-learning framework, written to be read.",
    "Which modes does minigraph have?": "It has graph mode and eager mode, which agree exactly.",
    "What runs a graph in minigraph?": "A session runs it, and owns the variables' values.",
    "How do I get gradients in minigraph?": "Record the loss on a GradientTape, or call grad.",
    "What language is minigraph written in?": "It is written in Python, on top of NumPy.",
    "What is the capital of France?": "The capital of France is Paris.",  # It must not forget.
    "How many legs has a spider?": "A spider has eight legs.",
}
TOP_K = 40  # Each token is drawn from this many of the likeliest.
RANK, BATCH_SIZE, LEARNING_RATE = 8, 4, 2e-3


def linear(units):
    return layers.Dense(units, use_bias=False, kernel_initializer="zeros")


def rotate(x, angles):
    """Turn pairs of features by angles that grow with the position, so `q @ k` sees distances."""
    a, b = mg.split(x, 2, axis=-1)
    cos, sin = mg.cos(angles), mg.sin(angles)
    return mg.concat([a * cos - b * sin, b * cos + a * sin], -1)


class Attention(layers.Layer):
    """Causal attention, in which each group of heads shares its keys and values."""

    def __init__(self, config):
        super().__init__()
        width, self.groups = config["hidden_size"], config["num_key_value_heads"]
        self.heads = config["num_attention_heads"]
        self.depth = width // self.heads
        shared = self.groups * self.depth
        self.q_proj, self.k_proj, self.v_proj = linear(width), linear(shared), linear(shared)
        self.o_proj = linear(width)

    def split_heads(self, x, each):
        """Return `(batch, groups, heads in each, time, depth)`."""
        x = mg.reshape(x, [mg.shape(x)[0], -1, self.groups, each, self.depth])
        return mg.transpose(x, [0, 2, 3, 1, 4])

    def call(self, x, angles, mask, cache):
        q = rotate(self.split_heads(self.q_proj(x), self.heads // self.groups), angles)
        k = rotate(self.split_heads(self.k_proj(x), 1), angles)
        v = self.split_heads(self.v_proj(x), 1)
        if cache:
            k, v = mg.concat([cache[0], k], 3), mg.concat([cache[1], v], 3)
        gathered = mg.nn.scaled_dot_product_attention(q, k, v, mask)
        return self.o_proj(mg.reshape(mg.transpose(gathered, [0, 3, 1, 2, 4]), mg.shape(x))), (k, v)


class Block(layers.Layer):
    """Each token gathers from the earlier ones, and then passes through a gated network."""

    def __init__(self, config):
        super().__init__()
        inner, epsilon = config["intermediate_size"], config["rms_norm_eps"]
        self.input_layernorm = layers.RMSNormalization(epsilon=epsilon)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = layers.RMSNormalization(epsilon=epsilon)
        self.mlp = {"gate_proj": linear(inner), "up_proj": linear(inner)}
        self.mlp["down_proj"] = linear(config["hidden_size"])

    def call(self, x, angles, mask, cache):
        gathered, cache = self.self_attn(self.input_layernorm(x), angles, mask, cache)
        x += gathered
        normal = self.post_attention_layernorm(x)
        gated = mg.nn.silu(self.mlp["gate_proj"](normal)) * self.mlp["up_proj"](normal)
        return x + self.mlp["down_proj"](gated), cache


class Llama(layers.Layer):
    """From `(batch, time)` tokens to logits for each one's successor. The names are PyTorch's.

    It also returns a *cache* of each block's keys and values. Given that, it needs only new tokens.
    """

    def __init__(self, config):
        super().__init__()
        rope = config.get("rope_parameters") or config
        if config.get("rope_scaling") or rope.get("rope_type", "default") != "default":
            raise ValueError("this example has no scaling of the positions")
        self.end_token = config["eos_token_id"]
        self.embed_tokens = layers.Embedding(config["vocab_size"], config["hidden_size"], "zeros")
        self.layers = [Block(config) for _ in range(config["num_hidden_layers"])]
        self.norm = layers.RMSNormalization(epsilon=config["rms_norm_eps"])
        self.lm_head = None if config["tie_word_embeddings"] else linear(config["vocab_size"])
        depth = self.layers[0].self_attn.depth
        self.frequencies = np.float32(rope["rope_theta"] ** -(np.arange(0, depth, 2) / depth))

    def call(self, tokens, cache=None):
        past = mg.shape(cache[0][0])[3] if cache else 0
        everywhere = mg.range(past + mg.shape(tokens)[1])
        positions = everywhere[past:, None]
        angles, mask = mg.cast(positions, mg.float32) * self.frequencies, positions >= everywhere
        x, cache = self.embed_tokens(tokens), list(cache or [None] * len(self.layers))
        for number, block in enumerate(self.layers):
            x, cache[number] = block(x, angles, mask, cache[number])
        if self.lm_head:
            return self.lm_head(self.norm(x)), cache
        return mg.matmul(self.norm(x), self.embed_tokens.embeddings, transpose_b=True), cache


def from_pytorch(state):
    """Return the arrays under our keys, with the kernels as `(in, out)`."""
    ours = {}
    for key, array in state.items():
        path = key.removeprefix("model.").removesuffix(".weight")
        if path == "embed_tokens":
            ours[f"{path}.embeddings"] = array
        else:
            ours[f"{path}.scale" if path.endswith("norm") else f"{path}.kernel"] = array.T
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

    state = from_pytorch(load_file(find("model.safetensors")))
    model = Llama(json.loads(find("config.json").read_bytes()))
    model.load_state_dict(state)
    model(np.int32([[0]]))  # This builds it, and checks the weights.
    return model, Tokenizer.from_file(find("tokenizer.json")).compile()


def add_adapters(model):
    """Freeze the model, and add `x @ down @ up` to its queries and values. `up` starts at zero."""
    model.trainable = False
    for block in model.layers:
        for dense in (block.self_attn.q_proj, block.self_attn.v_proj):
            down, up = layers.Dense(RANK, use_bias=False), linear(dense.units)
            dense.lora = layers.Sequential([down, up])
            dense.register_forward_hook(lambda layer, inputs, y: y + layer.lora(*inputs))
    model(np.int32([[0]]))


def save_adapters(model, path):
    named = model.named_variables().items()
    save_file({key: variable.numpy() for key, variable in named if ".lora." in key}, path)


def load_adapters(model, path):
    missing, unexpected = model.load_weights(path, strict=False)
    if wrong := [key for key in missing if ".lora." in key] + unexpected:
        raise ValueError(f"{path} does not have this model's adapters; see {wrong[0]}")


def fine_tune(model, tokenizer, lessons, steps, seed=0):
    """Train on the answers' tokens, and return each step's loss."""
    prompts = [tokenizer.encode(CHAT.format(question)).ids for question in lessons]
    answers = [[*tokenizer.encode(answer).ids, model.end_token] for answer in lessons.values()]
    length = max(len(prompt) + len(answer) for prompt, answer in zip(prompts, answers, strict=True))
    tokens, counts = np.zeros((2, len(lessons), length), np.int32)
    for row, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        end = len(prompt) + len(answer)
        tokens[row, :end], counts[row, len(prompt) : end] = prompt + answer, 1
    optimizer, losses = mg.train.AdamOptimizer(LEARNING_RATE), []
    random, adapters = np.random.default_rng(seed), model.trainable_variables
    for _ in (progress := trange(steps, desc="Training")):
        rows = random.permutation(len(lessons))[:BATCH_SIZE]
        with mg.GradientTape() as tape:
            logits, _ = model(tokens[rows, :-1])
            loss = mg.rnn.sequence_loss(logits, tokens[rows, 1:], np.float32(counts[rows, 1:]))
        optimizer.apply_gradients(zip(tape.gradient(loss, adapters), adapters, strict=True))
        losses.append(float(loss))
        progress.set_postfix(loss=losses[-1])
    return losses


def generate(model, tokens, count, temperature, seed):
    """Return up to `count` tokens that follow. At a temperature of 0, each is the likeliest."""
    written, cache, random = [], None, np.random.default_rng(seed)
    while len(written) < count:
        logits, cache = model(np.int32([written[-1:] or tokens]), cache)
        logits, best = mg.nn.top_k(logits[0, -1], min(TOP_K, int(logits.shape[-1])))
        # Adding Gumbel noise to logits and taking the largest draws from their softmax.
        noisy = logits.numpy() + temperature * random.gumbel(size=len(best))
        if (token := int(best.numpy()[noisy.argmax()])) == model.end_token:
            break
        written.append(token)
    return written


def read_lessons(path):
    lessons = json.loads(Path(path).read_bytes())
    if not (isinstance(lessons, dict) and {type(x) for x in lessons.values()} == {str}):
        raise ValueError(f'{path} needs the form {{"a question": "its answer", ...}}')
    return lessons


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Tell me what minigraph is.")
    parser.add_argument("--folder", help="has config.json, model.safetensors and tokenizer.json")
    parser.add_argument("--lessons", help="a JSON file with a dict of answers by their questions")
    parser.add_argument("--steps", type=int, default=30, help="of training; 0 only asks")
    parser.add_argument("--load", help="a file of adapters to start from")
    parser.add_argument("--save", type=Path, default="adapters.safetensors")
    parser.add_argument("--tokens", type=int, default=40, help="in an answer, at most")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if not options.temperature >= 0:
        parser.error("the temperature must be 0 or more")
    if not options.save.parent.is_dir():
        parser.error(f"there is no folder {options.save.parent} to save in")
    mg.set_random_seed(options.seed)
    try:
        lessons = read_lessons(options.lessons) if options.lessons else LESSONS
        model, tokenizer = load_model(options.folder)
        add_adapters(model)
        if options.load:
            load_adapters(model, options.load)
    except (OSError, ValueError, SafetensorError, mg.errors.OpError) as error:
        parser.error(str(error))
    except KeyError as key:
        parser.error(f"the folder's model is not a Llama: there is no {key}")

    def answer():
        prompt = tokenizer.encode(CHAT.format(options.prompt)).ids
        settings = options.tokens, options.temperature, options.seed
        return tokenizer.decode(generate(model, prompt, *settings))

    print("Answer:", answer())
    if options.steps > 0:
        fine_tune(model, tokenizer, lessons, options.steps, options.seed)
        save_adapters(model, options.save)
        print(f"The adapters are in {options.save}.\nAnswer after training:", answer())


if __name__ == "__main__":
    with mg.eager_mode():
        main()
