"""Downloads the examples' real models, and compares their logits with PyTorch's, in every mode.

Run it from the repository's root: `python -m tests.pretrained.check [--gpt2] [--lora]`.
"""

import argparse
import sys

import numpy as np

import minigraph as mg
from examples import pretrained_gpt2, pretrained_lora, pretrained_resnet
from tests.pretrained.record import ANSWERS, KEPT, LORA_ANSWERS, PROMPT, images

TOLERANCE = 1e-5  # Of the largest logit. float32 rounds to 6e-8, in each of many sums.


def in_all_modes(load, inputs):
    with mg.Graph().as_default(), mg.Session() as session:
        logits = load()(mg.constant(inputs))
        session.run(mg.global_variables_initializer())
        in_a_graph = session.run(logits)
    with mg.Graph().as_default(), mg.eager_mode():
        model = load()
        return in_a_graph, model(inputs).numpy(), mg.function(model)(inputs).numpy()


def agrees(name, results, expected, kept=slice(None)):
    identical = len({result.tobytes() for result in results}) == 1
    error, largest = np.abs(results[0][..., kept] - expected).max(), np.abs(expected).max()
    print(
        f"{name}: at most {error:.1e} from PyTorch's logits, which reach {largest:.1f}; "
        f"the modes are {'identical' if identical else 'DIFFERENT'}"
    )
    return identical and error <= TOLERANCE * largest


def chat_model_agrees():
    def load():
        model, tokenizer = pretrained_lora.load_model()
        assert tokenizer.encode(pretrained_lora.CHAT.format(PROMPT)).ids == tokens.tolist()
        return lambda tokens: model(tokens)[0]

    answers = np.load(LORA_ANSWERS)
    tokens = answers["tokens"]
    return agrees("SmolLM2", in_all_modes(load, np.int32([tokens])), answers["logits"], KEPT)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpt2", action="store_true", help="check distilgpt2 too (350 MB)")
    parser.add_argument("--lora", action="store_true", help="check SmolLM2 too (270 MB)")
    options, answers = parser.parse_args(), np.load(ANSWERS)
    results = in_all_modes(pretrained_resnet.load_model, images())
    passed = agrees("ResNet-18", results, answers["resnet"])
    if options.gpt2:
        tokens = pretrained_gpt2.load_model()[1].encode(PROMPT).ids
        assert tokens == answers["tokens"].tolist()
        results = in_all_modes(lambda: pretrained_gpt2.load_model()[0], np.int32([tokens]))
        passed &= agrees("distilgpt2", results, answers["gpt2"], KEPT)
    if options.lora:
        passed &= chat_model_agrees()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
