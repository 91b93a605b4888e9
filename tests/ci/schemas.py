"""Check constrained JSON against public schemas and Python's jsonschema. See docs/schemas.md.

    python3 tests/ci/schemas.py JSON-Schema-Test-Suite/tests/draft2020-12
    python3 tests/ci/schemas.py jsonschemabench/maskbench/data
    python3 tests/ci/schemas.py jsonschemabench/maskbench/data MODEL.gguf

Run it from the top of the project, after `make` and `pip install 'jsonschema[format]'`.
"""

import argparse
import glob
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jsonschema
import referencing

RUN = os.environ.get("RUN", "./run")
UNFINISHED = 3  # its exit status for a value that was cut off


class Matcher:
    """The schema compiler and the matcher alone, by way of tests/ci/schemas.c."""

    def __init__(self, folder: Path, for_tool: bool) -> None:
        self.for_tool = for_tool
        sources = ["tests/ci/schemas.c", *glob.glob("chat/grammar/*.c"), *glob.glob("base/*.c")]
        program = folder / "schemas"
        flags = ["-std=c11", "-O2", "-I.", "-pthread"]
        subprocess.run(["cc", *flags, *sources, "-lm", "-o", program], check=True)
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, request: str) -> str:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(request.encode(errors="surrogatepass") + b"\0")
        self.process.stdin.flush()
        reply = b""
        while not reply.endswith(b"\0"):
            part = os.read(self.process.stdout.fileno(), 1 << 16)
            if not part:
                sys.exit("the matcher has crashed")
            reply += part
        return reply[:-1].decode()

    def takes(self, schema: Any, counts: Counter[str]) -> bool:
        """Compile a schema, and count it under the reason if it is refused."""
        reply = self.ask(("A" if self.for_tool else "S") + json.dumps(schema))
        reason = re.sub(r" at #.*? (?=is |must |names |fits |refers )|: .*", " ", reply).strip()
        counts["schemas"] += 1
        counts["schemas taken" if reply == "ok" else f"refused: {reason}"] += 1
        return reply == "ok"

    def accepts(self, value: Any) -> bool:
        spellings = [
            json.dumps(value, ensure_ascii=False, separators=(",", ":")),
            json.dumps(value, indent=2),
        ]
        return any(self.ask("T" + text) == "1" for text in spellings)


def validator_for(schema: Any) -> Any:
    """The validator of the schema's own draft, which checks every format that jsonschema knows."""
    latest = jsonschema.Draft202012Validator
    is_older = not latest(latest.META_SCHEMA).is_valid(schema)
    default = jsonschema.Draft7Validator if is_older else latest
    draft = jsonschema.validators.validator_for(schema, default=default)
    # An empty registry keeps it from fetching anything.
    return draft(schema, format_checker=latest.FORMAT_CHECKER, registry=referencing.Registry())


def time_out(*_: Any) -> None:
    raise TimeoutError


def check_output(name: str, validator: Any, text: str, counts: Counter[str]) -> None:
    signal.signal(signal.SIGVTALRM, time_out)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1)  # re backtracks for ever on some patterns
    try:
        validator.validate(json.loads(text))
        counts["outputs valid"] += 1
    except (re.error, TimeoutError):
        counts["outputs that Python's re cannot check"] += 1
    except (ValueError, jsonschema.ValidationError) as error:
        counts["WRONG"] += 1
        print(f"{name}: {str(error).splitlines()[0][:200]}: {text[:200]!r}")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def check_instances(name: str, matcher: Matcher, tests: list[Any], counts: Counter[str]) -> None:
    for test in tests:
        accepted = matcher.accepts(test["data"])
        kind = "valid" if test["valid"] else "invalid"
        counts[f"{kind} instances {'accepted' if accepted else 'rejected'}"] += 1
        if accepted and not test["valid"]:
            counts["WRONG"] += 1
            print(f"{name}: accepted {json.dumps(test['data'])[:200]}")


