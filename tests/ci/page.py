"""The server's chat page in headless Chromium. tests/ci/clients.sh runs this under pytest."""

import json
import os
import re

import pytest
from page_driver import LAN_HOST, MARKUP, NO_STORAGE, PHONE, Tab
from playwright.sync_api import expect

from bench_server import CHAT, serve

KEY = "open-sesame"
QUESTION = "What is the capital of France?"
ANSWER = "The capital of France is Paris."
CODE = "if a < b:\n\tprint('*" + "wide " * 40 + "*')"
MARKDOWN = f"Use **this**:\n\n```py\n{CODE}\n```\n\n1. `x`\n"
ENDLESS = {"ignore_eos": True, "temperature": 2, "seed": 1}
# Loopback hands over whole events, and a real network does not.
ONE_BYTE_AT_A_TIME = """{
    const realFetch = fetch;
    const transform = (bytes, out) => bytes.forEach(byte => out.enqueue(Uint8Array.of(byte)));
    window.fetch = async (...request) => {
        const response = await realFetch(...request);
        return new Response(response.body.pipeThrough(new TransformStream({transform})), response);
    };
}"""


class Chat(Tab):
    def __init__(self, page):
        super().__init__(page)
        self.sent = []
        page.route(f"**{CHAT}", self.forward)

    def visit(self, url):
        self.page.goto(url)
        expect(self.page.locator("#model:not(:empty), #error:not(:empty)")).to_have_count(1)
        return self

    def new_tab(self, path=""):
        return Chat(self.page.context.new_page()).visit(self.page.url + path)

    def forward(self, route):
        self.sent.append(route.request.post_data_json)
        route.continue_(post_data=json.dumps(self.sent[-1] | {"temperature": 0} | self.fields))

    def script(self, *events, end=""):
        """Answer the next request with these events, in place of the server."""
        body = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
        self.page.route(f"**{CHAT}", lambda route: route.fulfill(body=body + end), times=1)

    def script_reply(self, text):
        self.script(delta(content=text), end="data: [DONE]\n\n")

    def exchange(self, question, reply):
        self.script_reply(reply)
        self.ask(question)


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def saying(text):
    """The fields that make any model answer with this text, as a JSON string."""
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": text}}}}


@pytest.fixture(scope="module")
def smollm2():
    with serve(os.environ["SMOLLM2"], "-t", 1, "-np", 1) as server:
        yield server


@pytest.fixture(scope="module")
def thinker():
    model = "tests/fixtures/qwen35/tiniest-bonsai2.gguf"
    with serve(model, "-t", 1, "-c", 256, "--chat-template", "qwen3.5") as server:
        yield server


@pytest.fixture
def open_chat(new_profile):
    def open_chat(server, init_script="", host="127.0.0.1", **device):
        url = f"http://{host}:{server.port}"
        return Chat(new_profile([url], init_script, **device).new_page()).visit(url)

    return open_chat


def test_page_holds_a_conversation(open_chat, smollm2):
    chat = open_chat(smollm2)
    expect(chat.page.locator("#model")).to_contain_text("SmolLM2")
    chat.ask(QUESTION)
    assert chat.answer.text_content() == ANSWER
    assert re.fullmatch(r"[78] tokens · \d+\.\d tokens/s", chat.note.text_content())
    assert chat.page.get_by_text("Thinking").is_hidden()
    assert chat.think.is_hidden() and "enable_thinking" not in chat.sent[-1]
    chat.ask("And of Italy?", max_tokens=7)
    assert chat.last_sent() == [
        ("user", QUESTION),
        ("assistant", ANSWER),
        ("user", "And of Italy?"),
    ]
    assert "Rome" in chat.answer.text_content()
    assert "Cut off" in chat.note.text_content()


def test_page_sends_the_system_prompt(open_chat, smollm2):
    chat, system = open_chat(smollm2), "You are an assistant named Zelda."
    chat.open_settings()
    chat.page.get_by_label("System prompt").fill(system)
    chat.ask("What is your name?", max_tokens=12)
    assert chat.last_sent() == [("system", system), ("user", "What is your name?")]
    # llama.cpp gives this reply too, although the name is wrong.
    assert chat.answer.text_content().startswith("My name is Elara Kael.")


def test_page_streams_and_stops(open_chat, smollm2):
    chat = open_chat(smollm2)
    for stop in (lambda: chat.press("Stop"), lambda: chat.page.keyboard.press("Escape")):
        chat.begin("Tell a story.", **ENDLESS)
        chat.wait_for_more_text()
        stop()
        expect(chat.note).to_have_text("Stopped")
        assert chat.error.is_hidden()
    partial = chat.copied_by("Copy reply")
    chat.ask("Go on.", max_tokens=1)  # the server has one place, which must be free again
    assert chat.last_sent()[-2] == ("assistant", partial)


