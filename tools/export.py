"""Write a transformers model as a GGUF file, laid out like the published low-bit ones."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np

from vocabulary import Vocabulary, add_vocabulary

Config = dict[str, Any]  # the contents of config.json


class Type(IntEnum):
    """Tensor types. The gguf package does not know I2_S, Q2_0, PQ2_0 and PTQ1_0."""

    F32 = 0
    F16 = 1
    Q4_0 = 2
    Q8_0 = 8
    Q4_K = 12
    Q6_K = 14
    BF16 = 30
    TQ1_0 = 34
    TQ2_0 = 35
    I2_S = 36
    Q1_0 = 41
    Q2_0 = 42
    PQ2_0 = 142
    PTQ1_0 = 143


class Tensor(NamedTuple):
    name: str
    kind: Type
    shape: tuple[int, ...]
    data: np.ndarray  # as the file holds it


# The types that convert.py offers, with their general.file_type. Two forks happened to pick 40.
FILE_TYPES = {
    Type.F32: 0,
    Type.F16: 1,
    Type.BF16: 32,
    Type.Q8_0: 7,
    Type.I2_S: 40,
    Type.Q1_0: 40,
    Type.Q2_0: 41,
    Type.TQ1_0: 36,
    Type.TQ2_0: 37,
}
# The low-bit types with an f16 scale for each group of weights, and the size of that group.
GROUPS = {Type.Q1_0: 128, Type.Q2_0: 64, Type.TQ1_0: 256, Type.TQ2_0: 256, Type.PTQ1_0: 128}
ROW_MULTIPLES = GROUPS | {Type.I2_S: 128, Type.Q4_0: 32, Type.Q8_0: 32}

# By model type and activation.
ARCHITECTURES = {
    ("bitnet", "relu2"): "bitnet-b1.58",
    ("bitnet", "silu"): "bitnet",
    ("llama", "silu"): "llama",
    ("qwen3", "silu"): "qwen3",
}
# The RoPE settings that are written, and those that must be absent or have these values.
ROPE_KEYS = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}
ROPE_KEYS |= {"low_freq_factor", "high_freq_factor"}
ROPE_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True, "partial_rotary_factor": 1}


def architecture(config: Config) -> str:
    model, activation = config.get("model_type", ""), config.get("hidden_act", "")
    if (model, activation) not in ARCHITECTURES:
        known = ", ".join(f"{kind} with {act}" for kind, act in ARCHITECTURES)
        raise ValueError(f"the model is {model!r} with {activation!r}; supported are {known}")
    return ARCHITECTURES[model, activation]


def head_size(config: Config) -> int:
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def kv_heads(config: Config) -> int:
    return config.get("num_key_value_heads") or config["num_attention_heads"]


def weight_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Every weight of the model, by transformers' name."""
    width, hidden, head = config["hidden_size"], config["intermediate_size"], head_size(config)
    queries, keys = config["num_attention_heads"] * head, kv_heads(config) * head
    layer = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (hidden, width),
        "mlp.up_proj": (hidden, width),
        "mlp.down_proj": (width, hidden),
    }
    if config["model_type"] == "qwen3":
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    if config["model_type"] == "bitnet":
        layer |= {"self_attn.attn_sub_norm": (queries,), "mlp.ffn_sub_norm": (hidden,)}
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (config["vocab_size"], width)}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{part}": shape for part, shape in layer.items()}
    shapes["model.norm"] = (width,)
    if not config.get("tie_word_embeddings"):
        shapes["lm_head"] = shapes["model.embed_tokens"]
    return {f"{module}.weight": shape for module, shape in shapes.items()}


def tensor_name(key: str, family: gguf.MODEL_ARCH = gguf.MODEL_ARCH.QWEN3) -> str:
    """The GGUF name of a transformers weight. Qwen3's names cover llama's, and most of BitNet's."""
    module = key.removesuffix(".weight").removesuffix(".bias")
    layer = int(key.split(".")[2]) if key.startswith("model.layers.") else 0
    if module.endswith("_sub_norm"):
        return f"blk.{layer}.{module.split('.')[-1]}.weight"
    return gguf.get_tensor_name_map(family, layer + 1)[module] + key.removeprefix(module)


