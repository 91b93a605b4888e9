"""bitrun.js in node and in headless Chromium. tests/ci/clients.sh runs this, with the folder of
`make web` in $WEB. The expected values come from the native program and its stored hashes."""

import base64
import gzip
import hashlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from serve_web import serving

WEB = Path(os.environ["WEB"]).resolve()
RUN = os.environ["RUN"]
BITNET, BONSAI, BONSAI2 = (f"models/demo-{name}.gguf" for name in ["bitnet", "bonsai", "bonsai2"])
PROMPT_LINES = Path("tests/fixtures/prompt.txt").read_text().splitlines(keepends=True)
# Each script is the body of an async function, which sees these and its `args`.
PRELUDE = """
const {open, BitrunError} = await import(args.module);
const at = path => `${args.origin}/${path}`;
const all = async stream => {
    let text = "";
    for await (const piece of stream) text += piece;
    return text;
};
const fault = promise => promise.then(() => "none", e => `${e.kind ?? e.name}: ${e.message}`);
"""
V8_FLAGS = subprocess.check_output(["node", "--v8-options"], text=True)
RELAXED = [flag for flag in ["--experimental-wasm-relaxed-simd"] if flag in V8_FLAGS]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for path in [*WEB.iterdir(), Path("tests").resolve()]:
        (folder / path.name).symlink_to(path)
    return folder


def in_node(folder, script, **args):
    """node also has to end by itself, though a script leaves its models open."""
    with serving(folder, True) as origin:
        args = json.dumps(args | {"origin": origin, "module": (WEB / "bitrun.js").as_uri()})
        call = f"(async args => {{{PRELUDE}{script}}})({args})"
        source = f"console.log(JSON.stringify(await {call}))".encode()
        command = ["node", *RELAXED, "--expose-gc", "--input-type=module"]
        return json.loads(subprocess.check_output(command, input=source, timeout=60))


def in_chromium(browser, folder, script, isolated=True, **args):
    with serving(folder, isolated) as origin, browser.new_page() as page:
        page.goto(f"{origin}/package.json")
        args |= {"origin": origin, "module": "./bitrun.js"}
        limit = "new Promise((_, fail) => setTimeout(fail, 60_000, new Error('it hangs')))"
        call = f"(async () => {{{PRELUDE}{script}}})()"
        return page.evaluate(f"args => Promise.race([{call}, {limit}])", args)


@pytest.fixture(params=["node", "chromium"])
def run(request, folder):
    if request.param == "node":
        return lambda script, **args: in_node(folder, script, **args)
    browser = request.getfixturevalue("browser")
    return lambda script, **args: in_chromium(browser, folder, script, **args)


def native(*flags):
    output = subprocess.check_output([RUN, *map(str, flags)], stderr=subprocess.DEVNULL, text=True)
    return output.removesuffix("\n")


def continued(model, prompt, *flags):
    return native(model, "-p", prompt, *flags).removeprefix(prompt)


def cksum(data):
    return subprocess.check_output(["cksum"], input=data).decode().strip()


