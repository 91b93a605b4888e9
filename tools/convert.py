"""Convert a Hugging Face checkpoint (BitNet, llama or qwen3) to a GGUF file.

The low-bit types are for weights that were trained to fit them; nothing is rounded to fit.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401 (importing it teaches numpy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

import export
from export import Config, Type
from vocabulary import Vocabulary, identify_split

TYPES = {kind.name.lower(): kind for kind in export.FILE_TYPES}


def find_checkpoint(source: str) -> Path:
    if Path(source).is_dir():
        return Path(source)
    if Path(source).exists() or not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise ValueError(f"{source} is neither a folder nor a name like owner/model")
    wanted = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(huggingface_hub.snapshot_download(source, allow_patterns=wanted))


def read_json(path: Path, optional: bool = False) -> Config:
    if optional and not path.exists():
        return {}
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def check_config(config: Config) -> None:
    """Refuse the settings that change the computation without showing in the weights."""
    export.architecture(config)
    quantization = config.get("quantization_config") or {}
    if (method := quantization.get("quant_method", "bitnet")) != "bitnet":
        raise ValueError(f"the quantization {method!r} is not supported, only bitnet")
    if quantization.get("use_rms_norm"):
        raise ValueError("a norm inside each projection (use_rms_norm) is not supported")
    if quantization.get("modules_to_not_convert") not in (None, ["lm_head"]):
        raise ValueError("modules_to_not_convert must name lm_head and nothing else")
    if config.get("use_sliding_window"):
        raise ValueError("sliding-window attention is not supported")


def read_vocabulary(
    folder: Path, config: Config, generation: Config
) -> tuple[Vocabulary, list[int]]:
    """The vocabulary, and the ids of all the tokens that end a text."""
    path = folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"cannot read {path}: {error}") from None
    settings = read_json(folder / "tokenizer_config.json", optional=True)

    def named(role: str) -> list[str]:
        """The tokens that any of the files names for a role, the tokenizer's own first."""
        token = settings.get(f"{role}_token")
        tokens = [token["content"] if isinstance(token, dict) else token]
        for source in (generation, config):
            ids = source.get(f"{role}_token_id")
            ids = ids if isinstance(ids, list) else [ids]
            tokens += [tokenizer.id_to_token(i) for i in ids if i is not None and i >= 0]
        return list(dict.fromkeys(filter(None, tokens)))

    ends = [token for token in named("eos") if tokenizer.token_to_id(token) is not None]
    eos, eot = [*ends, None, None][:2]
    prefix = tokenizer.encode("").tokens  # what the tokenizer adds to every text
    if len(prefix) > 1 or (prefix and prefix[0] not in named("bos")):
        raise ValueError(f"the tokenizer adds {prefix} to every text; only a BOS is supported")
    bos = next(iter(prefix or named("bos")), None)
    template = folder / "chat_template.jinja"
    vocabulary = Vocabulary(
        tokenizer,
        identify_split(tokenizer),
        eos,
        eot,
        bos,
        add_bos=bool(bos and (prefix or settings.get("add_bos_token"))),
        padding=next(iter(named("pad")), None),
        chat_template=(
            template.read_text("utf-8") if template.exists() else settings.get("chat_template")
        ),
    )
    return vocabulary, [tokenizer.token_to_id(token) for token in ends]


def open_weights(folder: Path) -> dict[str, Any]:
    """The open safetensors file that holds each weight."""
    index = read_json(folder / "model.safetensors.index.json", optional=True)
    names = set(index["weight_map"].values()) if index else {"model.safetensors"}
    files = [safe_open(folder / name, "numpy") for name in names]
    return {key: file for file in files for key in file.keys()}  # noqa: SIM118 (not a dict)


def has_own_head(files: dict[str, Any]) -> bool:
    """Whether the checkpoint holds an LM head that is more than a copy of the embedding."""
    keys = ["lm_head.weight", "model.embed_tokens.weight"]
    if not all(key in files for key in keys):
        return False
    return not np.array_equal(*(files[key].get_tensor(key) for key in keys))