def scale_name(name: str) -> str:
    """The name of the tensor whose one value multiplies a projection's output."""
    return name.removesuffix(".weight") + ".scale"


def pack_i2_s(weights: np.ndarray) -> np.ndarray:
    """Pack a matrix whose values are all -scale, 0 or +scale."""
    scale = np.abs(weights).max()
    if not np.array_equal(np.sign(weights) * scale, weights):
        raise ValueError("it holds only -s, 0 and +s, with one s for the whole matrix")
    codes = (np.sign(weights) + 1).astype(np.uint8).reshape(-1, 4, 32)
    packed = codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3]
    trailer = np.array([scale] + [0] * 7, "<f4")
    return np.concatenate([packed.ravel(), trailer.view(np.uint8)])


def pack_q2_0(levels: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Pack groups of values from -1 to 2, one group a row, and a column of their scales."""
    codes = (levels + 1).astype(np.uint8)
    packed = codes[:, 0::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    return np.hstack([scales.astype("<f2").view(np.uint8), packed])


def pack_ptq1_0(levels: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Pack groups of 128 values from -1 to 1 as three runs of base-3 fractions, then the scale."""
    runs = []
    for digits, count in zip(np.hsplit(levels + 1, [80, 120]), (5, 5, 4), strict=True):
        # Byte i of a run of n bytes holds weights i, i + n and so on, the first as its top digit.
        numbers = 3 ** np.arange(4, 4 - count, -1) @ digits.reshape(len(levels), count, -1)
        runs.append(np.ceil(numbers * 256 / 3**5).astype(np.uint8))
    return np.hstack([*runs, scales.astype("<f2").view(np.uint8)])


def pack_groups(weights: np.ndarray, kind: Type) -> np.ndarray:
    groups = weights.reshape(-1, GROUPS[kind])
    scales = np.abs(groups).max(1, keepdims=True).astype("<f2")
    levels = np.where(groups > 0, 1, -1) if kind == Type.Q1_0 else np.sign(groups)
    if not np.array_equal(levels * scales, groups):
        held = "-s and +s" if kind == Type.Q1_0 else "-s, 0 and +s"
        raise ValueError(f"it holds only {held}, with one f16 s for each {GROUPS[kind]} weights")
    if kind == Type.Q1_0:
        return np.hstack([scales.view(np.uint8), np.packbits(levels > 0, 1, bitorder="little")])
    if kind == Type.Q2_0:
        return pack_q2_0(levels, scales)
    if kind == Type.PTQ1_0:
        return pack_ptq1_0(levels, scales)
    return gguf.quantize(weights, gguf.GGMLQuantizationType(kind))


def pack(name: str, weights: np.ndarray, kind: Type = Type.F32) -> Tensor:
    """Pack f32 weights. The low-bit types never round: they refuse what they cannot hold."""
    try:
        if weights.shape[-1] % ROW_MULTIPLES.get(kind, 1):
            raise ValueError(f"its rows must be a multiple of {ROW_MULTIPLES[kind]}")
        if not np.isfinite(weights).all():
            raise ValueError("a weight is infinite or not a number")
        with np.errstate(over="raise"):
            if kind == Type.I2_S:
                data = pack_i2_s(weights)
            elif kind in GROUPS:
                data = pack_groups(weights, kind)
            else:
                data = gguf.quantize(weights, gguf.GGMLQuantizationType(kind))
    except (ValueError, FloatingPointError) as error:
        raise ValueError(f"cannot write {name} as {kind.name}: {error}") from None
    return Tensor(name, kind, weights.shape, data)


def pack_projection(name: str, weights: np.ndarray, kind: Type) -> list[Tensor]:
    """BitNet's one scale for a matrix may not fit an f16. It then gets a tensor of its own."""
    if kind in GROUPS:
        scale = np.abs(weights).max(keepdims=True).ravel()
        if scale != scale.astype(np.float16) and np.array_equal(np.sign(weights) * scale, weights):
            return [pack(name, np.sign(weights), kind), pack(scale_name(name), scale)]
    return [pack(name, weights, kind)]


def pack_weights(
    config: Config, weights: Iterable[tuple[str, np.ndarray]], projections: Type, embedding: Type
) -> Iterator[Tensor]:
    """Turn f32 weights with transformers' names into GGUF's tensors."""
    for key, values in weights:
        name = tensor_name(key)
        if config["model_type"] == "llama" and key.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates element i of a head with i + size / 2; GGUF's llama, neighbours.
            halves = values.reshape(-1, 2, head_size(config) // 2, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if key.endswith("_proj.weight"):
            yield from pack_projection(name, values, projections)
        else:
            yield pack(name, values, embedding if values.ndim == 2 else Type.F32)


def add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    heads, head = config["num_attention_heads"], head_size(config)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if config["model_type"] == "qwen3" or heads * head != config["hidden_size"]:
        writer.add_key_length(head)
        writer.add_value_length(head)
    if config["model_type"] != "qwen3":
        writer.add_vocab_size(config["vocab_size"])
        writer.add_rope_dimension_count(head)


def llama3_divisors(rope: Config, base: float, head: int) -> np.ndarray:
    """Llama 3.1 slows down the pairs that make few turns in the original context."""
    frequencies = base ** -(np.arange(0, head, 2) / head)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    limits = [rope["low_freq_factor"], rope["high_freq_factor"]]
    return 1 / np.interp(turns, limits, [1 / rope["factor"], 1])


def add_rope(writer: gguf.GGUFWriter, config: Config) -> None:
    # Before version 5, transformers kept the base and the scaling apart.
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    base = rope.get("rope_theta") or config.get("rope_theta", 10000.0)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "linear", "yarn", "llama3"):
        raise ValueError(f"the RoPE scaling {kind!r} is not supported")
    for key, value in rope.items():
        if key not in ROPE_KEYS and value not in (None, ROPE_DEFAULTS.get(key)):
            raise ValueError(f"the RoPE setting {key} = {value} is not supported")
    writer.add_rope_freq_base(base)
    if kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(kind))
        writer.add_rope_scaling_factor(rope["factor"])
    if kind == "yarn":
        original = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
        writer.add_rope_scaling_orig_ctx_len(original)
    if kind == "llama3":
        divisors = llama3_divisors(rope, base, head_size(config))
        writer.add_tensor("rope_freqs.weight", divisors.astype(np.float32))