HASHES = """
const results = [];
for (const path of args.paths) {
    const model = await open(at(path), args.options);
    const bytes = new Uint8Array((await model.logits(args.prompt)).buffer);
    const logits = btoa(Array.from(bytes, byte => String.fromCharCode(byte)).join(""));
    results.push({...model.info, logits, text: await all(model.generate("ROMEO:", args.sampling))});
    await model.close();
}
return results;
"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("kernels", ["wasm", "wasm-relaxed"])
@pytest.mark.parametrize("stored", ["hashes.txt", "qwen35/hashes.txt"])
def test_the_hashes_are_the_native_ones(run, stored, kernels, threads):
    """The prompts and options are those of hashes.sh and hashes_qwen35.sh in tests/helpers."""
    prompt = "".join(PROMPT_LINES[:5]).removesuffix("\n")
    sampling = {"maxTokens": 40, "seed": 1, "repeatPenalty": 1.1}
    if stored.startswith("qwen35"):
        prompt = "".join(PROMPT_LINES[:2]) + "0" * 40
        sampling = {"maxTokens": 12, "seed": 1, "ignoreEos": True}
    lines = Path("tests/fixtures", stored).read_text().splitlines()
    paths = [line.split()[0] for line in lines]
    options = {"kernels": kernels, "threads": threads}
    results = run(HASHES, paths=paths, prompt=prompt, sampling=sampling, options=options)
    for line, path, result in zip(lines, paths, results, strict=True):
        assert (result["kernels"], result["threads"]) == (kernels, threads)
        logits, text = base64.b64decode(result["logits"]), f"ROMEO:{result['text']}\n".encode()
        assert f"{path} logits {cksum(logits)} text {cksum(text)}" == line


def test_the_fastest_module_that_a_page_allows_is_chosen(browser, folder):
    script = "return (await open(at(args.path), {threads: 2})).info"
    for isolated in [True, False]:
        info = in_chromium(browser, folder, script, isolated, path=BONSAI)
        assert (info["kernels"], info["threads"]) == ("wasm-relaxed", 2 if isolated else 1)


def test_a_dropped_stream_gives_its_context_back(folder):
    script = """
    const model = await open(args.path), sizes = [];
    for (let i = 0; i < 30; i++) {
        await model.generate("ROMEO:").next();
        gc();
        await new Promise(later => setTimeout(later, 5));
        sizes.push(await model.memoryBytes());
    }
    return sizes.at(-1) - sizes[0];
    """
    assert in_node(folder, script, path=BONSAI2) < 15e6


def test_each_module_is_small():
    sizes = [len(gzip.compress(path.read_bytes())) for path in WEB.glob("*.wasm")]
    assert len(sizes) == 4 and max(sizes) < 250_000


def test_any_source_gives_the_same_text(run):
    script = """
    const bytes = new Uint8Array(await (await fetch(at(args.path))).arrayBuffer());
    const inside = new Uint8Array(bytes.length + 9).subarray(5, -4);
    inside.set(bytes);
    const sources = [new URL(at(args.path)), args.path, bytes.buffer, inside, new Blob([bytes])];
    const texts = [], stages = [];
    for (const source of sources) {
        const onProgress = ({stage, done}) => done === 1 && stages.push(stage);
        const model = await open(source, {onProgress, sha256: args.sha256});
        texts.push(await all(model.generate("Привет, 歪", {maxTokens: 20, seed: 2 ** 40})));
    }
    return [texts, stages.slice(0, 3)];
    """
    sha256 = hashlib.sha256(Path(BONSAI).read_bytes()).hexdigest()
    texts, stages = run(script, path=BONSAI, sha256=sha256)
    assert texts == [continued(BONSAI, "Привет, 歪", "-n", 20, "--seed", 2**40)] * 5
    assert stages == ["download", "check", "load"]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"temperature": 1.5, "topK": 5}, "--temp 1.5 --top-k 5"),
        ({"topP": 0.5}, "--top-p 0.5"),
        ({"minP": 0.3}, "--min-p 0.3"),
        ({"repeatPenalty": 1.5, "repeatLastN": 4}, "--repeat-penalty 1.5 --repeat-last-n 4"),
        ({"presencePenalty": 2}, "--presence-penalty 2"),
        ({"frequencyPenalty": -1}, "--frequency-penalty -1"),
        ({"stop": ["zzz", ";"]}, "--stop zzz --stop ;"),
    ],
)
def test_an_option_means_what_its_flag_does(folder, options, flags):
    script = "return all((await open(at(args.path))).generate('ROMEO:', args.options))"
    text = in_node(folder, script, path=BITNET, options=options | {"maxTokens": 50, "seed": 1})
    usual = [BITNET, "ROMEO:", "-n", 50, "--seed", 1]
    assert text == continued(*usual, *flags.split()) != continued(*usual)


def test_every_context_gets_the_int8_cache(folder):
    script = """
    const model = await open(args.path, {cacheTypeK: "q8_0", cacheTypeV: "q8_0"});
    const holder = model.generate("A"); // of the first context
    await holder.next();
    const logits = Buffer.from((await model.logits("ROMEO: hello")).buffer).toString("base64");
    await holder.return();
    return logits;
    """
    flags = ["-p", "ROMEO: hello", "-ctk", "q8_0", "-ctv", "q8_0", "--logits", "/dev/stdout"]
    logits = subprocess.check_output([RUN, BONSAI, *flags], stderr=subprocess.DEVNULL)
    assert base64.b64decode(in_node(folder, script, path=BONSAI)) == logits


def test_a_chat_thinks_and_fits_a_schema(run):
    script = """
    const model = await open(at(args.path));
    const messages = [{role: "user", content: "Friend or foe?"}];
    const options = {schema: args.schema, seed: 1, reasoning: true, reasoningBudget: 8};
    let thought = "";
    const stream = model.chat(messages, {...options, onReasoning: text => thought += text});
    messages.pop();
    const answer = await all(stream);
    const cut = model.generate("A", {schema: {const: "a b c d e f"}, maxTokens: 2});
    return [answer, thought, stream.finishReason, await fault(all(cut))];
    """
    schema = {"enum": ["friend", "foe"]}
    answer, thought, reason, cut = run(script, path=BONSAI2, schema=schema)
    flags = ["-j", json.dumps(schema), "--seed", 1, "--reasoning", "on", "--reasoning-budget", 8]
    assert answer == native(BONSAI2, "--ask", "Friend or foe?", *flags)
    assert json.loads(answer) in schema["enum"] and thought and reason == "stop"
    assert cut.startswith("incomplete: the JSON was cut off")


def test_streams_take_turns_and_can_be_ended(run):
    script = """
    const model = await open(at(args.path), {threads: 2});
    const options = {maxTokens: 30, seed: 1};
    const streams = ["ROMEO:", "JULIET:"].map(prompt => model.generate(prompt, options));
    const texts = await Promise.all(streams.map(all));
    const before = await model.memoryBytes(), faults = new Set();
    for (let i = 0; i < 30; i++) {
        for await (const text of model.generate(`${i}`)) break;
        const control = new AbortController();
        const stream = model.generate(`${i}`, {signal: control.signal, ignoreEos: true});
        await stream.next();
        control.abort();
        if (i % 2) faults.add((await fault(all(stream))).split(":")[0]);
    }
    texts.push(await all(model.generate("ROMEO:", options)));
    const growth = await model.memoryBytes() - before;
    const unfinished = fault(all(model.generate("A", {ignoreEos: true})));
    await model.close();
    return [texts, streams[0].tokens, streams[0].finishReason, growth, ...faults, await unfinished];
    """
    texts, tokens, reason, growth, *faults = run(script, path=BONSAI2)
    romeo, juliet = (continued(BONSAI2, p, "-n", 30, "--seed", 1) for p in ["ROMEO:", "JULIET:"])
    assert (texts, tokens, reason) == ([romeo, juliet, romeo], 30, "length")
    assert growth < 5e6
    assert faults == ["AbortError", "argument: the model is closed"]


FAULTS = {
    "open(at('none.gguf?token=secret'))": "download: ORIGIN/none.gguf: the server answered with st",
    "open(at('index.html'))": "model: ORIGIN/index.html: not a GGUF file: it is a web page",
    "open(new Uint8Array())": "model: the model: the file is empty",
    "open(bytes.slice(0, 99999))": "model: the model: the file is cut short",
    "open(bytes, {sha256: '0'.repeat(64)})": "model: the model: its SHA-256 is ",
    "open(bytes, {sha256: ''})": "argument: sha256 must be 64",
    "open(bytes, {onprogress() {}})": "argument: there is no option onprogress",
    "open(bytes, {onProgress() { throw new RangeError('mine') }})": "RangeError: mine",
    "open(at('tests/fixtures/embedding/model.gguf'))": "model: ORIGIN/tests/fixtures/embedding/",
    "all(model.generate('A', {topP: NaN}))": "argument: topP must be a number",
    "all(model.chat(new Proxy([{role: 'user', content: 'A', at}], {}), {maxTokens: 1}))": "none",
    "open(bytes, {memory: 8})": "memory: ",
    "open(bytes, {contxt: 1})": "argument: there is no option contxt",
    "open(bytes, {threads: 0})": "argument: threads must be a whole number from 1",
    "open(bytes, {kernels: 'avx2'})": 'argument: there is no kernel set "avx2"',
    "open(bytes, {signal: AbortSignal.abort()})": "AbortError",
    "open(7)": "argument: a model must be a URL",
    "all(model.generate('0 '.repeat(600)))": "too_long: the prompt has ",
    "all(model.generate(7))": "argument: the prompt must be a string",
    "all(model.generate('A', {maxTokens: -2}))": "argument: maxTokens must be a whole number",
    "all(model.generate('A', {temperature: '1'}))": "argument: temperature must be a number",
    "all(model.generate('A', {schema: {type: 'nothing'}}))": "argument: ",
    "all(model.chat([{role: 'robot', content: ''}]))": "argument: a message's role is robot",
    "all(model.chat([{role: 'user', content: 'a\\0b'}]))": "argument: a message's content must",
    "all(model.chat('Hi'))": "argument: messages must be a list",
    "all(model.generate('A', {maxTokens: 2}))": "none",
}


def test_errors_name_their_cause(run):
    script = """
    const bytes = await (await fetch(at(args.path))).arrayBuffer();
    const model = await open(bytes), faults = [];
    for (const call of args.calls)
        faults.push((await fault(eval(call))).replace(args.origin, "ORIGIN"));
    return faults;
    """
    faults = run(script, path=BITNET, calls=list(FAULTS))
    assert [f[: len(start)] for f, start in zip(faults, FAULTS.values(), strict=True)] == list(
        FAULTS.values()
    )


def test_a_large_model_is_held_once_or_refused(folder, tmp_path):
    path = tmp_path / "bonsai.gguf"
    subprocess.check_call([os.environ["RANDOM_MODEL"], "bonsai-1.7b", path])
    script = """
    const model = await open(args.path);
    const text = await all(model.generate("12345", {maxTokens: 4, seed: 1}));
    return [text, await model.memoryBytes(), await fault(open(args.path, {memory: 200}))];
    """
    text, memory, fault = in_node(folder, script, path=str(path))
    assert text == continued(path, "12345", "-n", 4, "--seed", 1)
    assert memory < 1.5 * path.stat().st_size
    assert fault.startswith("memory: ") and "but there are only 199 MB" in fault
    path.unlink()
