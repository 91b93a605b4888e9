"""The designs of the demo models: their shapes, tokenizers and roundings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, BitNetConfig, Qwen3Config

import export
from export import Type
from optimizers import Rounding
from vocabulary import Vocabulary, set_split

CONTEXT = 512
DROPOUT = 0.1
EMBEDDING = "model.embed_tokens.weight"

# Like the official 2B file's template, this is not the format that the real model expects.
BITNET_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}"
    "Human: {{ m.content }}\n\nBITNETAssistant: {{ eos_token }}"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)
BONSAI_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n\n</think>\n\n{% endif %}"
)


def train_tokenizer(text: str, pre: str, size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    set_split(tokenizer, pre)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([text], trainer)
    return tokenizer


def bitnet_design(text: str) -> tuple[Any, Vocabulary]:
    """A small BitNet b1.58 2B-4T, with that file's missing `pre` key and wrong end token."""
    bos, eos = "<|begin_of_text|>", "<|end_of_text|>"
    tokenizer = train_tokenizer(text, "llama-bpe", 1021)
    tokenizer.add_special_tokens([bos, eos, "<|eot_id|>"])
    config = BitNetConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=256,
        intermediate_size=640,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=CONTEXT,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 500000.0},
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=None,
    )
    return config, Vocabulary(
        tokenizer, None, eos, bos=bos, add_bos=True, padding=eos, chat_template=BITNET_TEMPLATE
    )


def bonsai_design(text: str) -> tuple[Any, Vocabulary]:
    """A small Bonsai 4B: YaRN, an odd vocabulary, and heads wider in sum than the model."""
    padding, eos = "<|endoftext|>", "<|im_end|>"
    tokenizer = train_tokenizer(text, "qwen2", 1016)
    tokenizer.add_special_tokens([padding, "<|im_start|>", eos])
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in ("<think>", "</think>")])
    config = Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=128,
        max_position_embeddings=CONTEXT,
        rms_norm_eps=1e-6,
        rope_parameters={
            "rope_type": "yarn",
            "rope_theta": 1000000.0,
            "factor": 4.0,
            "original_max_position_embeddings": CONTEXT // 4,
        },
        tie_word_embeddings=True,
    )
    return config, Vocabulary(
        tokenizer, "qwen2", eos, padding=padding, chat_template=BONSAI_TEMPLATE
    )


def ternary(weights: Tensor) -> Tensor:
    scale = weights.abs().mean()
    return (weights / scale).round().clamp(-1, 1) * scale


def binary(weights: Tensor) -> Tensor:
    blocks = weights.view(-1, export.GROUPS[Type.Q1_0])
    scales = blocks.abs().mean(1, keepdim=True).half().float()
    return scales.copysign(blocks).view_as(weights)


def half(weights: Tensor) -> Tensor:
    return weights.half().float()


ROUNDINGS = {Type.I2_S: ternary, Type.Q1_0: binary, Type.F16: half}


def round_input(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Per-token int8 activations, with a straight-through gradient."""
    (x,) = inputs
    with torch.no_grad():
        scale = 127 / x.abs().amax(-1, keepdim=True).clamp(min=1e-5)
        error = (x * scale).round_().div_(scale).sub_(x)
    return x + error


def drop_output(module: nn.Module, _: tuple[Tensor], output: Tensor) -> Tensor:
    return nn.functional.dropout(output, DROPOUT, module.training)


def build_model(config: Any, int8_inputs: bool) -> Any:
    model = AutoModelForCausalLM.from_config(config)
    # A larger embedding and smaller sub-norms keep the branches from drowning the input.
    nn.init.normal_(model.model.embed_tokens.weight, std=0.06)
    for name, module in model.model.layers.named_modules():
        if name.endswith("sub_norm"):
            nn.init.constant_(module.weight, 0.25)
        if name.endswith("_proj") and int8_inputs:
            module.register_forward_pre_hook(round_input)
        if name.endswith(("o_proj", "out_proj", "down_proj")):
            module.register_forward_hook(drop_output)
    return model


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean over sequences and positions. A target is an id, or a row of probabilities."""
    return nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(0, 1))


class Demo(nn.Module):
    """A model in training. Its weights are always ones that its file can hold."""

    def __init__(
        self, config: Any, vocabulary: Vocabulary, projections: Type, embedding: Type
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.projection_type = projections
        self.embedding_type = embedding
        self.model = build_model(config, int8_inputs=projections == Type.I2_S)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """All that is trained, by transformers' names."""
        return self.model.named_parameters()

    def rounding(self, key: str, weights: Tensor) -> Rounding | None:
        """None is for weights that stay in f32."""
        if weights.ndim != 2:
            return None
        return ROUNDINGS[self.embedding_type if key == EMBEDDING else self.projection_type]

    def losses(self, batch: Tensor) -> dict[str, Tensor]:
        """The terms of the loss, by name."""
        logits = self.model(batch[:, :-1], use_cache=False).logits
        return {"loss": cross_entropy(logits, batch[:, 1:])}

    def write(self, path: Path, name: str) -> None:
        config = self.model.config.to_dict()
        weights = ((key, values.detach().numpy()) for key, values in self.weights())
        tensors = export.pack_weights(config, weights, self.projection_type, self.embedding_type)
        export.write_gguf(path, name, config, self.vocabulary, tensors, self.projection_type)


def bitnet(text: str) -> Demo:
    return Demo(*bitnet_design(text), Type.I2_S, Type.F16)


def bonsai(text: str) -> Demo:
    return Demo(*bonsai_design(text), Type.Q1_0, Type.Q1_0)
