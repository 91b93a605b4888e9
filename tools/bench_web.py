"""Measure the WebAssembly build in headless Chromium, in turn with the native program (Linux).

It needs `make web`, chromium, and playwright from pip. tools/random_model writes suitable models.
"""

import argparse
import os
import random
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from playwright.sync_api import Page, sync_playwright

from serve_web import serving

RUN = os.environ.get("RUN", "./run")
WEB = os.environ.get("WEB", "build/web")
PROMPT, GENERATE = 256, 48  # tokens; in random_model's vocabularies each digit is one
OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

# The first text only warms the JIT up.
MEASURE = """async ([options, prompt, maxTokens]) => {
    const {open} = await import("./bitrun.js");
    let start = performance.now();
    const model = await open(document.querySelector("input").files[0], options);
    const seconds = (performance.now() - start) / 1000;
    for await (const text of model.generate("1".repeat(64), {maxTokens: 4, ignoreEos: true}));
    start = performance.now();
    for await (const text of model.generate(prompt, {maxTokens: 1, ignoreEos: true}));
    const prefill = prompt.length / (performance.now() - start) * 1000;
    const stream = model.generate(prompt, {maxTokens, ignoreEos: true, seed: 1});
    for await (const text of stream);
    const megabytes = await model.memoryBytes() / 1e6;
    await model.close();
    return [prefill, stream.tokensPerSecond, megabytes, seconds];
}"""


@contextmanager
def page_of_web() -> Iterator[Page]:
    """Give an empty page with a file input, at the origin of the folder."""
    with serving(WEB) as origin, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page()
        page.goto(f"{origin}/package.json")
        page.set_content("<input type=file>")
        yield page


def native(model: str, kernels: str, prompt: str) -> list[float]:
    """Return the prefill's and the decode's tokens a second, and the peak in MB."""
    flags = ["-t", "1", "-n", str(GENERATE), "--ignore-eos", "--seed", "1", "--kernels", kernels]
    command = [RUN, model, "-p", prompt, *flags]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    log = child.stderr.read() if child.stderr else ""
    usage = os.wait4(child.pid, 0)[2]
    speeds = [float(speed) for speed in re.findall(r"([\d.]+) tokens/s", log)]
    if len(speeds) != 2:
        raise SystemExit(log)
    return [*speeds, usage.ru_maxrss * 1024 / 1e6]


def report(name: str, rounds: list[list[float]], base: list[list[float]]) -> None:
    """Each ratio is to the native run of the same round."""
    cells = [f"{name:24}"]
    for i, label in enumerate(["prefill", "decode", "MB"]):
        ratio = median(ours[i] / theirs[i] for ours, theirs in zip(rounds, base, strict=True))
        cells.append(f"{label} {median(row[i] for row in rounds):6.1f} ({ratio:.2f})")
    if rounds is not base:
        cells.append(f"opened in {median(row[3] for row in rounds):.1f} s")
    print("  ".join(cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--native", default="ssse3", help="the kernel set to compare with")
    parser.add_argument("--cases", default="wasm-relaxed:1,wasm-relaxed:2,wasm:1,wasm:2")
    arguments = parser.parse_args()
    prompt = "".join(random.Random(1).choices("0123456789", k=PROMPT))
    with page_of_web() as page:
        for model in arguments.models:
            page.set_input_files("input", model)
            base = []
            results: dict[str, list[list[float]]] = {c: [] for c in arguments.cases.split(",")}
            for _ in range(arguments.rounds):
                base.append(native(model, arguments.native, prompt))
                for case, rounds in results.items():
                    kernels, threads = case.split(":")
                    options = {"kernels": kernels, "threads": int(threads)}
                    rounds.append(page.evaluate(MEASURE, [options, prompt, GENERATE]))
            print(model)
            for name, rounds in {f"{arguments.native}:1": base, **results}.items():
                report(name, rounds, base)


if __name__ == "__main__":
    main()
