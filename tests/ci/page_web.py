"""The chat page of `make web`, whose folder is $WEB, in headless Chromium. tests/ci/clients.sh runs
this. Downloads come from a mock hub on loopback."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from page_driver import LAN_HOST, MARKUP, NO_STORAGE, PHONE, Tab
from playwright.sync_api import expect

from serve_web import Isolating

WEB = Path(os.environ["WEB"])
# Under another name the page lets a demo chat. This one's format can think.
MODEL = (WEB / "models/demo-bonsai2.gguf").read_bytes()
SHA256 = hashlib.sha256(MODEL).hexdigest()
ENDLESS = {"ignoreEos": True, "maxTokens": 4000, "temperature": 2, "seed": 1}
# The real module, with the test's `fields` added to each call, and a record of the calls.
SPY = """
import {open as realOpen} from "./bitrun.js?real";
export async function open(source, options) {
    (window.opened ??= []).push({isBlob: source instanceof Blob, sha256: options.sha256 ?? null});
    (window.memories ??= []).push(options.memory);
    const model = await realOpen(source, options);
    const spy = method => (input, options) => {
        (window.sent ??= []).push({messages: input});
        return model[method](input, {...options, temperature: 0, ...window.fields});
    };
    const close = () => model.close();
    return {info: model.info, chat: spy("chat"), generate: spy("generate"), close};
}
"""
KEPT = "caches.open('bitrun-models').then(cache => cache.keys()).then(keys => keys.length)"


class Hub(BaseHTTPRequestHandler):
    """The last part of the path says how the download goes."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        name = self.path.rsplit("/", 1)[1]
        if name == "good" and self.path.startswith("/resolve/main/"):
            return self.reply(302, Location=f"http://127.0.0.1:{self.server.server_port}/cdn/good")
        if name == "missing" or not self.path.startswith(("/resolve/main/", "/cdn/")):
            return self.reply(404)
        half = MODEL[: len(MODEL) // 2]
        wrong = MODEL[:-1] + bytes([MODEL[-1] ^ 1])
        bodies = {"short": half, "stalled": half, "long": MODEL + b"x", "wrong": wrong}
        self.reply(200, bodies.get(name, MODEL))
        if name == "stalled":
            self.connection.settimeout(30)
            with suppress(OSError):
                self.rfile.read(1)  # until the browser hangs up

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Access-Control-Allow-Origin": "*", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site(Isolating):
    """$WEB, cross-origin isolated, with the spy and the server's `files` laid over it. A path
    that ends in one of the server's `unavailable` gets a 503."""

    def __init__(self, *arguments):
        super().__init__(*arguments, directory=WEB)

    def do_GET(self):
        if self.path.endswith(self.server.unavailable):
            return self.send_error(503)
        if self.path not in self.server.files:
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", self.guess_type(self.path))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(self.server.files[self.path].encode())


@contextmanager
def listen(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Chat(Tab):
    @property
    def sent(self):
        return self.page.evaluate("sent")

    def set_fields(self, fields):
        self.page.evaluate("fields => window.fields = fields", fields)

    def offer(self, name):
        return self.page.get_by_role("group", name=name, exact=True)

    def show_offers(self):
        self.press("Model:")
        expect(self.page.get_by_role("dialog")).to_be_visible()

    def pick(self, name, action):
        self.offer(name).get_by_role("button", name=action).click()

    def pick_file(self, files):
        with self.page.expect_file_chooser() as chooser:
            self.press("Choose a file")
        chooser.value.set_files(files)

    def wait_for_model(self, name):
        expect(self.page.locator("#model")).to_have_text(name)
        expect(self.button("Cancel")).to_be_hidden()


@pytest.fixture
def hub():
    with listen(Hub) as hub:
        hub.requests = []
        yield hub


@pytest.fixture
def site(hub):
    def line(name, revision="main", memory=100):
        return f"{name}.gguf {hub.url}/resolve/{revision}/{name} {len(MODEL)} {SHA256} MIT {memory}"

    names = ["good", "short", "long", "wrong", "stalled", "missing", "an-embedding-model"]
    lines = ["# name URL bytes sha256 licence memory", *map(line, names), line("moved", "a" * 40)]
    lines += [line("large", memory=2000), line("huge", memory=3600)]
    with listen(Site) as site:
        site.files = {"/bitrun.js": SPY, "/models.txt": "\n".join(lines)}
        site.unavailable = ()
        yield site


@pytest.fixture
def open_chat(site, hub, new_profile):
    def open_chat(init_script="", host="127.0.0.1", **device):
        url = f"http://{host}:{site.server_port}"
        chat = Chat(new_profile([url, hub.url], init_script, **device).new_page())
        chat.page.goto(url)
        expect(chat.page.get_by_role("dialog")).to_be_visible()
        return chat

    return open_chat


def open_good(open_chat, *arguments, **device):
    chat = open_chat(*arguments, **device)
    chat.pick("good", "Download 1.2 MB")
    chat.wait_for_model("good")
    return chat


def test_web_page_continues_shakespeare_with_each_demo(open_chat, hub):
    chat = open_chat()
    for file in sorted(WEB.glob("models/demo-*.gguf")):
        chat.pick(file.stem, f"Open {file.stat().st_size / 1e6:.1f} MB")
        chat.ask("ROMEO:", maxTokens=12)  # this waits for the model
        assert chat.sent[-1]["messages"] == "ROMEO:"
        assert re.search(r"[a-z]+ [a-z]+", chat.answer.text_content())
        assert "12 tokens" in chat.note.text_content()
        expect(chat.page.get_by_text("This model cannot chat")).to_be_visible()
        assert chat.think.is_hidden()
        chat.show_offers()
    chat.page.reload()
    chat.wait_for_model("demo-bonsai2")
    assert chat.questions() == ["ROMEO:"] * 3 and hub.requests == []
    chat.show_offers()
    chat.pick("good", "Download")
    chat.ask("Hi", maxTokens=1)
    assert chat.last_sent() == [("user", "Hi")]


def test_web_page_chats_stops_and_outlives_a_reload(open_chat):
    chat, question = open_chat(), "What is the capital of France?"
    chat.pick_file(os.environ["SMOLLM2"])
    chat.wait_for_model("SmolLM2-135M-Instruct.Q4_1")
    requests = []
    chat.page.context.on("request", lambda request: requests.append(request.url))
    chat.ask(question)
    assert chat.answer.text_content() == "The capital of France is Paris."
    assert re.fullmatch(r"[78] tokens · \d+\.\d tokens/s", chat.note.text_content())
    chat.begin("Tell a story.", **ENDLESS)
    chat.wait_for_more_text()
    chat.press("Stop")
    expect(chat.note).to_have_text("Stopped")
    assert chat.error.is_hidden() and chat.think.is_hidden() and requests == []
    partial = chat.copied_by("Copy reply")
    chat.page.reload()
    chat.pick("good", "Download")
    chat.ask("Go on.", maxTokens=1)
    assert [text for _, text in chat.last_sent()] == [
        *(question, "The capital of France is Paris."),
        *("Tell a story.", partial, "Go on."),
    ]
    chat.open_settings()
    chat.press("Erase")
    assert "France" not in chat.stored() and chat.questions() == []


def test_web_page_keeps_markup_as_text(open_chat, hub):
    chat = open_good(open_chat)
    text = f"{MARKUP} <script>alert(1)</script> **a** ![b]({hub.url}/image)"
    chat.ask(MARKUP, schema={"const": text})
    assert json.loads(chat.copied_by("Copy reply")) == text
    assert MARKUP in chat.answer.text_content()
    assert chat.page.locator("main :is(b, img, script)").count() == 0
    assert chat.answer.locator("strong, a").all_text_contents() == ["a", f"{hub.url}/image"]
    # Even an element that got into the page could ask for nothing.
    script = """url => new Promise(resolve => {
        onsecuritypolicyviolation = event => resolve(event.effectiveDirective);
        Object.assign(new Image(), {src: url}).onerror = () => setTimeout(resolve, 1000);
    })"""
    assert chat.page.evaluate(script, f"{hub.url}/image") == "img-src"
    assert "/image" not in [path for path, _ in hub.requests]


def test_web_page_switches_thinking_and_outgrows_the_context(open_chat):
    chat, too_long = open_good(open_chat), "1 " * 600
    expect(chat.think).not_to_be_checked()
    chat.ask("Hi", maxTokens=4, ignoreEos=True)
    assert chat.answer.text_content() and chat.page.get_by_text("Thinking").is_hidden()
    chat.think.check()
    chat.regenerate(maxTokens=4, ignoreEos=True)
    assert chat.page.locator(".reasoning").text_content()
    assert "Ended before its answer" in chat.note.text_content()
    chat.ask(too_long)
    assert "no longer fits" in chat.error.text_content()
    assert (chat.questions(), chat.field.input_value()) == (["Hi"], too_long)


def test_web_page_keeps_a_download_and_checks_it_once(open_chat, site, hub):
    chat = open_chat()
    chat.page.context.add_cookies([{"name": "visitor", "value": "1", "url": hub.url}])
    assert hub.requests == [] and chat.page.evaluate("crossOriginIsolated")
    chat.pick("good", "Download")
    chat.wait_for_model("good")
    assert chat.page.evaluate("opened") == [{"isBlob": True, "sha256": SHA256}]
    assert not any(name in headers for name in ("Cookie", "Referer") for _, headers in hub.requests)
    site.files["/models.txt"] = ""  # what is kept can be used and deleted without the list
    chat.page.reload()
    chat.wait_for_model("good")
    assert chat.page.evaluate("opened") == [{"isBlob": True, "sha256": None}]
    chat.show_offers()
    chat.pick("good", "Delete")
    expect(chat.offer("good")).to_be_hidden()
    chat.page.reload()
    expect(chat.page.get_by_role("dialog")).to_be_visible()
    assert chat.page.evaluate(KEPT) == 0
    assert [path for path, _ in hub.requests] == ["/resolve/main/good", "/cdn/good"]


def test_web_page_keeps_no_bad_download(open_chat):
    chat = open_chat()
    faults = {"short": "ended after 0.6 MB", "long": "larger", "missing": "404", "wrong": "SHA-256"}
    for name, fault in faults.items():
        chat.pick(name, "Download")
        expect(chat.error).to_contain_text(re.compile(f"Cannot open {name}: .*{fault}"))
        assert chat.page.evaluate(KEPT) == 0
        chat.show_offers()
    chat.pick("stalled", "Download")
    expect(chat.page.locator("#loading")).to_contain_text("Downloading stalled (1.2 MB) 50%")
    chat.press("Cancel")
    chat.show_offers()
    assert chat.page.locator("#error").is_hidden() and chat.page.evaluate(KEPT) == 0
    chat.pick("moved", "Download")
    chat.wait_for_model("moved")


def test_web_page_keeps_a_download_through_an_outage_and_then_checks_it(open_chat, site, hub):
    chat, site.unavailable = open_chat(), (".wasm",)
    for count, name in enumerate(["good", "wrong"], 1):
        chat.pick(name, "Download")
        expect(chat.error).to_contain_text(re.compile(f"Cannot open {name}: .*503"))
        assert chat.page.evaluate(KEPT) == count
        chat.show_offers()
    site.unavailable = ()
    hub.requests.clear()
    chat.page.reload()
    chat.pick("wrong", "Open")
    expect(chat.error).to_contain_text(re.compile("Cannot open wrong: .*SHA-256"))
    assert chat.page.evaluate(KEPT) == 1
    chat.show_offers()
    chat.pick("good", "Open")
    chat.wait_for_model("good")
    assert chat.page.evaluate("opened") == [{"isBlob": True, "sha256": SHA256}] * 2
    assert hub.requests == []


def test_web_page_keeps_its_model_after_a_wrong_file_and_names_that_once(open_chat):
    chat = open_good(open_chat)
    chat.show_offers()
    chat.pick_file("README.md")
    expect(chat.error).to_contain_text("Cannot open")
    assert chat.page.locator("#model").text_content() == "good"
    assert chat.error.text_content() == "Cannot open README.md: it is not a GGUF file"
    chat.ask("Hi", maxTokens=2, ignoreEos=True)
    assert "2 tokens" in chat.note.text_content()
    chat.show_offers()
    chat.pick_file({"name": "cut.part", "mimeType": "text/plain", "buffer": MODEL[:1000]})
    expect(chat.error).to_contain_text("Cannot open cut.part: ")
    assert chat.error.text_content().count("cut.part") == 1


def test_web_page_gives_every_model_the_same_memory(open_chat):
    chat = open_good(open_chat, "Object.defineProperty(navigator, 'deviceMemory', {value: 2})")
    chat.show_offers()
    chat.pick("demo-bonsai", "Open")
    chat.wait_for_model("demo-bonsai")
    chat.show_offers()
    chat.pick_file(WEB / "models/demo-bitnet.gguf")
    chat.wait_for_model("demo-bitnet")
    assert chat.page.evaluate("memories") == [1000] * 3


@pytest.mark.parametrize("storage", ["full", "filling", "forbidden", "absent"])
def test_web_page_runs_a_model_that_it_cannot_keep(open_chat, storage):
    no_estimate = "delete window.StorageManager?.prototype.estimate"
    script = {"forbidden": NO_STORAGE, "filling": no_estimate}.get(storage, "")
    chat = open_chat(script, LAN_HOST if storage == "absent" else "127.0.0.1")
    if storage in ("full", "filling"):
        quota = {"origin": chat.page.url.rstrip("/"), "quotaSize": 100_000}
        devtools = chat.page.context.new_cdp_session(chat.page)
        devtools.send("Storage.overrideQuotaForOrigin", quota)
    chat.pick("good", "Download")
    chat.ask("Hi", maxTokens=2, ignoreEos=True)
    assert "2 tokens" in chat.note.text_content()
    assert chat.page.evaluate("opened") == [{"isBlob": True, "sha256": SHA256}]
    expect(chat.page.get_by_text("could not keep this model")).to_be_visible()


def test_web_page_keeps_the_message_until_a_model_can_answer(open_chat):
    chat = open_chat()
    chat.page.keyboard.press("Escape")
    chat.ask("Hi")
    assert "Choose a model" in chat.error.text_content()
    chat.show_offers()
    chat.pick_file({"name": "notes.gguf", "mimeType": "text/plain", "buffer": b"Hello" * 100})
    expect(chat.error).to_contain_text(re.compile("Cannot open notes: .*GGUF"))
    chat.show_offers()
    chat.pick_file("tests/fixtures/embedding/model.gguf")
    chat.press("Send")
    expect(chat.error).to_contain_text("embed")
    expect(chat.field).to_have_value("Hi")


@pytest.mark.parametrize(("gigabytes", "too_large"), [(16, ["huge"]), (2, ["huge", "large"])])
def test_web_page_fits_a_phone_and_offers_what_fits(open_chat, gigabytes, too_large):
    memory = f"Object.defineProperty(navigator, 'deviceMemory', {{value: {gigabytes}}})"
    chat = open_chat(memory, **PHONE)
    names = ["an-embedding-model", "good", "huge", "large"]
    assert [n for n in names if chat.offer(n).is_hidden()] == ["an-embedding-model", *too_large]
    expect(chat.page.get_by_text(re.compile(f"{len(too_large)} .* too large"))).to_be_attached()
    chat.check_fits_a_phone()
    chat.pick("good", "Download")
    chat.ask("w" * 100, maxTokens=40, ignoreEos=True)
    chat.check_fits_a_phone()
    for part in (chat.note, chat.field, *chat.page.get_by_role("button").all()):
        expect(part).to_be_in_viewport(ratio=0.99)
