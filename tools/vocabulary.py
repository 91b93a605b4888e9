"""Describe a Hugging Face tokenizer in GGUF's terms."""

import json
import re
from dataclasses import dataclass
from typing import Any

import gguf
from gguf import TokenType
from tokenizers import Regex, Tokenizer, decoders, pre_tokenizers

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
MARKED_WORDS = WORDS.removesuffix(r"\p{L}+") + r"[\p{L}\p{M}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
MARKS = r" ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
PUNCTUATION = r"[\p{P}$+<=>^~|`]+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED_WORDS = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{UPPER}*{LOWER}+|{UPPER}+{LOWER}*)"
# The values of tokenizer.ggml.pre. Each pattern subdivides the pieces of the one before.
SPLITS = {
    "llama-bpe": [WORDS + r"|\p{N}{1,3}|" + MARKS],
    "qwen2": [WORDS + r"|\p{N}|" + MARKS],
    "qwen35": [MARKED_WORDS + r"|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES],
    "gpt-2": [GPT_2],
    "smollm": [r"\p{N}", GPT_2],
    "falcon3": [PUNCTUATION, GPT_2, "[0-9]"],
    "falcon_e": [PUNCTUATION, CASED_WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES],
}
# tokenizer.json can spell one split in many ways, so a split is known by what it does to this.
PROBE = (
    "It's 1234567 o'CLOCK, they'RE  sure;\twe'll pay $3.50+x_1=<a|b>^~`c`...\r\n\r\n  camelCase"
    " HTTPServer a/b ©/\n/ (é) «да» x\u0301y नमस्ते 中文。 ٣٤٥٦ Ⅷ 🦙🦙\u00a0z?!\n\n\n end   "
)
SPACE = "\u2581"  # as SentencePiece spells it


@dataclass
class Vocabulary:
    """A BPE tokenizer and the keys that go with it. None leaves a key out."""

    tokenizer: Tokenizer
    pre: str | None
    eos: str | None
    eot: str | None = None
    bos: str | None = None
    add_bos: bool = False
    padding: str | None = None
    chat_template: str | list[dict[str, str]] | None = None


def make_split(pre: str) -> Any:
    stages = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[pre]]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([*stages, to_bytes])


def set_split(tokenizer: Tokenizer, pre: str) -> None:
    """Make a BPE tokenizer treat text as GGUF's pre-tokenizer `pre` does."""
    tokenizer.pre_tokenizer = make_split(pre)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.model.ignore_merges = pre == "llama-bpe"


def probe_pieces(split: Any, normalizer: Any = None) -> list[str]:
    text = normalizer.normalize_str(PROBE) if normalizer else PROBE
    return [piece for piece, _ in split.pre_tokenize_str(text)] if split else [text]


def identify_split(tokenizer: Tokenizer) -> str:
    """The value of tokenizer.ggml.pre, which for SentencePiece is `default`."""
    if (kind := type(tokenizer.model).__name__) != "BPE":
        raise ValueError(f"the tokenizer is {kind}; only BPE is supported")
    pieces = probe_pieces(tokenizer.pre_tokenizer, tokenizer.normalizer)
    if tokenizer.model.byte_fallback:
        spelled = PROBE.replace(" ", SPACE)
        if pieces in ([spelled], [SPACE + spelled]):
            return "default"
    else:
        for pre in SPLITS:
            if pieces == probe_pieces(make_split(pre)):
                return pre
    raise ValueError(f"the tokenizer splits text like none of {', '.join(SPLITS)}, SentencePiece")


def token_types(tokenizer: Tokenizer, tokens: list[str | None]) -> list[int]:
    types = [TokenType.UNUSED if token is None else TokenType.NORMAL for token in tokens]
    for index, added in tokenizer.get_added_tokens_decoder().items():
        types[index] = TokenType.CONTROL if added.special else TokenType.USER_DEFINED
    if tokenizer.model.byte_fallback:
        for index, token in enumerate(tokens):
            if token and token == tokenizer.model.unk_token:
                types[index] = TokenType.UNKNOWN
            elif token and re.fullmatch("<0x[0-9A-F]{2}>", token):
                types[index] = TokenType.BYTE
    return [int(kind) for kind in types]


def add_vocabulary(writer: gguf.GGUFWriter, vocabulary: Vocabulary, rows: int) -> None:
    """Write the tokenizer's keys, with unused tokens to fill an embedding of `rows` rows."""
    tokenizer = vocabulary.tokenizer
    if (highest := max(tokenizer.get_vocab().values())) >= rows:
        raise ValueError(f"the tokenizer has id {highest}, but the embedding only {rows} rows")
    tokens = [tokenizer.id_to_token(index) for index in range(rows)]
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    sentencepiece = tokenizer.model.byte_fallback

    writer.add_tokenizer_model("llama" if sentencepiece else "gpt2")
    if vocabulary.pre:
        writer.add_tokenizer_pre(vocabulary.pre)
    writer.add_token_list([token or f"[PAD{index}]" for index, token in enumerate(tokens)])
    if sentencepiece:
        # Only the order of the scores matters, and the merges are listed in that order.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
        first = probe_pieces(tokenizer.pre_tokenizer, tokenizer.normalizer)[0]
        writer.add_add_space_prefix(first.startswith(SPACE))
    elif writer.arch == "bitnet-b1.58":
        writer.add_token_scores([0.0] * rows)  # unused, but the official file has them
    writer.add_token_types(token_types(tokenizer, tokens))
    if not sentencepiece:
        writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(vocabulary.add_bos)
    for token, add_id in [
        (vocabulary.bos, writer.add_bos_token_id),
        (vocabulary.eos, writer.add_eos_token_id),
        (vocabulary.eot, writer.add_eot_token_id),
        (vocabulary.padding, writer.add_pad_token_id),
        (tokenizer.model.unk_token, writer.add_unk_token_id),
    ]:
        if token and token in tokens:
            add_id(tokens.index(token))
    if vocabulary.chat_template:
        writer.add_chat_template(vocabulary.chat_template)
