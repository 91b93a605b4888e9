"""Write a transformers model as a GGUF file, laid out like the published low-bit ones."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers

# Plain numbers, because the gguf package does not know bitnet.cpp's I2_S.
F32, F16, I2_S, Q1_0 = 0, 1, 36, 41
BLOCK = 128

ARCHITECTURES = {"bitnet": "bitnet-b1.58", "qwen3": "qwen3"}
# Both forks happened to pick 40 for general.file_type.
FILE_TYPES = {F32: 0, F16: 1, I2_S: 40, Q1_0: 40}

MODEL_TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
}
LAYER_TENSORS = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.attn_sub_norm": "attn_sub_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.ffn_sub_norm": "ffn_sub_norm",
}

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
MARKS = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
SPLITS = {
    "llama-bpe": WORDS + r"|\p{N}{1,3}|" + MARKS,
    "qwen2": WORDS + r"|\p{N}|" + MARKS,
}


@dataclass
class Vocabulary:
    """A byte-level BPE tokenizer and the keys that go with it. None leaves a key out."""

    tokenizer: Tokenizer
    pre: str | None
    bos: str | None
    eos: str
    padding: str
    chat_template: str


def set_split(tokenizer: Tokenizer, pre: str) -> None:
    """Make a BPE tokenizer treat text as GGUF's pre-tokenizer `pre` does."""
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLITS[pre]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.model.ignore_merges = pre == "llama-bpe"


def tensor_name(name: str) -> str:
    """The GGUF name of a transformers weight."""
    module = name.removesuffix(".weight")
    if module in MODEL_TENSORS:
        return f"{MODEL_TENSORS[module]}.weight"
    layer, part = module.removeprefix("model.layers.").split(".", 1)
    return f"blk.{layer}.{LAYER_TENSORS[part]}.weight"


def pack_i2_s(weights: np.ndarray) -> np.ndarray:
    """Pack a matrix whose values are all -scale, 0 or +scale."""
    scale = np.abs(weights).max()
    if not np.array_equal(np.sign(weights) * scale, weights):
        raise ValueError("I2_S needs ternary weights")
    codes = (np.sign(weights) + 1).astype(np.uint8).reshape(-1, 4, BLOCK // 4)
    packed = codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3]
    trailer = np.array([scale] + [0] * 7, "<f4")
    return np.concatenate([packed.ravel(), trailer.view(np.uint8)])


def pack_q1_0(weights: np.ndarray) -> np.ndarray:
    """Pack a matrix whose values are -scale or +scale, with a scale for each block."""
    blocks = weights.reshape(-1, BLOCK)
    scales = np.abs(blocks[:, :1])
    if (np.abs(blocks) != scales).any():
        raise ValueError("Q1_0 needs one magnitude per block")
    signs = np.packbits(blocks > 0, axis=1, bitorder="little")
    return np.hstack([scales.astype("<f2").view(np.uint8), signs])


def add_tensor(writer: gguf.GGUFWriter, name: str, weights: np.ndarray, kind: int) -> None:
    if kind in (F32, F16):
        writer.add_tensor(name, weights.astype(np.float32 if kind == F32 else np.float16))
        return
    if weights.shape[-1] % BLOCK:
        raise ValueError(f"{name}: the row length is not a multiple of {BLOCK}")
    packed = pack_i2_s(weights) if kind == I2_S else pack_q1_0(weights)
    # Given uint8, the writer would look the type up to work out the shape itself.
    writer.add_tensor(name, packed.view(np.int8), raw_shape=weights.shape, raw_dtype=kind)


def add_shape(writer: gguf.GGUFWriter, config: Any) -> None:
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if config.model_type == "qwen3":
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
    else:
        writer.add_vocab_size(config.vocab_size)
        writer.add_rope_dimension_count(config.hidden_size // config.num_attention_heads)


def add_rope(writer: gguf.GGUFWriter, rope: dict[str, Any]) -> None:
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    elif rope["rope_type"] != "default":
        raise ValueError(f"unsupported RoPE type {rope['rope_type']}")


def add_vocabulary(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    tokenizer = vocabulary.tokenizer
    size = tokenizer.get_vocab_size()
    types = [gguf.TokenType.NORMAL] * size
    for index, token in tokenizer.get_added_tokens_decoder().items():
        types[index] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    merges = json.loads(tokenizer.to_str())["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    if vocabulary.pre:
        writer.add_tokenizer_pre(vocabulary.pre)
    writer.add_token_list([tokenizer.id_to_token(index) for index in range(size)])
    if writer.arch == ARCHITECTURES["bitnet"]:
        writer.add_token_scores([0.0] * size)  # unused, but the official file has them
    writer.add_token_types([int(kind) for kind in types])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(vocabulary.bos is not None)
    if vocabulary.bos:
        writer.add_bos_token_id(tokenizer.token_to_id(vocabulary.bos))
    writer.add_eos_token_id(tokenizer.token_to_id(vocabulary.eos))
    writer.add_pad_token_id(tokenizer.token_to_id(vocabulary.padding))
    writer.add_chat_template(vocabulary.chat_template)


def write_gguf(
    path: Path,
    name: str,
    config: Any,
    weights: Iterable[tuple[str, np.ndarray]],
    vocabulary: Vocabulary,
    projection_type: int,
    embedding_type: int,
) -> None:
    """Write `weights`, which have transformers' names and are already quantized."""
    writer = gguf.GGUFWriter(path, ARCHITECTURES[config.model_type])
    writer.add_name(name)
    add_shape(writer, config)
    add_rope(writer, config.rope_parameters)
    writer.add_file_type(FILE_TYPES[projection_type])
    add_vocabulary(writer, vocabulary)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, values in weights:
        matrix_type = projection_type if ".layers." in key else embedding_type
        add_tensor(writer, tensor_name(key), values, matrix_type if values.ndim == 2 else F32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