def test_page_begins_a_new_chat_during_a_reply(open_chat, smollm2):
    chat = open_chat(smollm2)
    chat.ask("Hello", max_tokens=1)
    chat.begin("Tell a story.", **ENDLESS)
    expect(chat.answer).not_to_be_empty()
    chat.press("New chat")
    chat.wait()
    assert (chat.page.get_by_role("log").text_content(), chat.field.input_value()) == ("", "")
    chat.ask(QUESTION, max_tokens=1)
    assert chat.last_sent() == [("user", QUESTION)]


def test_page_folds_thinking(open_chat, thinker):
    chat = open_chat(thinker)
    # The model says nothing but 1, which is token 16.
    chat.ask("Hi", logit_bias={"16": 100}, reasoning_budget=6, max_tokens=10)
    thought = chat.page.locator(".reasoning")
    assert (thought.text_content().strip(), chat.answer.text_content()) == ("11111", "111")
    assert thought.is_hidden()
    chat.page.get_by_text("Thinking").click()
    assert thought.is_visible()
    chat.ask("Why?", max_tokens=1)
    assert chat.sent[-1]["messages"][1]["reasoning_content"].strip() == "11111"


def test_page_keeps_markup_as_text(open_chat, smollm2):
    chat = open_chat(smollm2)
    chat.ask(MARKUP, **saying(MARKUP))
    assert json.loads(chat.answer.text_content()) == MARKUP
    chat.script(
        delta(reasoning_content=MARKUP), delta(content=MARKUP), {"error": {"message": MARKUP}}
    )
    chat.ask(MARKUP)
    for part in (".user", ".reasoning", ".answer", "#error"):
        assert chat.page.locator(part).last.text_content() == MARKUP
    assert chat.page.locator("b, img").count() == 0


def test_page_reads_a_stream_that_is_split_and_cut(open_chat, thinker):
    chat = open_chat(thinker, ONE_BYTE_AT_A_TIME)
    chat.script(delta(content="Grüße,\n"), delta(), delta(content="世界 🦙"))
    chat.ask("Hi")
    assert (chat.answer.text_content(), chat.note.text_content()) == (
        "Grüße,\n世界 🦙",
        "Interrupted",
    )
    assert "connection ended" in chat.error.text_content()


def test_page_keeps_the_message_after_an_error(open_chat, thinker):
    chat, too_long = open_chat(thinker), "1 " * 300
    chat.ask(too_long)
    assert "maximum context length is 256" in chat.error.text_content()
    assert "begin a new chat" in chat.error.text_content()
    assert chat.field.input_value() == too_long
    chat.ask("Hi", max_tokens=1)
    assert chat.last_sent() == [("user", "Hi")]
    assert chat.page.locator(".user").all_text_contents() == ["Hi"]
    assert chat.error.is_hidden()


def test_page_outlives_a_reload(open_chat, thinker):
    chat = open_chat(thinker)
    chat.script(delta(reasoning_content="Hm"), delta(content="Hello"))
    chat.ask("Hi")
    chat.field.fill("And")
    chat.page.reload()
    assert chat.field.input_value() == "And"
    chat.ask("Well?", max_tokens=1)
    assert chat.last_sent() == [("user", "Hi"), ("assistant", "Hello"), ("user", "Well?")]
    assert chat.sent[-1]["messages"][1]["reasoning_content"] == "Hm"
    assert "Ended before its answer" in chat.note.text_content()


def test_page_asks_for_the_key_and_outlives_the_server(open_chat):
    with serve("models/demo-bonsai.gguf", "-t", 1, "--api-key", KEY) as server:
        chat = open_chat(server)
        key = chat.page.get_by_label("API key")
        expect(chat.error).to_contain_text("needs an API key")
        key.fill("wrong")
        chat.press("Use")
        expect(chat.error).to_contain_text("refused")
        key.fill(KEY)
        key.press("Enter")
        expect(chat.field).to_be_focused()
        assert key.is_hidden() and chat.error.is_hidden()
        chat.ask("Hi", max_tokens=4, ignore_eos=True)
        assert "4 tokens" in chat.note.text_content()
        assert "Hi" in chat.stored() and KEY not in chat.stored()
    chat.ask("Still there?")
    assert "cannot be reached" in chat.error.text_content()
    assert chat.field.input_value() == "Still there?"


