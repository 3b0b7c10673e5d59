"""Records PyTorch's logits for `check.py`. Run it with a Python that has timm and transformers."""

import pathlib

import numpy as np

ANSWERS = pathlib.Path(__file__).with_name("logits.npz")
PROMPT = "A graph and an eager program should agree, bit for bit, on every number"
KEPT = slice(None, None, 101)  # Of GPT-2's 50,257 logits for each token.


def images():
    """Two pictures of rings and stripes, made of whole numbers so that they are exact anywhere."""
    image, row, column, colour = np.indices((2, 224, 224, 3))
    pixels = ((row - 90) ** 2 * image // 16 + (column - 40 * colour) ** 2 // 32 + row) % 256
    return np.float32(pixels - 128) / 64


if __name__ == "__main__":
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
