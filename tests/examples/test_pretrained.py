"""The pretrained examples, on tiny random weights in PyTorch's format. Nothing is downloaded.

`make pretrained-check` compares the real models with PyTorch.
"""

import json

import numpy as np
import pytest
import tokenizers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from safetensors.numpy import load_file, save_file

import minigraph as mg
from examples import pretrained_gpt2 as gpt2
from examples import pretrained_lora as lora
from examples import pretrained_resnet as resnet

WORDS = ["<end>", "a", "b", "c", "d", "e", "f", "g"]


@pytest.fixture(autouse=True)
def eagerly_and_offline(monkeypatch):
    for example in (gpt2, lora, resnet):
        monkeypatch.delattr(example, "hf_hub_download")
    with mg.Graph().as_default(), mg.eager_mode():
        yield


def write_weights(folder, shapes):
    random, state = np.random.default_rng(0), {}
    for key, shape in shapes.items():
        is_scale = len(shape) == 1 and key.endswith(("weight", "running_var"))
        noise = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        state[key] = np.array(1 + 0.1 * noise if is_scale else noise, np.float32)
    save_file(state, folder / "model.safetensors")


@pytest.fixture
def resnet_folder(tmp_path):
    shapes = {"fc.weight": (6, 16), "fc.bias": (6,)}

    def add(convolution, norm, filters, channels, size):
        shapes[f"{convolution}.weight"] = filters, channels, size, size
        shapes[f"{norm}.num_batches_tracked"] = ()
        shapes.update({f"{norm}.{name}": (filters,) for name in resnet.BATCH_NORM_NAMES})

    add("conv1", "bn1", 2, 3, 7)
    for stage, (before, width) in enumerate([(2, 2), (2, 4), (4, 8), (8, 16)], 1):
        for block, channels in [(f"layer{stage}.0", before), (f"layer{stage}.1", width)]:
            add(f"{block}.conv1", f"{block}.bn1", width, channels, 3)
            add(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if channels < width:
                add(f"{block}.downsample.0", f"{block}.downsample.1", width, channels, 1)
    write_weights(tmp_path, shapes)
    return tmp_path


@pytest.fixture
def gpt2_folder(tmp_path):
    shapes = {"wte.weight": (8, 4), "wpe.weight": (6, 4), "h.0.attn.bias": (1, 1, 6, 6)}
    layers = {"ln_f": (4,), "h.0.ln_1": (4,), "h.0.ln_2": (4,), "h.0.mlp.c_fc": (4, 16)}
    layers |= {"h.0.mlp.c_proj": (16, 4), "h.0.attn.c_attn": (4, 12), "h.0.attn.c_proj": (4, 4)}
    for layer, shape in layers.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[-1:]}
    write_weights(tmp_path, {f"transformer.{key}": shape for key, shape in shapes.items()})
    config = {"n_embd": 4, "n_head": 2, "n_layer": 1, "n_positions": 6, "vocab_size": 8}
    config |= {"layer_norm_epsilon": 1e-5, "eos_token_id": 0}
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_tokenizer(tmp_path)
    return tmp_path


