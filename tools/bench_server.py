"""Measure the server through HTTP. This starts a server of its own on loopback.

parallel  the total generation speed of several clients, in turn with `run --bench -np`
schema    one client's generation speed with and without a JSON schema, in turn
soak      mixed requests, a tenth of them cut off; fails if memory or descriptors grow (Linux)
"""

import argparse
import json
import os
import random
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from typing import Any

RUN = os.environ.get("RUN", "./run")
SERVE = os.environ.get("SERVE", "./serve")
HOST = "127.0.0.1"
TIMEOUT = 120  # in seconds, for one read
CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
LAST_CHUNK = b"\r\n0\r\n\r\n"
SOAK_STAGES = 10
SOAK_CONTEXT = 1024
SOAK_SLACK = 512  # in kB: how much the allocator's own drift may add after the warm-up


def record(**properties: Any) -> dict[str, Any]:
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


# Random weights never close a string by choice, so the bounds move them through every field.
PERSON = record(
    name={"type": "string", "maxLength": 40},
    age={"type": "integer", "minimum": 0, "maximum": 120},
    role={"enum": ["engineer", "designer", "manager"]},
    joined={"type": "string", "format": "date"},
    remote={"type": "boolean"},
    skills={"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3},
    summary={"type": "string", "maxLength": 200},
)
HIRE = {"name": "hire", "parameters": record(n=PERSON)}


def response_format(people: int) -> dict[str, Any]:
    schema = record(people={"type": "array", "items": PERSON, "minItems": people})
    return {"type": "json_schema", "json_schema": {"name": "staff", "schema": schema}}


def chat(text: str, **fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": text}], **fields}


@dataclass
class Server:
    pid: int
    port: int

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def call(self, path: str, body: Any = None, status: int = 200) -> bytes:
        """Return the whole reply to a GET, or to a POST if there is a body."""
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT)) as connection:
            data = None if body is None else json.dumps(body).encode()
            connection.request("POST" if data else "GET", path, data)
            response = connection.getresponse()
            reply = response.read()
        if response.status != status or b'data: {"error"' in reply:
            raise RuntimeError(f"{path} answered {response.status}: {reply[-300:]!r}")
        return reply