def test_page_sends_on_enter_but_not_while_composing(open_chat, thinker):
    chat = open_chat(thinker)
    chat.fields = {"max_tokens": 1}
    keyboard, devtools = chat.page.keyboard, chat.page.context.new_cdp_session(chat.page)
    keyboard.press("Enter")  # the field has the focus, and is empty
    keyboard.type("one")
    keyboard.press("Shift+Enter")
    devtools.send("Input.imeSetComposition", {"text": "に", "selectionStart": 1, "selectionEnd": 1})
    devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    keyboard.insert_text("二")
    keyboard.press("Enter")
    expect(chat.note).to_contain_text("1 token")
    assert chat.last_sent() == [("user", "one\n二")]


def test_page_fits_a_phone_and_follows_the_reply(open_chat, thinker):
    chat = open_chat(thinker, **PHONE)
    chat.field.press("Enter")
    assert chat.field.input_value() == "\n"
    chat.script(*[delta(content="m" * 100)] * 20)
    chat.ask("w" * 100)
    for part in ("html", "main"):
        assert chat.page.locator(part).evaluate("part => part.scrollWidth") == 320
    for part in (chat.note, chat.field, *chat.page.get_by_role("button").all()):
        expect(part).to_be_in_viewport(ratio=0.99)


def test_page_follows_the_colour_scheme(open_chat, thinker):
    page = open_chat(thinker).page

    def brightness(name):
        colour = page.evaluate(f"getComputedStyle(document.body).{name}")
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    assert brightness("color") < 64 and brightness("backgroundColor") > 192
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > 192 and brightness("backgroundColor") < 64


def test_page_fits_code_and_tables_on_a_phone(open_chat, thinker):
    chat = open_chat(thinker, **PHONE)
    chat.exchange("Hi", MARKDOWN + "\n" + "|heading" * 9 + "\n" + "|-" * 9)
    chat.regenerate(max_tokens=1)
    chat.press("Previous reply")
    chat.open_settings()
    chat.check_fits_a_phone()
    for part in ("pre", "table"):
        assert chat.page.locator(part).evaluate("part => (part.scrollLeft = 50, part.scrollLeft)")


@pytest.mark.parametrize("host", ["127.0.0.1", LAN_HOST])
def test_page_shows_markdown_but_copies_and_sends_its_text(open_chat, thinker, host):
    chat = open_chat(thinker, host=host)
    assert chat.page.evaluate("'clipboard' in navigator") == (host != LAN_HOST)
    chat.exchange("Hi", MARKDOWN)
    assert chat.answer.locator("strong, pre, li").all_text_contents() == ["this", CODE, "x"]
    assert chat.copied_by("Copy code") == CODE
    assert chat.copied_by("Copy reply") == MARKDOWN
    chat.ask("And?", max_tokens=1)
    assert chat.last_sent()[1] == ("assistant", MARKDOWN)


def test_page_regenerates_and_loses_no_reply(open_chat, thinker):
    chat = open_chat(thinker)
    version = chat.page.locator(".version").last
    chat.exchange("First", "Zero")
    chat.exchange("Second", "One")
    assert chat.button("Regenerate").count() == 1
    chat.regenerate(temperature="hot")
    assert "temperature" in chat.error.text_content()
    assert chat.last_sent() == [("user", "First"), ("assistant", "Zero"), ("user", "Second")]
    assert chat.answer.text_content() == "One" and version.is_hidden()
    chat.script(delta(content="Tw"))
    chat.regenerate()
    assert (chat.answer.text_content(), version.text_content()) == ("One", "1/2")
    chat.script_reply("Three")
    chat.regenerate()
    assert (chat.answer.text_content(), version.text_content()) == ("Three", "3/3")
    chat.page.reload()
    chat.press("Previous reply")
    chat.ask("Third", max_tokens=1)
    assert chat.last_sent()[2:] == [("user", "Second"), ("assistant", "Tw"), ("user", "Third")]


def test_page_keeps_the_reply_if_regenerating_is_ended(open_chat, smollm2):
    chat = open_chat(smollm2)
    chat.exchange("Tell a story.", "No.")
    chat.set_fields(ENDLESS)
    for count, end in enumerate((lambda: chat.press("Stop"), chat.page.reload), 2):
        chat.press("Regenerate")
        chat.wait_for_more_text()
        end()
        expect(chat.page.locator(".version")).to_have_text(f"1/{count}")
        assert chat.answer.text_content() == "No."


def test_page_switches_thinking(open_chat, thinker):
    chat = open_chat(thinker)
    expect(chat.think).to_be_checked()
    chat.think.uncheck()
    chat.page.reload()
    chat.ask("Hi", logit_bias={"16": 100}, max_tokens=3)
    assert chat.answer.text_content() == "111"
    chat.think.check()
    chat.regenerate(logit_bias={"16": 100}, max_tokens=3)
    assert chat.page.locator(".reasoning").text_content() == "111"


