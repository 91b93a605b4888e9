"""Run a GGUF file through transformers, as a reference for the engine.

Logit files hold little-endian f32 values, tokens x vocabulary, as `run --logits` writes them.
"""

import argparse
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, models
from transformers import AutoModelForCausalLM, BitNetConfig, LlamaConfig, Qwen3Config
from transformers.integrations.bitnet import BitLinear, pack_weights

import qwen35
from export import Type, scale_name, tensor_name
from model_file import ModelFile
from vocabulary import set_split

FIXTURE_TOP = 8
CONTROL, USER_DEFINED = 3, 4


def rope_parameters(file: ModelFile) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": file.setting("rope.freq_base", 10000.0)}
    factor = file.setting("rope.scaling.factor", 1.0)
    kind = file.setting("rope.scaling.type", "linear")
    if factor != 1 and kind != "none":
        rope.update(rope_type=kind, factor=factor)
    if rope["rope_type"] == "yarn":
        original = file.setting("rope.scaling.original_context_length")
        rope["original_max_position_embeddings"] = original
    return rope


def make_config(file: ModelFile) -> Any:
    heads = file.setting("attention.head_count")
    shape = {
        "vocab_size": file.vocabulary_size,
        "hidden_size": file.setting("embedding_length"),
        "intermediate_size": file.setting("feed_forward_length"),
        "num_hidden_layers": file.setting("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": file.setting("attention.head_count_kv", heads),
        "head_dim": file.setting("attention.key_length", file.setting("embedding_length") // heads),
        "max_position_embeddings": file.setting("context_length"),
        "rms_norm_eps": file.setting("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rope_parameters(file),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    if file.architecture in ("bitnet", "bitnet-b1.58", "bitnet-25"):
        # 1bitLLM's models use SiLU. Some files of them show it only by their tokenizer.
        silu = file.architecture == "bitnet" or file.keys["tokenizer.ggml.model"] == "llama"
        return BitNetConfig(hidden_act="silu" if silu else "relu2", **shape)
    if file.architecture == "llama":
        return LlamaConfig(**shape)
    if file.architecture == "qwen3":
        return Qwen3Config(**shape)
    if file.architecture == "qwen35":
        return qwen35.make_config(file, shape)
    raise ValueError(f"unsupported architecture {file.architecture}")


def bit_linear(values: np.ndarray, scale: float) -> Any:
    """transformers' own ternary layer, which also rounds its input to int8."""
    rows, columns = values.shape
    layer = BitLinear(columns, rows, bias=False, dtype=torch.float32)
    layer.weight = pack_weights(torch.from_numpy(values))
    layer.weight_scale.fill_(1 / scale)  # this layer divides by its scale
    return layer


def load_weight(model: Any, file: ModelFile, key: str) -> None:
    name, module = tensor_name(key), key.removesuffix(".weight")
    ternary = module.endswith("_proj") and file.tensors[name][1] == Type.I2_S
    values, scale = file.ternary(name) if ternary else (file.unrotated(name), 1.0)
    if scale_name(name) in file.tensors:
        scale *= file.floats(scale_name(name)).item()
    if file.architecture == "llama" and module.endswith(("q_proj", "k_proj")):
        # The file has the rows that RoPE pairs side by side; transformers, half a head apart.
        pairs = values.reshape(-1, model.config.head_dim // 2, 2, values.shape[1])
        values = pairs.swapaxes(1, 2).reshape(values.shape)
    if ternary:
        model.set_submodule(module, bit_linear(values, scale))
    else:
        model.get_submodule(module).weight = torch.nn.Parameter(torch.from_numpy(values * scale))


def load_model(file: ModelFile) -> Any:
    config = make_config(file)
    # On the meta device no time or memory goes to random weights.
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    rotary = model.model.rotary_emb = type(model.model.rotary_emb)(config)
    rotary.attention_scaling *= file.setting("rope.scaling.attn_factor", 1.0)
    if "rope_freqs.weight" in file.tensors:
        rotary.inv_freq /= torch.from_numpy(file.floats("rope_freqs.weight"))
    for key, _ in list(model.named_parameters()):
        (qwen35.load_weight if file.architecture == "qwen35" else load_weight)(model, file, key)
    if config.tie_word_embeddings:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model.eval()


def check_ids(file: ModelFile, ids: list[int], fewest: int) -> None:
    if len(ids) < fewest or not all(0 <= token < file.vocabulary_size for token in ids):
        raise ValueError(f"need {fewest} or more token ids from 0 to {file.vocabulary_size - 1}")


def compute_logits(file: ModelFile, ids: list[int]) -> np.ndarray:
    check_ids(file, ids, 1)
    model = load_model(file)
    # BitLinear asks for torch.compile, which needs a C++ compiler and gains nothing here.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def compute_draft_logits(file: ModelFile, ids: list[int]) -> np.ndarray:
    """Row p guesses token p + 2, from the pairs (hidden state at i, token i + 1) up to i = p."""
    check_ids(file, ids, 2)
    model, batch = load_model(file), torch.tensor([ids])
    layer = qwen35.load_draft_layer(file, model.config)
    with torch.no_grad():
        hidden = model.model(batch[:, :-1], use_cache=False).last_hidden_state
        return layer(model, hidden, batch[:, 1:])[0].numpy()


def load_tokenizer(file: ModelFile) -> Tokenizer:
    if file.keys["tokenizer.ggml.model"] != "gpt2":
        raise ValueError("only byte-level BPE can be tokenized here; give the token ids instead")
    tokens = file.keys["tokenizer.ggml.tokens"]
    merges = [tuple(merge.split(" ")) for merge in file.keys["tokenizer.ggml.merges"]]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    # The official BitNet file does not name its split.
    set_split(tokenizer, file.keys.get("tokenizer.ggml.pre", "llama-bpe"))
    typed = zip(tokens, file.keys["tokenizer.ggml.token_type"], strict=True)
    added = [token for token, kind in typed if kind in (CONTROL, USER_DEFINED)]
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in added])
    return tokenizer


def tokenize(file: ModelFile, text: Path) -> list[int]:
    adds_bos = file.keys.get("tokenizer.ggml.add_bos_token", False)
    prefix = [file.keys["tokenizer.ggml.bos_token_id"]] if adds_bos else []
    return prefix + load_tokenizer(file).encode(text.read_bytes().decode()).ids


def print_ids(file: ModelFile, text: Path) -> None:
    """Print the token ids of a text, with BOS where the model adds one."""
    print(*tokenize(file, text))


def read_ids(path: Path) -> list[int]:
    return [int(word) for word in path.read_text().split()]


def write_logits(file: ModelFile, ids: Path, output: Path) -> None:
    """Write every position's logits for a file of token ids."""
    compute_logits(file, read_ids(ids)).astype("<f4").tofile(output)


def write_draft_logits(file: ModelFile, ids: Path, output: Path) -> None:
    """Write the draft layer's logits for a file of token ids. The last position has none."""
    compute_draft_logits(file, read_ids(ids)).astype("<f4").tofile(output)


def write_fixture(file: ModelFile, text: Path, output: Path) -> None:
    """Write a text's ids on one line, then a line of best `id logit` pairs for each position."""
    write_top_logits(file, tokenize(file, text), output)


def write_id_fixture(file: ModelFile, ids: Path, output: Path) -> None:
    """Write a fixture for a file of token ids, which needs no tokenizer."""
    write_top_logits(file, read_ids(ids), output)


def write_draft_fixture(file: ModelFile, text: Path, output: Path) -> None:
    """Write a fixture of the draft layer's logits for a text. The last position has none."""
    ids = tokenize(file, text)
    write_best_pairs(ids, compute_draft_logits(file, ids), output)


def write_top_logits(file: ModelFile, ids: list[int], output: Path) -> None:
    write_best_pairs(ids, compute_logits(file, ids), output)


def write_best_pairs(ids: list[int], rows: np.ndarray, output: Path) -> None:
    lines = [" ".join(map(str, ids))]
    for logits in rows:
        best = np.argsort(-logits, kind="stable")[:FIXTURE_TOP]
        lines.append(" ".join(f"{token} {logits[token]:.4f}" for token in best))
    output.write_text("\n".join(lines) + "\n")


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def divergence(reference: np.ndarray, other: np.ndarray) -> float:
    log_p, log_q = log_softmax(reference), log_softmax(other)
    return float(np.exp(log_p) @ (log_p - log_q))


def compare(file: ModelFile, reference: Path, other: Path) -> None:
    """Print the KL divergence, in nats, of one logit file from a reference one."""
    first, second = np.fromfile(reference, "<f4"), np.fromfile(other, "<f4")
    width = file.vocabulary_size
    if first.size != second.size or first.size == 0 or first.size % width:
        raise ValueError(f"the files must hold equally many rows of {width} logits")
    first, second = first.reshape(-1, width), second.reshape(-1, width)
    divergences = np.array([divergence(p, q) for p, q in zip(first, second, strict=True)])
    same_top = np.mean(first.argmax(1) == second.argmax(1))
    print(
        f"{len(first)} tokens: mean KL {divergences.mean():.3e},"
        f" max KL {divergences.max():.3e}, same top token {same_top:.2%}"
    )


COMMANDS: dict[str, tuple[Any, list[str]]] = {
    "tokenize": (print_ids, ["text"]),
    "logits": (write_logits, ["ids", "output"]),
    "fixture": (write_fixture, ["text", "output"]),
    "fixture-ids": (write_id_fixture, ["ids", "output"]),
    "draft-logits": (write_draft_logits, ["ids", "output"]),
    "draft-fixture": (write_draft_fixture, ["text", "output"]),
    "compare": (compare, ["reference", "other"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (action, paths) in COMMANDS.items():
        command = commands.add_parser(name, help=action.__doc__, description=action.__doc__)
        for path in ["model", *paths]:
            command.add_argument(path, type=Path)
    args = parser.parse_args()
    action, paths = COMMANDS[args.command]
    try:
        action(ModelFile(args.model), *(getattr(args, path) for path in paths))
    except (OSError, ValueError, struct.error) as error:
        sys.exit(f"error: {error}")
    except KeyError as error:
        sys.exit(f"error: {error} is missing or unsupported")


if __name__ == "__main__":
    main()
