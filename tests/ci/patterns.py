"""Check random patterns against Python's re and Node's RegExp. See docs/schemas.md.

    python3 tests/ci/patterns.py [COUNT]

It needs `node`, and what tests/ci/schemas.py needs.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from schemas import Matcher

ATOMS = [*'aabb1-"é😀..', *("\\" + letter for letter in "n\\dwsDWS")]
ATOMS += ["[ab]", "[^a]", r"[^\s1]", r"[\W\d]", "[a-é]"]
QUANTIFIERS = [""] * 8 + ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{1,3}?", "{2,}"]
PLAIN = 'aaabb1- "\\'  # the dialects agree on these
TRICKY = PLAIN + "é😀٣\n\r\x1c\x85\u2028\ufeff"
IN_NODE = """const cases = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(cases.map(([p, text]) => new RegExp(p, "u").test(text))));"""

rng = random.Random(1)


def random_piece(depth: int) -> str:
    kind = rng.random()
    if kind < 0.12:
        return rng.choice("^$")
    if kind < 0.22 and depth:
        return rng.choice(["(?=", "(?!"]) + random_pattern(depth - 1) + ")"
    atom = f"({random_pattern(depth - 1)})" if kind < 0.4 and depth else rng.choice(ATOMS)
    return atom + rng.choice(QUANTIFIERS)


def random_pattern(depth: int) -> str:
    lengths = [rng.randint(0, 4) for _ in range(rng.choice([1, 1, 2]))]
    return "|".join("".join(random_piece(depth) for _ in range(n)) for n in lengths)


def verdicts(matcher: Matcher, counts: Counter[str]) -> list[tuple[str, str, bool]]:
    """A pattern, texts of an allowed length, and whether the matcher takes each."""
    pattern = rng.choice(["{}", "^({})$"]).format(random_pattern(2))
    least, most = rng.choice([(0, 7), (0, 3), (2, 5), (4, 4)])
    reply = matcher.ask(
        "S" + json.dumps({"pattern": pattern, "minLength": least, "maxLength": most})
    )
    counts["patterns taken" if reply == "ok" else f"refused: {reply}"] += 1
    if reply != "ok" and "fits no value" not in reply:
        return []
    alphabets = [PLAIN, TRICKY] * 15
    texts = ["".join(rng.choices(letters, k=rng.randint(least, most))) for letters in alphabets]
    if reply != "ok":
        return [(pattern, text, False) for text in texts]
    outputs = [json.loads(matcher.ask("W")) for _ in range(5)]  # a dead end gives no JSON
    counts["WRONG"] += sum(not least <= len(text) <= most for text in outputs)
    return [(pattern, text, matcher.accepts(text)) for text in texts + outputs]


def main() -> None:
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        matcher = Matcher(Path(scratch), for_tool=False)
        count = int(sys.argv[1]) if sys.argv[1:] else 5000
        cases = [case for _ in range(count) for case in verdicts(matcher, counts)]
    in_node = json.loads(
        subprocess.check_output(["node", "-e", IN_NODE], input=json.dumps(cases).encode())
    )
    for (pattern, text, accepted), node_matches in zip(cases, in_node, strict=True):
        is_valid = node_matches and re.search(pattern, text) is not None
        counts[
            f"{'valid' if is_valid else 'invalid'} texts {'accepted' if accepted else 'rejected'}"
        ] += 1
        if accepted != is_valid and (accepted or set(text) <= set(PLAIN)):
            counts["WRONG"] += 1
            print(f"{pattern!r} {'accepts' if accepted else 'rejects'} {text!r}")
    for what, count in sorted(counts.items()):
        print(f"{count:8} {what}")
    sys.exit(counts["WRONG"] > 0)


if __name__ == "__main__":
    main()