@contextmanager
def serve(model: str | Path, *flags: str | int) -> Iterator[Server]:
    """Run a server on a free port. It is an error if SIGTERM does not end it with status 0."""
    command = [SERVE, str(model), "--host", HOST, "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        log = ThreadPoolExecutor(1)
        try:
            for line in process.stderr:
                if line.startswith("listening on "):
                    break
                sys.stderr.write(line)
            else:
                raise RuntimeError("the server did not start")
            rest = log.submit(process.stderr.read)  # a full pipe would block the server
            yield Server(process.pid, int(line.rsplit(":", 1)[1]))
            process.terminate()
            if process.wait(TIMEOUT) != 0:
                raise RuntimeError(f"status {process.returncode}: {rest.result()[-2000:]}")
        finally:
            process.kill()
            log.shutdown()


def print_rounds(names: tuple[str, str], rounds: Iterator[tuple[float, float]]) -> None:
    """A machine's speed drifts, so the result is the median of the rounds' own ratios."""
    print(f"{'tokens/s':8} {names[0]:>10} {names[1]:>10} {'ratio':>7}")
    rows = []
    for number, (base, other) in enumerate(rounds, 1):
        rows.append((base, other, other / base))
        print(f"round {number:<2} {base:10.2f} {other:10.2f} {other / base:7.3f}", flush=True)
    base, other, ratio = map(median, zip(*rows, strict=True))
    print(f"{'median':8} {base:10.2f} {other:10.2f} {ratio:7.3f}")


# ---- Several clients


def bench_speed(args: argparse.Namespace) -> float:
    flags = ["-np", args.clients, "-t", args.threads, "-p", 0, "-n", args.tokens, "-r", 1]
    output = subprocess.check_output([RUN, args.model, "--bench", "--json", *map(str, flags)])
    return json.loads(output)["tg"]["median"]


def streamed_tokens(server: Server, first_token: int, tokens: int) -> int:
    """Like --bench, this has a prompt of one token, the default sampler and no cache."""
    body = {"prompt": [first_token], "max_tokens": tokens, "ignore_eos": True}
    body |= {"cache_prompt": False, "stream": True, "stream_options": {"include_usage": True}}
    usage_event = server.call("/v1/completions", body).split(b"\n\n")[-3]
    return json.loads(usage_event.removeprefix(b"data: "))["usage"]["completion_tokens"]


def http_speed(server: Server, clients: int, tokens: int, latencies: list[float]) -> float:
    """Time whole requests, and meanwhile ask for /health five times a second."""

    def client(number: int) -> tuple[int, float]:
        return streamed_tokens(server, 100 + number, tokens), time.monotonic()

    with ThreadPoolExecutor(clients) as pool:
        start = time.monotonic()
        replies = [pool.submit(client, number) for number in range(clients)]
        while wait(replies, timeout=0.2).not_done:
            asked = time.monotonic()
            server.call("/health")
            latencies.append(time.monotonic() - asked)
    counts, ends = zip(*(reply.result() for reply in replies), strict=True)
    return sum(counts) / (max(ends) - start)


def parallel(args: argparse.Namespace) -> None:
    latencies: list[float] = []
    with serve(args.model, "-np", args.clients, "-t", args.threads, "--no-draft") as server:
        http_speed(server, args.clients, 4, [])
        rounds = (
            (bench_speed(args), http_speed(server, args.clients, args.tokens, latencies))
            for _ in range(args.rounds)
        )
        print_rounds(("--bench", "HTTP"), rounds)
    if latencies:
        print(f"/health: at worst {1000 * max(latencies):.1f} ms in {len(latencies)} requests")


# ---- The cost of a schema


def chat_speed(server: Server, tokens: int, **fields: Any) -> float:
    """Time a whole request, compiling its schema included. The prompt is in the cache."""
    start = time.monotonic()
    reply = server.call(CHAT, chat("List our staff as JSON.", max_tokens=tokens, **fields))
    return json.loads(reply)["usage"]["completion_tokens"] / (time.monotonic() - start)


def schema(args: argparse.Namespace) -> None:
    # A person takes more than ten tokens, so the value cannot end before the limit.
    staff = response_format(people=args.tokens // 10 + 1)
    with serve(args.model, "-np", 1, "-t", args.threads, "--no-draft") as server:
        chat_speed(server, 8, response_format=staff)
        rounds = (
            (
                chat_speed(server, args.tokens, seed=seed, ignore_eos=True),
                chat_speed(server, args.tokens, seed=seed, response_format=staff),
            )
            for seed in range(args.rounds)
        )
        print_rounds(("free", "schema"), rounds)


# ---- The soak


def mixed_request(choices: random.Random) -> tuple[str, Any, int]:
    """Return a path, a body and the status that they should get."""
    text = " ".join(str(choices.randrange(1000)) for _ in range(choices.randint(1, 12)))
    fields = {"max_tokens": choices.randint(1, 24), "stream": choices.random() < 0.5}
    tools = [{"type": "function", "function": HIRE}]
    broken = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/nowhere"}}}
    prompts = {"prompt": [text, text[::-1], [5, 6]], "echo": True, "logprobs": 2, "n": 2}
    response = {"input": text, "stream": fields["stream"], "max_output_tokens": 20}
    function = {"tools": [{"type": "function", **HIRE}], "tool_choice": "required"}
    tool = {"tools": [{"name": "hire", "input_schema": PERSON}], "tool_choice": {"type": "any"}}
    requests = [
        (CHAT, chat(text, **fields), 200),
        (CHAT, chat(text, **fields, n=3), 200),
        (CHAT, chat(text, **fields, tools=tools, tool_choice="none"), 200),
        ("/v1/completions", prompts | fields, 200),
        (RESPONSES, response | choices.choice([{}, function]), 200),
        (RESPONSES, response | {"input": [{"type": "item_reference", "id": text}]}, 400),
        (MESSAGES, chat(text, **fields, system=text, stop_sequences=["1", "a"]), 200),
        (MESSAGES, chat(text, **fields, **tool), 200),
        (MESSAGES, chat(text, **fields, tools=[{"type": "bash_20250124"}]), 400),
        (f"{MESSAGES}/count_tokens", chat(text), 200),
        (CHAT, chat(text, **fields, stop=["1", "a"], logit_bias={"16": 5}), 200),
        (CHAT, chat(text, **fields, logprobs=True, top_logprobs=5), 200),
        (CHAT, chat(text, **fields, response_format=response_format(people=1)), 200),
        (CHAT, chat(text, **fields, tools=tools, tool_choice="required"), 200),
        ("/v1/completions", {"prompt": text, **fields}, 200),
        ("/tokenize", {"content": text}, 200),
        (choices.choice(["/", "/health", "/v1/models", "/v1/models/any"]), None, 200),
        (CHAT, chat(text, **fields, response_format=broken), 400),
        (CHAT, choices.choice([{"messages": text}, chat("1 " * SOAK_CONTEXT)]), 400),
    ]
    return choices.choice(requests)


def cut_off(server: Server, choices: random.Random) -> None:
    """Leave in the headers, in the body, before the reply or during it, politely or by a reset."""
    fields: dict[str, Any] = {"max_tokens": 200, "ignore_eos": True}
    fields["stream"] = choices.random() < 0.7
    if choices.random() < 0.3:
        fields = fields | {"ignore_eos": False, "response_format": response_format(people=20)}
    text = str(choices.random()) * choices.randint(1, 8)
    path, request = choices.choice(
        [
            (CHAT, chat(text)),
            (CHAT, chat(text, n=5)),
            (MESSAGES, chat(text)),
            (RESPONSES, {"input": text}),
        ]
    )
    body = json.dumps(request | fields)
    head = f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n\r\n"
    whole = len(head + body)
    sent, wanted = choices.choice(
        [
            (choices.randrange(len(head)), 0),
            (choices.randrange(len(head), whole), 0),
            (whole, 0),
            (whole, choices.randint(1, 3000) if fields["stream"] else 0),
        ]
    )
    with socket.create_connection((HOST, server.port), TIMEOUT) as connection:
        connection.sendall((head + body)[:sent].encode())
        reply = b""
        while (
            len(reply) < wanted
            and not reply.endswith(LAST_CHUNK)
            and (more := connection.recv(256))
        ):
            reply += more
        time.sleep(choices.random() / 200)
        if choices.random() < 0.5:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def soak_request(server: Server, number: int) -> None:
    choices = random.Random(number)
    if number % 10 == 9:
        cut_off(server, choices)
    else:
        server.call(*mixed_request(choices))


def descriptors(server: Server) -> int:
    return len(os.listdir(f"/proc/{server.pid}/fd"))


def resident_kb(server: Server) -> int:
    return int(Path(f"/proc/{server.pid}/smaps_rollup").read_text().split("Rss:")[1].split()[0])


def soak(args: argparse.Namespace) -> None:
    flags = ("-np", args.clients, "-t", args.threads, "-c", SOAK_CONTEXT)
    # With more clients than places, some requests wait in the queue.
    with serve(args.model, *flags) as server, ThreadPoolExecutor(2 * args.clients) as pool:
        idle, sizes, done = descriptors(server), [], 0
        print(f"{'requests':>8} {'RSS, kB':>8} descriptors")
        for stage in range(SOAK_STAGES + 1):
            numbers = range(done, args.requests * stage // SOAK_STAGES)
            done += len(list(pool.map(lambda number: soak_request(server, number), numbers)))
            deadline = time.monotonic() + 10
            while descriptors(server) > idle and time.monotonic() < deadline:
                time.sleep(0.05)
            sizes.append(resident_kb(server))
            print(f"{done:8} {sizes[-1]:8} {descriptors(server):11}", flush=True)
            if descriptors(server) > idle:
                sys.exit("error: the descriptors grew")
    # Caches and heaps fill at first, so growth counts from the third stage.
    growth = min(sizes[-2:]) - max(sizes[:4])
    if growth > SOAK_SLACK:
        sys.exit(f"error: the memory grew by {growth} kB")


def main() -> None:
    tests = {"parallel": parallel, "schema": schema, "soak": soak}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("test", choices=tests)
    parser.add_argument("model", help="a GGUF file, such as one from build/tools/random_model")
    parser.add_argument("-t", "--threads", type=int, default=2)
    parser.add_argument("-n", "--tokens", type=int, default=128, help="in each timed reply")
    parser.add_argument("-np", "--clients", type=int, default=4, help="and places in the server")
    parser.add_argument("-r", "--rounds", type=int, default=5)
    parser.add_argument("--requests", type=int, default=10_000, help="in the soak")
    args = parser.parse_args()
    tests[args.test](args)


if __name__ == "__main__":
    main()
