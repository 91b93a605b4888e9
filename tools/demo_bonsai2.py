"""The design of demo-bonsai2: a small Bonsai 2, with a draft layer like Bonsai 2.5's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch
from tokenizers import AddedToken
from torch import Tensor, nn
from transformers import Qwen3_5TextConfig

import export_qwen35
from demos import CONTEXT, Demo, cross_entropy, train_tokenizer
from draft import DraftLayer, model_key
from export import Type
from export_qwen35 import GROUP, Rotation, tensor_name, tensor_type
from optimizers import Rounding
from vocabulary import Vocabulary

ROTATION_BLOCK = 128
# The share of the draft layer's gradient that reaches the model, which has its own loss to lower.
DRAFT_GRADIENT = 0.3
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]
# Qwen3.5's format, without tools. The model cannot think, so it is not asked to by default.
TEMPLATE = r"""
{%- set chat = namespace(last_question=0) %}
{%- for m in messages %}
    {%- if m.role == 'user' %}{% set chat.last_question = loop.index0 %}{% endif %}
{%- endfor %}
{%- for m in messages %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.role == 'assistant' and loop.index0 > chat.last_question %}
        {{- '<think>\n' + (m.reasoning_content or '') | trim + '\n</think>\n\n' }}
    {%- endif %}
    {{- (m.content.split('</think>')[-1] if m.role == 'assistant' else m.content) | trim }}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n<think>\n' }}
    {%- if not enable_thinking %}{{ '\n</think>\n\n' }}{% endif %}
{%- endif %}
""".strip()


def make_vocabulary(text: str) -> Vocabulary:
    padding, eos = "<|endoftext|>", "<|im_end|>"
    tokenizer = train_tokenizer(text, "qwen35", 1015)
    tokenizer.add_special_tokens([padding, "<|im_start|>", eos])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in TAGS])
    return Vocabulary(tokenizer, "qwen35", eos, padding=padding, chat_template=TEMPLATE)


def make_config(vocabulary: Vocabulary) -> Any:
    return Qwen3_5TextConfig(
        vocab_size=vocabulary.tokenizer.get_vocab_size(),
        hidden_size=256,
        intermediate_size=384,
        num_hidden_layers=4,
        layer_types=["linear_attention"] * 3 + ["full_attention"],
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        linear_conv_kernel_dim=4,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        max_position_embeddings=CONTEXT,
        rms_norm_eps=1e-6,
        rope_parameters={
            "rope_type": "default",
            "rope_theta": 10000.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [6, 5, 5],
        },
        tie_word_embeddings=True,
    )


def start_delta_net(mixer: Any) -> None:
    """Start with memories of 3 to 100 tokens. transformers' heads forget within about one."""
    decay_rates = torch.logspace(-2, -0.5, mixer.num_v_heads)
    mixer.A_log.data.zero_()
    mixer.dt_bias.data.copy_(decay_rates.expm1().log())  # the inverse of softplus
    nn.init.uniform_(mixer.conv1d.weight, -0.5, 0.5)


def ternary_groups(weights: Tensor) -> Tensor:
    groups = weights.view(-1, GROUP)
    scales = groups.abs().mean(1, keepdim=True).half().float()
    return (groups / scales).round_().clamp_(-1, 1).mul_(scales).view_as(weights)


def q4_0(weights: Tensor) -> Tensor:
    kind = gguf.GGMLQuantizationType.Q4_0
    return torch.from_numpy(gguf.dequantize(gguf.quantize(weights.numpy(), kind), kind))


def scale_gradient(x: Tensor, factor: float) -> Tensor:
    return x.detach().lerp(x, factor)


class Bonsai2(Demo):
    def __init__(self, text: str) -> None:
        vocabulary = make_vocabulary(text)
        config = make_config(vocabulary)
        super().__init__(config, vocabulary, Type.PTQ1_0, Type.PTQ1_0)
        for layer in self.model.model.layers:
            if hasattr(layer, "linear_attn"):
                start_delta_net(layer.linear_attn)
        widths = (weights.shape[1] for weights in self.model.parameters() if weights.ndim == 2)
        self.rotation = Rotation(widths, ROTATION_BLOCK)
        self.draft = DraftLayer(config)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        yield from super().weights()
        for key, weights in self.draft.named_parameters():
            yield model_key(key, self.model.config.num_hidden_layers), weights

    def rotated_ternary(self, weights: Tensor) -> Tensor:
        """Round in the rotated basis and rotate back, so that the model itself needs no change."""
        signs = torch.from_numpy(self.rotation.signs[weights.shape[1]])
        transform = torch.from_numpy(self.rotation.transform)
        rotated = (weights * signs).view(-1, ROTATION_BLOCK) @ transform
        return (ternary_groups(rotated) @ transform).view_as(weights) * signs

    def rounding(self, key: str, weights: Tensor) -> Rounding | None:
        kind = tensor_type(self.model.config.to_dict(), tensor_name(key), weights.ndim, Type.PTQ1_0)
        roundings: dict[Type, Rounding] = {Type.PTQ1_0: self.rotated_ternary, Type.Q4_0: q4_0}
        return roundings.get(kind)

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        """A draft is accepted if it matches the model, so it learns from that and not the text."""
        ids = batch[:, :-1]
        hidden = self.model.model(ids, use_cache=False).last_hidden_state
        logits = self.model.lm_head(hidden)
        drafts = self.draft(self.model, scale_gradient(hidden[:, :-1], DRAFT_GRADIENT), ids[:, 1:])
        return {
            "loss": cross_entropy(logits, batch[:, 1:]),
            "draft loss": cross_entropy(drafts, logits[:, 1:].detach().float().softmax(-1)),
        }

    def write(self, path: Path, name: str, kind: Type = Type.PTQ1_0) -> None:
        config = self.model.config.to_dict()
        weights = ((key, values.detach().numpy()) for key, values in self.weights())
        export_qwen35.write_gguf(path, name, config, self.vocabulary, weights, self.rotation, kind)
