"""Run a BitNet or qwen3 GGUF file through transformers, as a reference for the engine.

Logit files hold little-endian f32 values, tokens x vocabulary, as `run --logits` writes them.
"""

import argparse
import math
import mmap
import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer, models
from transformers import AutoModelForCausalLM, BitNetConfig, Qwen3Config
from transformers.integrations.bitnet import BitLinear, pack_weights

from export import BLOCK, F16, F32, I2_S, Q1_0, set_split, tensor_name

FIXTURE_TOP = 8
SCALAR_FORMATS = dict(zip([0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12], "BbHhIif?Qqd", strict=True))
STRING, ARRAY = 8, 9
CONTROL, USER_DEFINED = 3, 4


class ModelFile:
    """A GGUF file. The gguf package's reader refuses any file that holds I2_S."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self.data.read(4) != b"GGUF" or self.number("I") not in (2, 3):
            raise ValueError(f"{path} is not a GGUF file of version 2 or 3")
        tensor_count, key_count = self.number("Q"), self.number("Q")
        self.keys = {self.string(): self.value(self.number("I")) for _ in range(key_count)}
        self.tensors = {self.string(): self.tensor_info() for _ in range(tensor_count)}
        self.start = self.data.tell() + -self.data.tell() % self.keys.get("general.alignment", 32)
        self.architecture = self.keys["general.architecture"]
        self.vocabulary_size = self.tensors["token_embd.weight"][0][0]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.data.read(struct.calcsize("<" + code)))[0]

    def string(self) -> str:
        return self.data.read(self.number("Q")).decode()

    def value(self, kind: int) -> Any:
        if kind == STRING:
            return self.string()
        if kind == ARRAY:
            element_kind = self.number("I")
            return [self.value(element_kind) for _ in range(self.number("Q"))]
        return self.number(SCALAR_FORMATS[kind])

    def tensor_info(self) -> tuple[list[int], int, int]:
        """The shape in numpy's order, the type and the offset."""
        dimensions = [self.number("Q") for _ in range(self.number("I"))]
        return dimensions[::-1], self.number("I"), self.number("Q")

    def setting(self, key: str, default: Any = None) -> Any:
        key = f"{self.architecture}.{key}"
        return self.keys[key] if default is None else self.keys.get(key, default)

    def ternary(self, name: str) -> tuple[np.ndarray, float]:
        """An I2_S tensor as values of -1, 0 or 1, and their scale."""
        shape, kind, offset = self.tensors[name]
        if kind != I2_S:
            raise ValueError(f"{name} has type {kind}, not I2_S")
        size = math.prod(shape) // 4
        blocks = np.frombuffer(self.data, np.uint8, size, self.start + offset).reshape(-1, 32)
        codes = np.hstack([blocks >> shift & 3 for shift in (6, 4, 2, 0)])
        (scale,) = struct.unpack_from("<f", self.data, self.start + offset + size)
        return codes.astype(np.int8).reshape(shape) - 1, scale

    def floats(self, name: str) -> np.ndarray:
        shape, kind, offset = self.tensors[name]
        count, at = math.prod(shape), self.start + offset
        if kind in (F32, F16):
            values = np.frombuffer(self.data, "<f4" if kind == F32 else "<f2", count, at)
            return values.astype(np.float32).reshape(shape)
        if kind != Q1_0:
            raise ValueError(f"{name} has the unsupported type {kind}")
        layout = np.dtype([("scale", "<f2", (1,)), ("signs", np.uint8, (BLOCK // 8,))])
        blocks = np.frombuffer(self.data, layout, count // BLOCK, at)
        scales = blocks["scale"].astype(np.float32)
        signs = np.unpackbits(blocks["signs"], axis=1, bitorder="little")
        return np.where(signs, scales, -scales).reshape(shape)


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
        "max_position_embeddings": file.setting("context_length"),
        "rms_norm_eps": file.setting("attention.layer_norm_rms_epsilon"),
        "rope_parameters": rope_parameters(file),
        "tie_word_embeddings": "output.weight" not in file.tensors,
        "bos_token_id": None,
        "eos_token_id": None,
    }
    if file.architecture in ("bitnet-b1.58", "bitnet-25"):
        return BitNetConfig(hidden_act="relu2", **shape)
    if file.architecture == "qwen3":
        head_dim = file.setting("attention.key_length", shape["hidden_size"] // heads)
        return Qwen3Config(head_dim=head_dim, **shape)
    raise ValueError(f"unsupported architecture {file.architecture}")


def bit_linear(values: np.ndarray, scale: float) -> Any:
    """transformers' own ternary layer, which also rounds its input to int8."""
    rows, columns = values.shape
    layer = BitLinear(columns, rows, bias=False, dtype=torch.float32)
    layer.weight = pack_weights(torch.from_numpy(values))
    layer.weight_scale.fill_(1 / scale)  # this layer divides by its scale
    return layer


def load_model(file: ModelFile) -> Any:
    config = make_config(file)
    # On the meta device no time or memory goes to random weights.
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    model.model.rotary_emb = type(model.model.rotary_emb)(config)
    for key, _ in list(model.named_parameters()):
        name, module = tensor_name(key), key.removesuffix(".weight")
        if config.model_type == "bitnet" and module.endswith("_proj"):
            model.set_submodule(module, bit_linear(*file.ternary(name)))
        else:
            weights = torch.from_numpy(file.floats(name))
            model.get_submodule(module).weight = torch.nn.Parameter(weights)
    if config.tie_word_embeddings:
        model.lm_head.weight = model.model.embed_tokens.weight
    return model.eval()


def compute_logits(file: ModelFile, ids: list[int]) -> np.ndarray:
    if not ids or not all(0 <= token < file.vocabulary_size for token in ids):
        raise ValueError(f"need one or more token ids from 0 to {file.vocabulary_size - 1}")
    model = load_model(file)
    # BitLinear asks for torch.compile, which needs a C++ compiler and gains nothing here.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()


def load_tokenizer(file: ModelFile) -> Tokenizer:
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


def write_logits(file: ModelFile, ids: Path, output: Path) -> None:
    """Write every position's logits for a file of token ids."""
    tokens = [int(word) for word in ids.read_text().split()]
    compute_logits(file, tokens).astype("<f4").tofile(output)


def write_fixture(file: ModelFile, text: Path, output: Path) -> None:
    """Write a text's ids on one line, then a line of best `id logit` pairs for each position."""
    ids = tokenize(file, text)
    lines = [" ".join(map(str, ids))]
    for logits in compute_logits(file, ids):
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
