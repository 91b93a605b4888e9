"""Write a transformers Qwen3.5 model as a rotated GGUF file, laid out like Bonsai 2's."""

import math
from collections.abc import Iterable
from pathlib import Path

import gguf
import numpy as np

import export
from export import Config, Tensor, Type
from vocabulary import Vocabulary, add_vocabulary

EMBEDDING = "token_embd.weight"
GROUP = export.GROUPS[Type.PTQ1_0]
FILE_TYPES = {Type.PTQ1_0: 143, Type.Q2_0: export.FILE_TYPES[Type.Q2_0]}
DRAFT_PARTS = ("enorm", "hnorm", "eh_proj", "shared_head_norm")


class Rotation:
    """Random signs for each width, then a Walsh-Hadamard transform of each block of values."""

    def __init__(self, widths: Iterable[int], block: int) -> None:
        rng = np.random.default_rng(0)
        self.block = block
        self.signs = {n: rng.choice(np.float32([-1, 1]), n) for n in sorted(set(widths))}
        parities = np.bitwise_count(np.arange(block)[:, None] & np.arange(block)) % 2
        self.transform = np.where(parities, -1, 1).astype(np.float32) / math.sqrt(block)

    def apply(self, rows: np.ndarray) -> np.ndarray:
        blocks = (rows * self.signs[rows.shape[1]]).reshape(-1, self.block)
        return (blocks @ self.transform).reshape(rows.shape)


def tensor_name(key: str) -> str:
    """The GGUF name of a transformers weight, or of a draft layer's."""
    if (part := tensor_part(key)) in DRAFT_PARTS:
        return f"blk.{key.split('.')[2]}.nextn.{part}.weight"
    return export.tensor_name(key.replace("dt_bias", "dt_proj.bias"), gguf.MODEL_ARCH.QWEN35)


def tensor_part(name: str) -> str:
    """`ffn_up` for `blk.0.ffn_up.weight`, and `enorm` for `blk.4.nextn.enorm.weight`."""
    return name.removesuffix(".weight").removesuffix(".bias").rpartition(".")[2]


def tensor_type(config: Config, name: str, dimensions: int, main_type: Type) -> Type:
    """The tensors of `main_type` are also the rotated ones."""
    if dimensions != 2 or tensor_part(name) in ("ssm_alpha", "ssm_beta"):
        return Type.F32
    return Type.Q4_0 if name.startswith(f"blk.{config['num_hidden_layers']}.") else main_type


def tile_heads(config: Config, values: np.ndarray) -> np.ndarray:
    """Reorder rows so that value head h belongs to key head h % keys, as in llama.cpp."""
    keys = config["linear_num_key_heads"]
    repeats = config["linear_num_value_heads"] // keys
    return values.reshape(keys, repeats, -1).swapaxes(0, 1).reshape(values.shape)


def stored_values(config: Config, name: str, values: np.ndarray) -> np.ndarray:
    """The columns of ssm_out keep transformers' order, which gdn_v_grouped tells the reader."""
    part = tensor_part(name)
    if part in ("attn_qkv", "ssm_conv1d"):
        start = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"]
        return np.concatenate([values[:start], tile_heads(config, values[start:])]).squeeze()
    if part in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_dt"):
        return tile_heads(config, values)
    if part == "ssm_a":
        return tile_heads(config, -np.exp(values))
    if part.endswith("norm") and part != "ssm_norm":
        return values + 1  # transformers multiplies by 1 + weight
    return values


def exact_ternary(name: str, weights: np.ndarray) -> np.ndarray:
    """Remove the float error that a rotation and its inverse leave in ternary groups."""
    groups = weights.reshape(-1, GROUP)
    scales = np.abs(groups).max(1, keepdims=True).astype(np.float16).astype(np.float32)
    exact = np.where(np.abs(groups) > scales / 2, np.copysign(scales, groups), 0)
    if (np.abs(exact - groups) > 1e-4 * scales.max()).any():
        raise ValueError(f"{name} is not ternary after the rotation")
    return exact.reshape(weights.shape)


def pack_weight(
    config: Config, key: str, values: np.ndarray, rotation: Rotation, main_type: Type
) -> Tensor:
    name = tensor_name(key)
    kind = tensor_type(config, name, values.ndim, main_type)
    values = stored_values(config, name, values)
    if kind == main_type:
        values = exact_ternary(name, rotation.apply(values))
    return export.pack(name, values, kind)


def add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    """The block count includes one draft layer."""
    rope, head = config["rope_parameters"], config["head_dim"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"] + 1)
    writer.add_nextn_predict_layers(1)
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_full_attention_interval(config["layer_types"].index("full_attention") + 1)
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(head * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])


def add_rotation(writer: gguf.GGUFWriter, rotation: Rotation, names: list[str]) -> None:
    prefix = "prism.hadamard."
    signs = np.concatenate(list(rotation.signs.values()))
    writer.add_uint32(prefix + "version", 2)
    writer.add_bool(prefix + "tied_output", True)
    writer.add_uint32(prefix + "block_size", rotation.block)
    writer.add_string(prefix + "transform", "normalized-sylvester-walsh-hadamard")
    writer.add_string(prefix + "axis", "input-last-dimension")
    writer.add_string(prefix + "sign_mode", "explicit")
    writer.add_array(prefix + "sign_widths", list(rotation.signs))
    writer.add_array(prefix + "sign_values", signs.astype(int).tolist())
    writer.add_array(prefix + "weight_names", [name for name in names if name != EMBEDDING])
    writer.add_array(prefix + "inverse_weight_names", [EMBEDDING])
    writer.add_bool(prefix + "gdn_v_grouped", True)


def write_gguf(
    path: Path,
    name: str,
    config: Config,
    vocabulary: Vocabulary,
    weights: Iterable[tuple[str, np.ndarray]],
    rotation: Rotation,
    main_type: Type,
) -> None:
    """Write a model with a tied head and a draft layer, in PTQ1_0 or Q2_0.

    The weights are as transformers uses them: the main matrices are ternary only once rotated.
    """
    tensors = [pack_weight(config, key, values, rotation, main_type) for key, values in weights]
    writer = gguf.GGUFWriter(path, "qwen35")
    writer.add_name(name)
    add_shape(writer, config)
    add_rotation(writer, rotation, [each.name for each in tensors if each.kind == main_type])
    writer.add_file_type(FILE_TYPES[main_type])
    add_vocabulary(writer, vocabulary, config["vocab_size"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    export.write_with_tensors(writer, tensors)