def cases(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each schema with its instances. A file of the test suite has several."""
    for path in sorted([*folder.glob("*.json"), *folder.glob("optional/format/*.json")]):
        contents = json.loads(path.read_bytes())
        for case in contents if isinstance(contents, list) else [contents]:
            yield f"{path.name}: {case.get('description', '')}", case


def with_max_length(schema: Any, most: int) -> Any:
    """Random bytes seldom spell what a pattern searches for, until a maxLength forces them to."""
    if isinstance(schema, list):
        return [with_max_length(item, most) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {key: with_max_length(value, most) for key, value in schema.items()}
    if isinstance(schema.get("pattern"), str):
        copy["maxLength"] = min(schema.get("maxLength", most), most)
    return copy


def random_output(matcher: Matcher, schema: Any, counts: Counter[str]) -> str:
    if text := matcher.ask("W"):
        return text
    minimums = map(int, re.findall(r'"minLength": (\d+)', json.dumps(schema)))
    if not matcher.takes(with_max_length(schema, 200 + max(minimums, default=0)), Counter()):
        sys.exit(f"a random text did not end, and cannot be shortened: {schema}")
    counts["schemas whose strings were shortened"] += 1
    return matcher.ask("W")


def walk(matcher: Matcher, folder: Path, outputs: int, counts: Counter[str]) -> None:
    for name, case in cases(folder):
        if not matcher.takes(case["schema"], counts):
            continue
        check_instances(name, matcher, case.get("tests", []), counts)
        validator = validator_for(case["schema"])
        for _ in range(outputs):
            if text := random_output(matcher, case["schema"], counts):
                check_output(name, validator, text, counts)
            else:
                counts["WRONG"] += 1
                print(f"{name}: a random text did not end")


def closing_biases(model: str) -> list[str]:
    """Flags that favour quotes and closers, without which a weak model seldom ends a string."""
    flags = []
    for text, bias in {'"': 12, ",": 4, "]": 12, "}": 8}.items():
        ids = subprocess.check_output([RUN, model, "--tokenize", "-p", text], text=True)
        flags += ["--logit-bias", re.findall(r"\d+", ids)[-1] + f"+{bias}"]
    return flags


def generate(matcher: Matcher, args: argparse.Namespace, file: Path, counts: Counter[str]) -> None:
    command = [RUN, args.model, "-q", "-t", "1", "-p", "JSON:", "--no-display-prompt", "-n", "500"]
    command += ["--temp", "1.5", "--top-p", "1", "--min-p", "0", *closing_biases(args.model)]
    shuffled = list(cases(args.folder))
    random.Random(1).shuffle(shuffled)
    for name, case in shuffled:
        if counts["schemas taken"] == args.schemas:
            break
        if not matcher.takes(case["schema"], counts):
            continue
        file.write_text(json.dumps(case["schema"]))
        validator = validator_for(case["schema"])
        for seed in range(args.outputs):
            flags = ["-jf", file, "-s", str(seed)]
            result = subprocess.run([*command, *flags], capture_output=True, check=False)
            if result.returncode == UNFINISHED:
                counts["outputs cut off by -n"] += 1
            else:
                result.check_returncode()
                check_output(name, validator, result.stdout.decode(), counts)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model", nargs="?", help="generate with it, in place of random bytes")
    parser.add_argument("--outputs", type=int, default=20, help="for each schema")
    parser.add_argument("--schemas", type=int, default=300, help="how many a model is given")
    parser.add_argument("--tool", action="store_true", help="as the arguments of a strict tool")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        matcher = Matcher(Path(scratch), args.tool)
        if args.model:
            generate(matcher, args, Path(scratch) / "schema.json", counts)
        else:
            walk(matcher, args.folder, args.outputs, counts)
    for what, count in sorted(counts.items()):
        print(f"{count:8} {what}")
    sys.exit(counts["WRONG"] > 0 or counts["outputs valid"] == 0)


if __name__ == "__main__":
    main()