def test_page_continues_a_text_without_a_chat_format(open_chat):
    with serve("tests/fixtures/llama-i2_s.gguf", "-t", 1, "--ignore-eos") as server:
        chat = open_chat(server)
        expect(chat.page.get_by_text("This model cannot chat")).to_be_visible()
        chat.ask("Once")
        assert chat.answer.text_content() and "tokens/s" in chat.note.text_content()


def test_page_returns_a_message_whose_reply_had_not_begun(open_chat, thinker):
    chat = open_chat(thinker)
    chat.page.route(f"**{CHAT}", lambda route: None)
    chat.begin("Hi")
    chat.page.reload()
    assert (chat.questions(), chat.field.input_value()) == ([], "Hi")


def test_page_opens_a_chat_of_version_1(open_chat, thinker):
    chat = open_chat(thinker)
    turn = {"question": "Hi", "reasoning_content": "Hm", "content": "*Hello*", "note": "2 tokens"}
    unanswered = {"question": "So", "reasoning_content": "", "content": "", "note": "Interrupted"}
    old = {"version": 1, "system": "Be brief.", "message": "And", "turns": [turn, unanswered]}
    chat.page.evaluate("old => sessionStorage.chat = JSON.stringify(old)", old)
    for _ in range(2):
        chat.page.reload()
        assert (chat.note.text_content(), chat.field.input_value()) == ("2 tokens", "So\nAnd")
    chat.ask("Well?", max_tokens=1)
    assert chat.last_sent()[:3] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "*Hello*"),
    ]
    assert chat.sent[-1]["messages"][2]["reasoning_content"] == "Hm"
    chat.open_settings()
    chat.press("Erase")
    assert chat.stored() == "[{},{}]"


def test_page_starts_afresh_if_the_stored_chat_is_damaged(open_chat, thinker):
    chat = open_chat(thinker)
    for old, new in (('"version":2', '"version":3'), ('"chosen":0', '"chosen":1'), ("[", "")):
        chat.exchange("Hi", "Hello")
        script = "([key, a, b]) => sessionStorage[key] = sessionStorage[key].replace(a, b)"
        chat.page.evaluate(script, ["bitrun-chat:/", old, new])
        chat.page.reload()
        assert chat.questions() == []


def test_page_keeps_a_chat_beyond_its_tab_only_on_request(open_chat, thinker):
    first = open_chat(thinker)
    first.exchange("Secret", "Hello")
    assert "Secret" not in first.new_tab().stored()
    first.open_settings()
    first.keep.check()
    second = first.new_tab()
    second.exchange("More", "Yes")
    expect(first.page.locator(".user")).to_have_text(["Secret", "More"])
    first.page.close()
    third = second.new_tab()
    assert third.questions() == ["Secret", "More"]
    third.open_settings()
    third.page.get_by_label("System prompt").fill("Be brief.")
    third.field.fill("Draft")
    third.press("Erase")
    expect(second.page.locator(".user")).to_have_count(0)
    for tab in (second, third):
        tab.page.reload()
        assert (tab.stored(), tab.field.input_value()) == ("[{},{}]", "")


def test_page_asks_before_it_replaces_a_kept_chat(open_chat, thinker):
    first = open_chat(thinker)
    second = first.new_tab()
    for tab, question in ((first, "One"), (second, "Two")):
        tab.exchange(question, "Hello")
        tab.open_settings()
        tab.keep.click()  # Playwright declines the question
    assert not second.keep.is_checked() and first.new_tab().questions() == ["One"]


def test_page_shares_no_chat_with_another_folder(open_chat, thinker):
    chat = open_chat(thinker)
    chat.exchange("Hi", "Hello")
    chat.page.route(
        "**/other/**",
        lambda route: route.fulfill(
            response=route.fetch(url=route.request.url.replace("/other", ""))
        ),
    )
    assert chat.visit(f"{thinker.url}/other/").questions() == []
    assert chat.visit(thinker.url).questions() == ["Hi"]


def test_page_works_without_storage(open_chat, thinker):
    chat = open_chat(thinker, NO_STORAGE)
    chat.exchange("Hi", "Hello")
    assert chat.answer.text_content() == "Hello"
    expect(chat.page.get_by_text("a reload will lose")).to_be_visible()
    chat.open_settings()
    chat.keep.click()
    assert "cannot be kept" in chat.error.text_content() and not chat.keep.is_checked()
