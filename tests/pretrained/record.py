"""Records PyTorch's logits for `check.py`. Run it with a Python that has timm and transformers.

With `--lora`, it records those of the chat model, which have a file of their own.
"""

import pathlib
import sys

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("logits.npz")
LORA_ANSWERS = ANSWERS.with_name("lora_logits.npz")
PROMPT = "A graph and an eager program should agree, bit for bit, on every number"
KEPT = slice(None, None, 101)  # Of the 50,000 or so logits for each token.


def images():
    """Two pictures of rings and stripes, made of whole numbers so that they are exact anywhere."""
    image, row, column, colour = np.indices((2, 224, 224, 3))
    pixels = ((row - 90) ** 2 * image // 16 + (column - 40 * colour) ** 2 // 32 + row) % 256
    return np.float32(pixels - 128) / 64


def record_the_chat_model():
    import torch
    import transformers

    name, chat = "HuggingFaceTB/SmolLM2-135M-Instruct", [{"role": "user", "content": PROMPT}]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[..., KEPT].numpy()
    versions = [f"{x.__name__} {x.__version__}" for x in (torch, transformers)]
    np.savez_compressed(LORA_ANSWERS, versions=versions, tokens=tokens, logits=logits)


def record_the_others():
    import timm
    import torch
    import transformers

    resnet = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokens = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(PROMPT).input_ids
    with torch.no_grad():
        np.savez_compressed(
            ANSWERS,
            versions=[f"{x.__name__} {x.__version__}" for x in (torch, timm, transformers)],
            resnet=resnet(torch.tensor(images()).permute(0, 3, 1, 2)).numpy(),
            tokens=tokens,
            gpt2=gpt2(torch.tensor([tokens])).logits[..., KEPT].numpy(),
        )


if __name__ == "__main__":
    record_the_chat_model() if "--lora" in sys.argv else record_the_others()
