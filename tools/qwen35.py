"""Give transformers the F32 twin of a qwen35 file, by undoing what llama.cpp's converter does."""

from typing import Any

import numpy as np
import torch
from transformers import Qwen3_5TextConfig

from draft import DraftLayer, model_key
from export_qwen35 import tensor_name, tensor_part
from model_file import ModelFile


def make_config(file: ModelFile, shape: dict[str, Any]) -> Any:
    """`shape` holds the settings that all architectures share."""
    layers = file.setting("block_count") - file.setting("nextn_predict_layers", 0)
    interval = file.setting("full_attention_interval", 4)
    by_interval = [(layer + 1) % interval != 0 for layer in range(layers)]
    recurrent = file.setting("attention.recurrent_layers", by_interval)[:layers]
    rope = shape["rope_parameters"] | {
        "partial_rotary_factor": file.setting("rope.dimension_count") / shape["head_dim"],
        "mrope_section": file.setting("rope.dimension_sections")[:3],
    }
    return Qwen3_5TextConfig(
        **shape | {"num_hidden_layers": layers, "rope_parameters": rope},
        layer_types=["linear_attention" if flag else "full_attention" for flag in recurrent],
        linear_conv_kernel_dim=file.setting("ssm.conv_kernel"),
        linear_key_head_dim=file.setting("ssm.state_size"),
        linear_value_head_dim=file.setting("ssm.state_size"),
        linear_num_key_heads=file.setting("ssm.group_count"),
        linear_num_value_heads=file.setting("ssm.time_step_rank"),
    )


def group_heads(file: ModelFile, values: np.ndarray) -> np.ndarray:
    """Reorder rows so that the value heads of one key head are neighbours, as in transformers."""
    keys = file.setting("ssm.group_count")
    repeats = file.setting("ssm.time_step_rank") // keys
    return values.reshape(repeats, keys, -1).swapaxes(0, 1).reshape(values.shape)


def original_values(file: ModelFile, name: str) -> np.ndarray:
    values = file.unrotated(name)
    part = tensor_part(name)
    if part in ("attn_qkv", "ssm_conv1d"):
        start = len(values) - file.setting("ssm.inner_size")
        return np.concatenate([values[:start], group_heads(file, values[start:])])
    if part in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_dt"):
        return group_heads(file, values)
    if part == "ssm_a":
        return group_heads(file, np.log(-values))
    if part == "ssm_out" and not file.rotation("gdn_v_grouped"):
        return group_heads(file, values.T).T
    if part.endswith("norm") and part != "ssm_norm":
        return values - 1  # transformers multiplies by 1 + weight
    return values


def load_tensor(model: Any, file: ModelFile, key: str, name: str) -> None:
    values = original_values(file, name).reshape(model.get_parameter(key).shape)
    module, _, attribute = key.rpartition(".")
    setattr(model.get_submodule(module), attribute, torch.nn.Parameter(torch.tensor(values)))


def load_weight(model: Any, file: ModelFile, key: str) -> None:
    load_tensor(model, file, key, tensor_name(key))


def load_draft_layer(file: ModelFile, config: Any) -> DraftLayer:
    if not file.setting("nextn_predict_layers", 0):
        raise ValueError("the file has no draft layer")
    with torch.device("meta"):
        layer = DraftLayer(config)
    for key, _ in list(layer.named_parameters()):
        name = tensor_name(model_key(key, config.num_hidden_layers))
        if tensor_part(name) == "shared_head_norm" and name not in file.tensors:
            name = "output_norm.weight"
        load_tensor(layer, file, key, name)
    return layer.eval()
