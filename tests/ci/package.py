"""The installed Python package, against the command line. tests/ci/install.sh runs this."""

import ctypes
import gc
import importlib.metadata
import itertools
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import bitrun

FIXTURES = Path(__file__).parents[1] / "fixtures"
DEMO = Path(__file__).parents[2] / "models" / "demo-bitnet.gguf"
THINKER = FIXTURES / "qwen35" / "tiniest-bonsai2.gguf"
EMBEDDER = next((FIXTURES / "embedding").glob("*.gguf"))
HELLO = [{"role": "user", "content": "Who goes there? 歪"}]


def command_line(*arguments):
    command = [sys.executable, "-m", "bitrun", *map(str, arguments)]
    return json.loads(subprocess.check_output([*command, "-q"], stdin=subprocess.DEVNULL))


def outcome(stream):
    return "".join(stream), stream.reasoning, stream.finish_reason


def resident_pages():
    return int(Path("/proc/self/statm").read_text().split()[1])


def with_long_context(folder):
    # The key is followed by its type, in four bytes, and its value.
    data, key = bytearray(DEMO.read_bytes()), b".context_length"
    start = data.index(key) + len(key) + 4
    data[start : start + 4] = (100000).to_bytes(4, "little")
    path = Path(folder, "long.gguf")
    path.write_bytes(data)
    return path


