"""Qwen3.5's draft (multi-token prediction) layer in torch. transformers leaves it out."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer, Qwen3_5RMSNorm


class DraftLayer(nn.Module):
    """`block` is one more layer of the model. The other parts have their GGUF names."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        width, eps = config.hidden_size, config.rms_norm_eps
        config = copy.deepcopy(config)
        config.layer_types = ["full_attention"] * config.num_hidden_layers
        config._attn_implementation = "sdpa"  # it is causal without a mask
        self.enorm = Qwen3_5RMSNorm(width, eps)
        self.hnorm = Qwen3_5RMSNorm(width, eps)
        self.eh_proj = nn.Linear(2 * width, width, bias=False)
        self.block = Qwen3_5DecoderLayer(config, 0)
        self.shared_head_norm = Qwen3_5RMSNorm(width, eps)

    def forward(self, model: Any, hidden: Tensor, next_ids: Tensor) -> Tensor:
        """Logits for token p + 2, from the model's final normed state at p and token p + 1."""
        embedded = model.model.embed_tokens(next_ids)
        x = self.eh_proj(torch.cat([self.enorm(embedded), self.hnorm(hidden)], -1))
        angles = model.model.rotary_emb(x, torch.arange(x.shape[1])[None])
        return model.lm_head(self.shared_head_norm(self.block(x, position_embeddings=angles)))


def model_key(key: str, layer: int) -> str:
    """What a DraftLayer's weight would be called if it were the model's layer of this number."""
    return f"model.layers.{layer}.{key.removeprefix('block.')}"