def add_sampling(writer: gguf.GGUFWriter, generation: Config) -> None:
    for key, add in [
        ("temperature", writer.add_sampling_temp),
        ("top_k", writer.add_sampling_top_k),
        ("top_p", writer.add_sampling_top_p),
        ("min_p", writer.add_sampling_min_p),
        ("repetition_penalty", writer.add_sampling_penalty_repeat),
    ]:
        if generation.get(key) is not None:
            add(generation[key])


def write_with_tensors(writer: gguf.GGUFWriter, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        # Given uint8, the writer would look the type up to work out the shape itself.
        data = tensor.data.ravel().view(np.int8)
        writer.add_tensor(tensor.name, data, raw_shape=tensor.shape, raw_dtype=tensor.kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(
    path: Path,
    name: str,
    config: Config,
    vocabulary: Vocabulary,
    tensors: Iterable[Tensor],
    main_type: Type,
    generation: Config | None = None,
    end_ids: Sequence[int] = (),
) -> None:
    """Write a model. The file gets its name only when it is complete."""
    partial = path.with_name(path.name + ".part")
    writer = gguf.GGUFWriter(partial, architecture(config))
    writer.add_name(name)
    add_sampling(writer, generation or {})
    add_shape(writer, config)
    add_rope(writer, config)
    writer.add_file_type(FILE_TYPES[main_type])
    add_vocabulary(writer, vocabulary, config["vocab_size"])
    # llama.cpp has keys for three: the vocabulary's eos and eot, then eom. bitrun reads a list.
    if len(end_ids) > 2:
        writer.add_eom_token_id(end_ids[2])
    writer.add_array("tokenizer.ggml.eos_token_ids", list(end_ids))  # it leaves out an empty one
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    partial.touch()  # if the folder cannot be written, say so before the long part
    try:
        write_with_tensors(writer, tensors)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