class Package(unittest.TestCase):
    def setUp(self):
        self.model = bitrun.Model("demo-bitnet", threads=2)
        self.addCleanup(self.model.close)

    def text(self, seed):
        return "".join(self.model.generate("ROMEO:", max_tokens=30, seed=seed))

    def test_every_option_means_what_its_flag_does(self):
        plain = self.text(1)
        cases = [
            ({}, []),
            ({"temperature": 0}, ["--temp", 0]),
            ({"top_k": 2}, ["--top-k", 2]),
            ({"top_p": 0.3}, ["--top-p", 0.3]),
            ({"min_p": 0.6}, ["--min-p", 0.6]),
            ({"repeat_penalty": 3, "repeat_last_n": -1}, ["--repeat-penalty", 3]),
            ({"presence_penalty": -3}, ["--presence-penalty", -3]),
            (
                {"frequency_penalty": -3, "repeat_last_n": 4},
                ["--frequency-penalty", -3, "--repeat-last-n", 4],
            ),
            ({"stop": ["zzz", "e"]}, ["--stop", "e"]),
            ({"stop": plain[9:12]}, ["--stop", plain[9:12]]),
        ]
        for options, flags in cases:
            expected = command_line(
                "demo-bitnet", "-p", "ROMEO:", "-n", 30, "-s", 1, "--json", *flags
            )
            stream = self.model.generate("ROMEO:", max_tokens=30, seed=1, **options)
            self.assertIsNone(stream.finish_reason)
            self.assertEqual("".join(stream), expected["text"], options)
            self.assertEqual(stream.finish_reason, expected["finish_reason"])
            self.assertEqual(expected["text"] == plain, not options, options)

    def test_a_chat_keeps_to_its_schema(self):
        schema = {"type": "object", "properties": {"名": {"enum": [1, 2]}}, "required": ["名"]}
        text = "".join(self.model.chat(HELLO, schema=schema, seed=2))
        self.assertIn(json.loads(text)["名"], (1, 2))
        flags = ["--ask", HELLO[0]["content"], "-j", json.dumps(schema), "-s", 2, "--json"]
        self.assertEqual(text, command_line("demo-bitnet", *flags)["text"])

    def test_thinking_is_kept_apart(self):
        with bitrun.Model(THINKER, chat_format="qwen3.5") as model:
            stream = model.chat(HELLO, reasoning=True, reasoning_budget=9, max_tokens=30, seed=1)
            text = "".join(stream)
        flags = ["--reasoning", "on", "--reasoning-budget", 9, "-n", 30, "-s", 1, "--json"]
        question = ["--chat-template", "qwen3.5", "--ask", HELLO[0]["content"]]
        expected = command_line(THINKER, *question, *flags)
        self.assertEqual(stream.reasoning, expected["reasoning_content"])
        self.assertEqual(text, expected["text"])

    def test_an_unusable_answer_raises_after_its_pieces(self):
        long_string = {"type": "string", "minLength": 60}
        stream = self.model.chat(HELLO, schema=long_string, max_tokens=5, seed=1)
        self.assertEqual(next(stream)[0], '"')
        for _ in range(2):
            self.assertRaisesRegex(bitrun.IncompleteError, "max_tokens", "".join, stream)
        self.assertEqual(stream.finish_reason, "length")
        stream = bitrun.Model("demo-bitnet", context=8).generate("A", schema=long_string)
        self.assertRaisesRegex(bitrun.IncompleteError, "context is full", "".join, stream)
        thinker = bitrun.Model(THINKER, chat_format="qwen3.5")
        stream = thinker.chat(HELLO, reasoning=True, max_tokens=5, seed=1)
        self.assertRaisesRegex(bitrun.IncompleteError, "still thinking", "".join, stream)
        self.assertTrue(stream.reasoning)

    def test_a_last_reply_is_continued(self):
        begun = [*HELLO, {"role": "assistant", "content": '"fr'}]
        schema = {"enum": ["friend", "foe"]}
        self.assertEqual("".join(self.model.chat(begun, schema=schema)), 'iend"')
        anew = "".join(self.model.chat(begun, schema=schema, continue_reply=False))
        self.assertIn(json.loads(anew), schema["enum"])
        begun = [*HELLO, {"role": "assistant", "content": "", "reasoning_content": "Hm"}]
        thinker = bitrun.Model(THINKER, chat_format="qwen3.5")
        stream = thinker.chat(begun, reasoning=True, max_tokens=5, seed=1)
        self.assertRaisesRegex(bitrun.IncompleteError, "still thinking", "".join, stream)

    def test_old_thinking_counts_only_if_it_is_preserved(self):
        model = bitrun.Model(THINKER, chat_format="qwen3.8", context=400)
        reply = {"role": "assistant", "content": "A", "reasoning_content": "1 2 " * 200}
        messages = [*HELLO, reply, *HELLO]
        model.chat(messages, preserve_thinking=False)
        self.assertRaises(bitrun.TooLongError, model.chat, messages, preserve_thinking=True)

    def test_a_continuation_does_not_think(self):
        prompt = "<|im_start|>assistant\n<think>\n"
        stream = bitrun.Model(THINKER, chat_format="qwen3.5").generate(prompt, max_tokens=9, seed=1)
        expected = command_line(THINKER, "-p", prompt, "-n", 9, "-s", 1, "--json")
        self.assertEqual("".join(stream), expected["text"])

    def test_a_model_serves_until_the_interpreter_ends(self):
        script = (
            "import atexit, bitrun; model = bitrun.Model('demo-bitnet'); atexit.register("
            "lambda: print(*model.generate('ROMEO:', max_tokens=30, seed=1), sep=''))"
        )
        printed = subprocess.check_output([sys.executable, "-c", script], text=True)
        self.assertEqual(printed, self.text(1) + "\n")

    def test_embeddings(self):
        model = bitrun.Model(EMBEDDER)
        for text, vector in zip(["one", "two"], model.embed(["one", "two"]), strict=True):
            expected = command_line(EMBEDDER, "--embed", "-p", text)
            self.assertEqual(vector, [ctypes.c_float(value).value for value in expected])
        expected = command_line(EMBEDDER, "--embed", "--pooling", "mean", "-p", "one")
        mean = bitrun.Model(EMBEDDER, pooling="mean").embed(["one"])[0]
        self.assertEqual(mean, [ctypes.c_float(value).value for value in expected])
        self.assertEqual(model.embed([]), [])
        self.assertRaisesRegex(bitrun.ArgumentError, "embedding model", model.generate, "A")
        self.assertRaisesRegex(bitrun.ArgumentError, "embedding model", self.model.embed, ["A"])

    def test_streams_and_threads_leave_each_other_alone(self):
        alone = [self.text(seed) for seed in range(4)]
        first, second = (self.model.generate("ROMEO:", max_tokens=30, seed=seed) for seed in (0, 1))
        start = next(first)
        self.assertEqual("".join(second), alone[1])
        self.assertEqual(start + "".join(first), alone[0])
        with ThreadPoolExecutor(4) as pool:
            self.assertEqual(list(pool.map(self.text, range(4))), alone)

    def test_a_batch_gives_each_prompt_its_own_text_in_shared_passes(self):
        prompts = [f"ROMEO {i}: " + "1 2 " * (i * 7 % 50) for i in range(20)]
        options = {"max_tokens": 20, "seed": 1, "stop": ","}
        alone = [outcome(self.model.generate(prompt, **options)) for prompt in prompts]
        self.assertEqual({reason for *_, reason in alone}, {"stop", "length"})
        library = bitrun._native.library
        for parallel, widest in [(None, 8), (1, 1), (3, 3)]:
            with mock.patch.object(library, "bitrun_step", wraps=library.bitrun_step) as step:
                batch = self.model.generate_batch(prompts, parallel=parallel, **options)
                self.assertEqual(list(map(outcome, batch)), alone)
            self.assertEqual(max(call.args[1] for call in step.call_args_list), widest)
        self.assertEqual(list(self.model.generate_batch([])), [])

    def test_a_batch_of_chats_keeps_thinking_and_schemas_apart(self):
        model = bitrun.Model(THINKER, chat_format="qwen3.5", threads=1, streams=3)
        chats = [[{"role": "user", "content": "Who? " * i}] for i in range(1, 8)]
        options = {"reasoning": True, "reasoning_budget": 5, "schema": {"enum": [1, 2]}, "seed": 1}
        alone = [outcome(model.chat(chat, **options)) for chat in chats]
        self.assertEqual(list(map(outcome, model.chat_batch(chats, **options))), alone)

    def test_a_bad_prompt_spoils_only_its_own_result(self):
        def prompts():
            yield from ["1 2 3 " * 2000, "ROMEO:", None, "ROMEO:"]
            raise OSError("no more")

        batch = self.model.generate_batch(prompts(), max_tokens=30, seed=1)
        for error in (bitrun.TooLongError, TypeError):
            self.assertRaises(error, "".join, next(batch))
            self.assertEqual("".join(next(batch)), self.text(1))
        self.assertRaisesRegex(OSError, "no more", next, batch)
        batch = self.model.generate_batch(itertools.repeat("A"), max_tokens=1)
        next(batch)
        self.model.close()
        self.assertRaisesRegex(bitrun.ArgumentError, "closed", list, batch)

    def test_an_endless_batch_takes_bounded_memory(self):
        numbers = itertools.count()
        batch = self.model.generate_batch((f"{i}" for i in numbers), parallel=4, max_tokens=2)
        for _ in itertools.islice(batch, 200):
            self.assertLessEqual(len(self.model._handles.contexts), 4)
        self.assertLessEqual(next(numbers), 200 + 8 * 4)
        del batch
        self.text(1)  # this waits behind the job that frees its contexts
        self.assertEqual(len(self.model._handles.contexts), 1)

    def test_a_batch_stays_within_the_models_memory(self):
        def contexts_of_a_batch(**limits):
            with bitrun.Model("demo-bonsai", threads=1, **limits) as model:
                batch = model.generate_batch(["ROMEO:"] * 8, max_tokens=2)
                next(batch)
                return len(model._handles.contexts)

        # The demo's KV cache takes 17 MB for 4,096 tokens.
        self.assertEqual(contexts_of_a_batch(context=4096), 8)
        self.assertEqual(contexts_of_a_batch(context=4096, memory=1000), 8)
        self.assertEqual(contexts_of_a_batch(context=4096, memory=80), 3)
        self.assertEqual(contexts_of_a_batch(context=4096, memory=40), 1)

    def test_both_programs_are_commands(self):
        folder = Path(sys.executable).parent
        version = subprocess.check_output([folder / "bitrun", "--version"], text=True)
        self.assertEqual(version, f"bitrun {bitrun.__version__}\n")
        command = [folder / "bitrun-server", "demo-bitnet", "--port", "0", "-t", "1"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                line = next(line for line in server.stderr if line.startswith("listening on"))
                url = re.search(r"http://127.0.0.1:\d+", line)[0]
                opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                with opener.open(f"{url}/v1/models", timeout=60) as reply:
                    self.assertIn(b"demo-bitnet", reply.read())
            finally:
                server.terminate()
            self.assertEqual(server.wait(), 0)

    def test_streams_and_models_that_are_dropped_are_freed(self):
        for _ in range(20):
            next(self.model.generate("ROMEO:"))
        self.assertLessEqual(len(self.model._handles.contexts), 2)
        model = bitrun.Model("demo-bonsai")
        handles, stream = model._handles, model.generate("A", max_tokens=5, ignore_eos=True)
        del model
        self.assertTrue("".join(stream))
        del stream
        for _ in range(100):  # the worker may still hold its last job
            gc.collect()
            threading.Event().wait(0.05 if handles.model else 0)
        self.assertFalse(handles.model)

    def test_streams_that_were_alive_at_once_give_their_memory_back(self):
        prompt = "1 2 " * 60
        self.text(1)
        before = resident_pages()
        for _ in range(3):  # malloc changes its ways once it has freed large blocks
            streams = [self.model.generate(prompt, ignore_eos=True) for _ in range(72)]
            self.assertEqual(len([next(stream) for stream in streams]), 72)
            taken = resident_pages() - before
            del streams
            self.text(1)  # this waits behind the jobs that free them
            self.assertLess(resident_pages() - before, taken / 5)

    def test_the_default_context_is_the_models_as_far_as_the_memory_allows(self):
        with tempfile.TemporaryDirectory() as folder:
            path = with_long_context(folder)
            document = "1 2 " * 5000
            bitrun.Model(path).generate(document)
            for limits in ({"memory": 30}, {"memory": 100, "streams": 8}):
                with self.assertWarnsRegex(UserWarning, "context"):
                    small = bitrun.Model(path, threads=1, **limits)
                self.assertRaises(bitrun.TooLongError, small.generate, document)
            self.assertRaises(MemoryError, bitrun.Model, path, memory=1)

    def test_the_cache_types_mean_what_their_flags_do(self):
        vectors = []
        for keys, values in [("f16", "int16"), ("q8_0", "f16"), ("int16", "int8")]:
            model = bitrun.Model(EMBEDDER, cache_type_k=keys, cache_type_v=values)
            expected = command_line(EMBEDDER, "--embed", "-p", "one", "-ctk", keys, "-ctv", values)
            vectors += model.embed(["one"])
            self.assertEqual(vectors[-1], [ctypes.c_float(value).value for value in expected])
        self.assertEqual(len(set(map(tuple, vectors))), 3)

    def test_int8_is_advised_only_if_the_prompt_would_fit(self):
        advice = r'int8 KV cache.* \(cache_type_k="q8_0", cache_type_v="q8_0"\)'
        with tempfile.TemporaryDirectory() as folder:
            path = with_long_context(folder)
            with self.assertWarnsRegex(UserWarning, advice) as caught:
                model = bitrun.Model(path, threads=1, memory=30)
            size, int8_size = map(int, re.findall(r"(?:for|;) (\d+)", str(caught.warning)))
            self.assertRaisesRegex(bitrun.TooLongError, advice, model.generate, "!" * size)
            self.assertRaisesRegex(bitrun.TooLongError, "sets it$", model.generate, "!" * int8_size)
            stream = model.generate("!" * (size - 5), schema={"type": "string", "minLength": 99})
            self.assertRaisesRegex(bitrun.IncompleteError, advice, "".join, stream)
            with self.assertWarnsRegex(UserWarning, "tokens of context$"):
                model = bitrun.Model(
                    path, threads=1, memory=30, cache_type_k="q8_0", cache_type_v="q8_0"
                )
            model.generate("!" * (int8_size - 1))
            with self.assertWarnsRegex(UserWarning, advice):
                bitrun.Model(path, threads=1, memory=30, context=size + 100)

    def test_a_model_outlasts_a_lack_of_memory(self):
        """The demo's cache grows by 4,096 tokens, in 17 MB."""
        gc.collect()  # no other model may give memory back later
        model = bitrun.Model("demo-bonsai", context=20000, threads=1)
        expected = "".join(model.generate("ROMEO:", max_tokens=30, seed=1))
        limits = resource.getrlimit(resource.RLIMIT_AS)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_AS, limits)
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 8000000, limits[1]))
        self.assertRaisesRegex(MemoryError, "KV cache.*cache_type_k", model.generate, "0" * 5000)
        stream = model.generate("0" * 4080, schema={"const": "a" * 99})
        self.assertEqual(next(stream), '"')
        self.assertRaisesRegex(MemoryError, "4097 tokens", "".join, stream)
        self.assertEqual("".join(model.generate("ROMEO:", max_tokens=30, seed=1)), expected)

    def test_errors_name_their_cause(self):
        generate, chat = self.model.generate, self.model.chat
        long_reply = {"role": "assistant", "content": "a" * 8000000}
        cases = [
            (bitrun.ModelError, "no such file or model", lambda: bitrun.Model("nothing")),
            (bitrun.ModelError, "pull bonsai2-27b", lambda: bitrun.Model("bonsai2-27b")),
            (bitrun.ModelError, "GGUF", lambda: bitrun.Model(__file__)),
            (bitrun.TooLongError, "context holds", lambda: generate("1 2 3 " * 2000)),
            (bitrun.TooLongError, "at least", lambda: generate("a" * 8000000)),
            (bitrun.TooLongError, "at least", lambda: chat([*HELLO, long_reply, *HELLO])),
            (bitrun.ArgumentError, "surrogate", lambda: generate("\udcff")),
            (bitrun.ArgumentError, "assistant's", lambda: chat(HELLO, continue_reply=True)),
            (bitrun.ArgumentError, "pooling", lambda: bitrun.Model(EMBEDDER, pooling="cls")),
            (
                bitrun.ArgumentError,
                "int16 or q8_0",
                lambda: bitrun.Model(DEMO, cache_type_v="q4_0"),
            ),
            (bitrun.ArgumentError, "NUL", lambda: self.model.embed(["a\0b"])),
            (bitrun.ArgumentError, "contains", lambda: chat(HELLO, schema={"contains": {}})),
            (bitrun.ArgumentError, "top.p", lambda: generate("A", top_p=2)),
            (bitrun.ArgumentError, "max_tokens", lambda: generate("A", max_tokens=2**32)),
            (bitrun.ArgumentError, "temperature", lambda: generate("A", temperature=-1)),
            (bitrun.ArgumentError, "NUL", lambda: chat([{"role": "user", "content": "a\0b"}])),
            (bitrun.ArgumentError, "'robot'", lambda: chat([{"role": "robot", "content": "a"}])),
            (bitrun.ModelError, "pull a/b/c.gguf", lambda: bitrun.Model("a/b/c")),
            (bitrun.ArgumentError, "top.p", lambda: self.model.generate_batch([], top_p=2)),
            (bitrun.ArgumentError, "parallel", lambda: self.model.chat_batch([], parallel=0)),
            (TypeError, "list of texts", lambda: self.model.generate_batch("Hi")),
            (TypeError, "no option temp;", lambda: generate("A", temp=1)),
            (TypeError, "seed", lambda: generate("A", seed="1")),
            (TypeError, "must be a list", lambda: chat("Hi")),
            (TypeError, "list of texts", lambda: self.model.embed("Hi")),
        ]
        for kind, cause, call in cases:
            self.assertRaisesRegex(kind, cause, call)
        stream = generate("ROMEO:")
        self.model.close()
        self.assertRaisesRegex(bitrun.ArgumentError, "closed", next, stream)

    def test_a_name_is_found_where_pull_puts_it(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "owner/repo").mkdir(parents=True)
            for name in ("mine", "owner/repo/mine"):
                os.symlink(EMBEDDER.resolve(), Path(folder, f"{name}.gguf"))
                script = f"import bitrun; bitrun.Model('{name}').embed(['A'])"
                subprocess.check_call([sys.executable, "-c", script], env={"BITRUN_MODELS": folder})

    def test_a_name_in_the_users_list_says_how_to_get_it(self):
        with tempfile.NamedTemporaryFile("w") as listing:
            print(f"mine\tfile:///none 1 {0:064} MIT", file=listing, flush=True)
            with mock.patch.dict(os.environ, BITRUN_MODEL_LIST=listing.name):
                self.assertRaisesRegex(bitrun.ModelError, "pull mine", bitrun.Model, "mine")

    def test_the_package_has_the_librarys_version(self):
        self.assertEqual(importlib.metadata.version("bitrun"), bitrun.__version__)

    def test_ctrl_c_interrupts_and_leaves_the_model_usable(self):
        expected, embedder = self.text(1), bitrun.Model(EMBEDDER, threads=1)
        self.addCleanup(embedder.close)  # this would wait behind a job that went on
        endless = bitrun.Model("demo-bitnet", context=200000, threads=1)
        for job in (
            lambda: "".join(endless.generate("A", ignore_eos=True)),
            lambda: "".join(endless.generate("1 2 " * 40000)),
            lambda: list(endless.generate_batch(itertools.repeat("A"), ignore_eos=True)),
            lambda: embedder.embed(["1 2 3 " * 15] * 300000),
        ):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            self.assertRaises(KeyboardInterrupt, job)
        self.assertEqual("".join(endless.generate("ROMEO:", max_tokens=30, seed=1)), expected)
        self.assertEqual(len(endless._handles.contexts), 1)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    unittest.main()