def ternary(weights: np.ndarray) -> np.ndarray:
    """Round full-precision BitNet weights, as the model does in every forward pass."""
    scale = np.float32(max(np.abs(weights).mean(dtype=np.float64), 1e-5))
    return np.round(weights * (1 / scale)).clip(-1, 1) * scale


def unpack(packed: np.ndarray) -> np.ndarray:
    """transformers keeps each quarter of the rows in one pair of bits, lowest first."""
    codes = np.vstack([packed.astype(np.uint8) >> shift & 3 for shift in (0, 2, 4, 6)])
    return codes.astype(np.float32) - 1


def read_weights(files: dict[str, Any], config: Config) -> Iterator[tuple[str, np.ndarray]]:
    """The weights in f32, as the forward pass uses them."""
    shapes = export.weight_shapes(config)
    quantization = config.get("quantization_config") or {}
    # transformers has two ternary layers. One divides by its scale, and this one multiplies.
    multiplies = quantization.get("linear_class") == "autobitlinear"
    online = multiplies and quantization.get("quantization_mode") == "online"
    projections = [key for key in shapes if key.endswith("_proj.weight")] if quantization else []
    needed = {*shapes, *(f"{key}_scale" for key in projections if not online)}
    spare = ("lm_head.weight", ".inv_freq")  # a tied head, and a table that follows from the base
    if unknown := sorted(key for key in files.keys() - needed if not key.endswith(spare)):
        raise ValueError(f"the checkpoint has {unknown[0]}, which is not supported")
    if missing := sorted(needed - files.keys()):
        raise ValueError(f"the checkpoint lacks {missing[0]}")

    def read(key: str) -> np.ndarray:
        return files[key].get_tensor(key).astype(np.float32)

    for count, (key, shape) in enumerate(shapes.items(), 1):
        values = read(key)
        if key in projections and online:
            values = ternary(values)
        elif key in projections:
            scale = read(f"{key}_scale").item()
            values = unpack(values) if 4 * len(values) == shape[0] else values
            values = values * scale if multiplies else values / scale
        if values.shape != shape:
            raise ValueError(f"{key} has the shape {values.shape}, but config.json says {shape}")
        if sys.stderr.isatty():
            print(f"{count}/{len(shapes)}", end="\r", file=sys.stderr)
        yield key, values


def convert(source: str, output: Path, kind: Type | None, embedding: Type | None) -> None:
    folder = find_checkpoint(source)
    config = read_json(folder / "config.json")
    check_config(config)
    generation = read_json(folder / "generation_config.json", optional=True)
    vocabulary, end_ids = read_vocabulary(folder, config, generation)
    files = open_weights(folder)
    # A fine-tune may train the head apart from the embedding and leave the setting as it was.
    if config.get("tie_word_embeddings") and has_own_head(files):
        print("config.json says that the head is tied, but it differs and is kept", file=sys.stderr)
        config["tie_word_embeddings"] = False
    if kind is None:
        bitnet = config["model_type"] == "bitnet" or config.get("quantization_config")
        kind = Type.I2_S if bitnet else Type.F16
    if embedding is None:
        embedding = Type.F16 if kind == Type.I2_S or kind in export.GROUPS else kind
    tensors = export.pack_weights(config, read_weights(files, config), kind, embedding)
    name = Path(source).absolute().name
    export.write_gguf(output, name, config, vocabulary, tensors, kind, generation, end_ids)
    print(
        f"{output}: {export.architecture(config)} in {kind.name}, embedding in {embedding.name},"
        f" {vocabulary.pre} split, {output.stat().st_size:,} bytes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument(
        "--type", choices=TYPES, help="of the projections (default: i2_s for BitNet, else f16)"
    )
    parser.add_argument(
        "--embedding-type",
        choices=TYPES,
        help="of the embedding and the head (default: f16 with a low-bit --type, else the same)",
    )
    args = parser.parse_args()
    try:
        convert(args.checkpoint, args.output, TYPES.get(args.type), TYPES.get(args.embedding_type))
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except KeyError as error:
        sys.exit(f"error: the checkpoint lacks the setting {error}")


if __name__ == "__main__":
    main()
