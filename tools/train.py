"""Train a demo model, quantization-aware, on a CPU and write it as a GGUF file."""

import argparse
import random
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

import demos
from demo_bonsai2 import Bonsai2
from demos import CONTEXT, EMBEDDING, Demo
from export import Type
from optimizers import Latent, Muon
from vocabulary import Vocabulary

DEMOS = {"bitnet": demos.bitnet, "bonsai": demos.bonsai, "bonsai2": Bonsai2}
BATCH_TOKENS = 2048
# Short sequences are cheaper and more varied; the long ones teach the late positions.
LENGTHS = (128, 128, CONTEXT)
HELD_OUT = 0.03
WARMUP_STEPS = 40
MUON_RATE = 0.02
ADAM_RATE = 0.008
# The text is small enough to memorize, hence the strong regularization.
WEIGHT_DECAY = 0.1


class Corpus:
    """A tokenized text, cut into sequences that begin where a line does."""

    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        tokenizer = vocabulary.tokenizer
        encoding = tokenizer.encode(text)
        self.ids = encoding.ids
        self.prefix = [tokenizer.token_to_id(vocabulary.bos)] if vocabulary.add_bos else []
        offsets = encoding.offsets[: -CONTEXT - 1]
        self.starts = [i for i, (at, _) in enumerate(offsets) if at == 0 or text[at - 1] == "\n"]

    def batch(self, starts: list[int], length: int) -> Tensor:
        rows = [self.prefix + self.ids[start : start + length + 1] for start in starts]
        return torch.tensor(rows)[:, : length + 1]

    def random_batch(self, length: int) -> Tensor:
        return self.batch(random.sample(self.starts, BATCH_TOKENS // length), length)

    def disjoint_starts(self) -> list[int]:
        chosen = self.starts[:1]
        for start in self.starts:
            if start >= chosen[-1] + CONTEXT:
                chosen.append(start)
        return chosen


def describe(losses: list[dict[str, Tensor]]) -> str:
    """The mean of each term over some batches."""
    means = {
        name: torch.tensor([each[name].item() for each in losses]).mean() for name in losses[0]
    }
    return ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())


def validate(demo: Demo, corpus: Corpus) -> str:
    demo.eval()
    with torch.no_grad():
        batches = corpus.batch(corpus.disjoint_starts(), CONTEXT).split(1)
        losses = [demo.losses(batch) for batch in batches]
    demo.train()
    return describe(losses)


def make_optimizers(demo: Demo) -> tuple[list[Latent], list[Any]]:
    """Muon moves the projections. Adam moves the embedding and all that is not rounded."""
    latents, unrounded = {}, []
    for key, weights in demo.weights():
        if rounding := demo.rounding(key, weights):
            latents[key] = Latent(weights, rounding)
        else:
            unrounded.append(weights)
    projections = [latent.weights for key, latent in latents.items() if key != EMBEDDING]
    groups = [{"params": [latents[EMBEDDING].weights]}, {"params": unrounded, "weight_decay": 0.0}]
    adam = torch.optim.AdamW(groups, ADAM_RATE, betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY)
    return list(latents.values()), [Muon(projections, MUON_RATE, WEIGHT_DECAY), adam]


def train(demo: Demo, training: Corpus, validation: Corpus, steps: int, bfloat16: bool) -> None:
    def rate(step: int) -> float:
        return min((step + 1) / WARMUP_STEPS, 1 - step / steps)

    latents, optimizers = make_optimizers(demo)
    schedules = [torch.optim.lr_scheduler.LambdaLR(each, rate) for each in optimizers]
    precision = torch.autocast("cpu", torch.bfloat16, enabled=bfloat16)
    losses, start = [], time.monotonic()
    for step in range(1, steps + 1):
        with precision:
            losses.append(demo.losses(training.random_batch(LENGTHS[step % len(LENGTHS)])))
        torch.autograd.backward(list(losses[-1].values()))
        nn.utils.clip_grad_norm_(demo.parameters(), 1.0)
        with precision:
            for each in optimizers + schedules:
                each.step()
        demo.zero_grad(set_to_none=False)  # the latent weights share these tensors
        for latent in latents:
            latent.publish()
        if step % 100 == 0 or step == steps:
            print(
                f"step {step}: training {describe(losses)};"
                f" validation {validate(demo, validation)};"
                f" {(time.monotonic() - start) / 60:.1f} minutes",
                flush=True,
            )
            losses.clear()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", choices=DEMOS)
    parser.add_argument("text", type=Path, help="UTF-8 text; its end is held out for validation")
    parser.add_argument("output", type=Path, help="the GGUF file to write")
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--bfloat16", action="store_true", help="faster on CPUs that support it")
    parser.add_argument("--save", type=Path, metavar="FILE", help="also keep torch's weights")
    parser.add_argument("--q2_0", type=Path, metavar="FILE", help="also write bonsai2 in Q2_0")
    args = parser.parse_args()
    if args.q2_0 and args.demo != "bonsai2":
        parser.error("--q2_0 is only for bonsai2")
    return args


def main() -> None:
    args = parse_arguments()
    torch.set_flush_denormal(True)  # first, so that the other threads inherit it
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    random.seed(0)

    text = args.text.read_text(encoding="utf-8")
    cut = text.index("\n\n", int(len(text) * (1 - HELD_OUT))) + 2
    demo = DEMOS[args.demo](text[:cut])
    training, validation = (Corpus(part, demo.vocabulary) for part in (text[:cut], text[cut:]))
    train(demo, training, validation, args.steps, args.bfloat16)
    if args.save:
        torch.save(demo.state_dict(), args.save)
    name = f"demo-{args.demo}"
    demo.write(args.output, name)
    if args.q2_0 and isinstance(demo, Bonsai2):
        demo.write(args.q2_0, name, Type.Q2_0)


if __name__ == "__main__":
    main()
