"""Draw a chart from the JSON file that `make bench` or `make bench-depth` writes."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

PANELS = {"tg": "Generation", "pp": "Prompt"}
CACHES = {"f16": "16-bit", "q8_0": "8-bit"}


def draw_bars(axes: Any, rows: list[dict[str, Any]], peer: str) -> None:
    places = range(len(rows))
    ours = axes.barh([y - 0.2 for y in places], [row["bitrun"] for row in rows], 0.38)
    theirs = axes.barh([y + 0.2 for y in places], [row["peer"] for row in rows], 0.38, color="0.7")
    our_labels = [f"bitrun {row['bitrun']:.0f} ({row['ratio']:.1f}×)" for row in rows]
    their_labels = [f"{row.get('peer_name', peer)} {row['peer']:.0f}" for row in rows]
    axes.bar_label(ours, our_labels, padding=3)
    axes.bar_label(theirs, their_labels, padding=3)
    axes.set_yticks(places, [row["model"] for row in rows])
    axes.set(xlabel=f"tokens a second on {rows[0]['threads']} threads")
    axes.invert_yaxis()
    axes.margins(x=0.6)


def draw_depths(axes: Any, rows: list[dict[str, Any]], peer: str) -> None:
    for engine, name, color in (("bitrun", "bitrun", "C0"), ("peer", peer, "0.5")):
        for (cache, bits), style in zip(CACHES.items(), ("o-", "o--"), strict=True):
            line = [row for row in rows if row["cache"] == cache and row[engine] > 0]
            if line:
                depths, speeds = [row["depth"] for row in line], [row[engine] for row in line]
                axes.plot(depths, speeds, style, color=color, ms=4, label=f"{name}, {bits} cache")
    axes.set(xlabel=f"tokens in the context, {rows[0]['model']}", yscale="log")
    axes.set(ylabel=f"tokens a second on {rows[0]['threads']} threads")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.grid(which="both", color="0.92")
    axes.legend(frameon=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path, help="the file to write, such as docs/speed.svg")
    parser.add_argument("--peer", default="ik_llama.cpp", help="for rows that have no peer_name")
    parser.add_argument("--cpu", help="the CPU's name, for the title")
    args = parser.parse_args()

    results = [row for row in json.loads(args.results.read_text()) if row["kernels"] == "best"]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bitrun"})
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3.4), layout="constrained")
    draw = draw_depths if any(row["depth"] for row in results) else draw_bars
    for axes, (kind, title) in zip(panels, PANELS.items(), strict=True):
        rows = [row for row in results if row["test"].startswith(kind)]
        draw(axes, rows, args.peer)
        axes.set(title=f"{title} ({rows[0]['test']})")
        axes.spines[["top", "right"]].set_visible(False)
    if args.cpu:
        figure.suptitle(args.cpu)
    figure.savefig(args.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