@pytest.fixture
def llama_folder(tmp_path):
    shapes = {"model.embed_tokens.weight": (len(WORDS), 16), "model.norm.weight": (16,)}
    block = {"input_layernorm": (16,), "post_attention_layernorm": (16,)}
    block |= {f"self_attn.{x}_proj": (8 if x in "kv" else 16, 16) for x in "qkvo"}
    block |= {"mlp.gate_proj": (6, 16), "mlp.up_proj": (6, 16), "mlp.down_proj": (16, 6)}
    for number in range(2):
        shapes |= {f"model.layers.{number}.{key}.weight": shape for key, shape in block.items()}
    write_weights(tmp_path, shapes)
    config = {"hidden_size": 16, "intermediate_size": 6, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5}
    config |= {"rope_theta": 100, "vocab_size": len(WORDS), "eos_token_id": 0}
    (tmp_path / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    write_tokenizer(tmp_path)
    return tmp_path


def write_tokenizer(folder):
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<end>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(folder / "tokenizer.json")


def test_a_picture_is_classified_by_number_or_by_the_folders_names(resnet_folder, capsys):
    resnet.main(["--folder", str(resnet_folder), "--steps", "0"])
    assert capsys.readouterr().out.count("%  class ") == 5
    names = {"id2label": dict.fromkeys("012345", "cat")}
    (resnet_folder / "config.json").write_text(json.dumps(names))
    Image.new("L", (3, 50)).save(picture := resnet_folder / "grey.png")
    resnet.main([str(picture), "--folder", str(resnet_folder), "--steps", "1"])
    printed = capsys.readouterr().out
    assert printed.count("%  cat") == 5 and "Test accuracy" in printed


def test_fine_tuning_changes_everything_but_batch_norm(resnet_folder):
    model = resnet.load_model(resnet_folder)
    before = model.state_dict()
    resnet.fine_tune(model, steps=3)
    after = model.state_dict()
    changed = {key for key in before if not np.array_equal(before[key], after[key])}
    assert changed == {key for key in before if key.endswith((".kernel", ".bias"))}


@pytest.mark.parametrize("kind", ["grey", "16-bit", "palette", "transparent", "rotated"])
def test_any_kind_of_picture_is_seen_as_a_viewer_shows_it(kind, tmp_path):
    pixels = np.full((30, 40), 255, np.uint8)
    pixels[:10, :25] = 100
    grey, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6 if kind == "rotated" else 1
    pictures = {
        "grey": grey,
        "16-bit": Image.fromarray(pixels * np.uint16(257)),
        "palette": grey.convert("P"),
        "transparent": Image.fromarray(
            np.where(pixels[..., None] < 255, np.uint8([100] * 3 + [255]), 0)
        ),
        "rotated": grey.transpose(Image.Transpose.ROTATE_90),
    }
    pictures[kind].save(tmp_path / "picture.png", exif=exif)
    with Image.open(tmp_path / "picture.png") as picture:
        image = resnet.prepare(picture)
    assert (image.shape, image.dtype) == ((224, 224, 3), np.float32)
    assert_array_equal(image, resnet.prepare(grey.convert("RGB")))


def test_gpt2_continues_a_prompt(gpt2_folder, capsys):
    gpt2.main(["b c", "--folder", str(gpt2_folder), "--tokens", "3"])
    assert capsys.readouterr().out.startswith("b c")


def test_a_later_token_changes_no_earlier_logits(gpt2_folder):
    logits = gpt2.load_model(gpt2_folder)[0](np.int32([[1, 2, 3], [1, 2, 4]])).numpy()
    assert_allclose(logits[0, :2], logits[1, :2], atol=1e-6)
    assert not np.allclose(logits[0, 2], logits[1, 2])


def test_generation_outgrows_the_context_and_stops_at_the_end_token(gpt2_folder):
    model, _ = gpt2.load_model(gpt2_folder)
    likeliest = model(np.int32([[1, 2]])).numpy()[0, -1].argmax()
    model.end_token = likeliest
    assert gpt2.generate(model, [1, 2], 9, temperature=0, seed=0) == [1, 2]
    assert gpt2.generate(model, [], 0, temperature=0, seed=0) == [likeliest]
    model.end_token = None
    tokens = gpt2.generate(model, [1, 2], 9, temperature=0, seed=0)
    assert (len(tokens), tokens[2]) == (11, likeliest)


def test_the_cache_gives_the_logits_of_the_whole_text(llama_folder):
    model, _ = lora.load_model(llama_folder)
    tokens = np.int32([[1, 5, 2, 7, 3], [4, 4, 6, 1, 2]])
    parts, cache = [], None
    for piece in np.split(tokens, [2, 4], 1):
        logits, cache = model(piece, cache)
        parts.append(logits.numpy())
    assert_allclose(np.concatenate(parts, 1), model(tokens)[0], atol=1e-5)


def test_only_the_adapters_learn_and_their_file_restores_them(llama_folder):
    (model, tokenizer), tokens = lora.load_model(llama_folder), np.int32([[1, 2, 3]])
    base, untouched = model.state_dict(), model(tokens)[0]
    mg.set_random_seed(0)
    lora.add_adapters(model)
    assert_array_equal(model(tokens)[0], untouched)
    losses = lora.fine_tune(model, tokenizer, {"a": "b c", "d e": "f"}, steps=10)
    assert losses[-1] < losses[0]
    lora.save_adapters(model, path := llama_folder / "adapters.safetensors")
    np.testing.assert_equal(model.state_dict(), base | load_file(path))
    assert len(load_file(path)) == len(model.trainable_variables) == 8
    lora.add_adapters(twin := lora.load_model(llama_folder)[0])
    lora.load_adapters(twin, path)
    assert_array_equal(twin(tokens)[0], model(tokens)[0])
    with pytest.raises(ValueError, match="does not have this model's adapters"):
        lora.load_adapters(twin, llama_folder / "model.safetensors")


def test_the_chat_model_answers_before_and_after_its_lessons(llama_folder, capsys):
    path, common = str(llama_folder / "a.safetensors"), ["--folder", str(llama_folder)]
    lora.main([*common, "--steps", "1", "--tokens", "3", "--save", path])
    after = capsys.readouterr().out.partition("Answer after training:")[2]
    lora.main([*common, "--steps", "0", "--tokens", "3", "--load", path])
    assert capsys.readouterr().out == f"Answer:{after}"


@pytest.mark.parametrize("example", [resnet, gpt2, lora])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_bad_folder_gets_a_message(example, is_damaged, gpt2_folder, capsys):
    (gpt2_folder / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(SystemExit):
        example.main(["--folder", str(gpt2_folder if is_damaged else gpt2_folder / "absent")])
    assert ("header" if is_damaged else "absent") in capsys.readouterr().err


@pytest.mark.parametrize("example", [resnet, gpt2, lora])
def test_another_kind_of_model_gets_a_message(example, tmp_path, capsys):
    write_weights(tmp_path, {"encoder.weight": (2, 2)})
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(SystemExit):
        example.main(["--folder", str(tmp_path)])
    assert "model is not a" in capsys.readouterr().err


@pytest.mark.parametrize("example", [resnet, gpt2, lora])
@pytest.mark.parametrize("kind", [OSError, RuntimeError, Exception])
def test_a_failed_download_gets_one_line(example, kind, monkeypatch):
    def broken(model, name):
        raise kind("The connection\nhas dropped")

    monkeypatch.setattr(example, "hf_hub_download", broken, raising=False)
    with pytest.raises(SystemExit, match=r"\ACannot download .*--folder\Z"):
        example.main([])
