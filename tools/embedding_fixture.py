"""Write the tiny embedding model of the tests, and the vectors that transformers gives for it.

The model has random weights, with the tensor names, types and keys of BitNet-embedding 0.6B.
transformers computes in floats throughout, so nothing is rounded to int8 as in the engine.
"""

import argparse
import json
from pathlib import Path

import gguf
import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import Qwen3Config, Qwen3Model

import export
from export import Config, Tensor, Type
from vocabulary import Vocabulary, add_vocabulary, set_split

FOLDER = Path(__file__).parent.parent / "tests/fixtures/embedding"
END = "<|endoftext|>"
MERGES = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n"), ("e", "r")]
CONFIG: Config = {
    "model_type": "qwen3",
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,  # as in the published model, the heads together are twice the width
    "vocab_size": 264,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}


def make_tokenizer() -> Tokenizer:
    tokens = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in MERGES]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, MERGES))
    set_split(tokenizer, "qwen2")
    tokenizer.add_special_tokens([END, "<|im_end|>"])
    tokenizer.encode_special_tokens = True  # which keeps their text as text
    return tokenizer


def make_model() -> tuple[Qwen3Model, list[Tensor]]:
    """The same weights twice: in transformers' model, and as the tensors of the file."""
    random = np.random.default_rng(1)
    model = Qwen3Model(Qwen3Config(**CONFIG)).eval()
    tensors = []

    def add(module: torch.nn.Module, name: str, values: np.ndarray, kind: Type) -> None:
        values = values.astype(np.float16).astype(np.float32)
        module.weight.data = torch.from_numpy(values)
        tensors.append(export.pack(name, values, kind))

    for key, shape in export.weight_shapes(CONFIG).items():
        path, name = key.removeprefix("model.").removesuffix(".weight"), export.tensor_name(key)
        module = model.get_submodule(path)
        if path.endswith("_proj"):
            add(module, name, random.integers(-1, 2, shape) * 0.6 / shape[1] ** 0.5, Type.I2_S)
            # Each projection has an RMSNorm of its own on its input.
            norm = torch.nn.RMSNorm(shape[1], CONFIG["rms_norm_eps"])
            norm_name = name.replace(".weight", "_norm_in.weight")
            add(norm, norm_name, random.uniform(0.4, 1.6, shape[1]), Type.F16)
            model.set_submodule(path, torch.nn.Sequential(norm, module))
        elif path == "embed_tokens":
            add(module, name, random.normal(0, 0.3, shape), Type.F16)
        else:
            add(module, name, random.uniform(0.4, 1.6, shape), Type.F16)
    return model, tensors


def write_model(tokenizer: Tokenizer, tensors: list[Tensor]) -> None:
    writer = gguf.GGUFWriter(FOLDER / "model.gguf", "qwen3")
    export.add_shape(writer, CONFIG)
    export.add_rope(writer, CONFIG)
    writer.add_pooling_type(gguf.PoolingType.MEAN)  # as in the published file
    add_vocabulary(writer, Vocabulary(tokenizer, "qwen2", END), CONFIG["vocab_size"])
    writer.add_add_eos_token(True)
    export.write_with_tensors(writer, tensors)


def write_vectors(name: str, vectors: list[torch.Tensor]) -> None:
    with (FOLDER / name).open("w") as file:
        for vector in vectors:
            values = [round(x, 6) for x in (vector / vector.norm()).tolist()]
            print(json.dumps(values, separators=(",", ":")), file=file)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    tokenizer = make_tokenizer()
    model, tensors = make_model()
    write_model(tokenizer, tensors)
    states = []
    with torch.no_grad():
        for text in (FOLDER / "texts.txt").read_text("utf-8").splitlines():
            ids = [*tokenizer.encode(text).ids, tokenizer.token_to_id(END)]
            states.append(model(torch.tensor([ids])).last_hidden_state[0])
    write_vectors("vectors.txt", [rows[-1] for rows in states])
    write_vectors("means.txt", [rows.mean(0) for rows in states])


if __name__ == "__main__":
    main()
