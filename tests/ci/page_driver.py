"""A pytest plugin that drives the chat page in headless Chromium, for page*.py."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

MARKUP = "<b>bold</b> <img src=x onerror=alert(1)> &lt;"
PHONE = {"viewport": {"width": 320, "height": 568}, "is_mobile": True, "has_touch": True}
# It stands for a machine on a LAN: on loopback, but not a secure context.
LAN_HOST = "bitrun-test.local"
NO_STORAGE = """for (const name of ["localStorage", "sessionStorage", "caches"])
    Object.defineProperty(window, name, {get() { throw new DOMException("", "SecurityError") }})"""

expect.set_options(timeout=30_000)


class Tab:
    """The page in a tab. A subclass adds `fields` to its requests, and keeps those in `sent`."""

    def __init__(self, page):
        self.page, self.fields = page, {}
        self.field = page.get_by_role("textbox", name="Message")
        self.error = page.get_by_role("alert")
        self.answer = page.locator(".answer").last
        self.note = page.locator(".note").last
        self.think = page.get_by_role("switch", name="Think")
        self.keep = page.get_by_label("Keep the chat")

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def press(self, name):
        self.button(name).last.click()

    def set_fields(self, fields):
        self.fields = fields

    def begin(self, text, **fields):
        self.set_fields(fields)
        self.field.fill(text)
        self.press("Send")

    def ask(self, text, **fields):
        self.begin(text, **fields)
        self.wait()

    def regenerate(self, **fields):
        self.set_fields(fields)
        self.press("Regenerate")
        self.wait()

    def wait(self):
        expect(self.button("Send")).to_be_visible()

    def wait_for_more_text(self):
        expect(self.answer).not_to_be_empty()
        expect(self.answer).not_to_have_text(self.answer.text_content())

    def last_sent(self):
        return [(message["role"], message["content"]) for message in self.sent[-1]["messages"]]

    def questions(self):
        return self.page.locator(".user").all_text_contents()

    def open_settings(self):
        self.page.get_by_text("Settings").click()

    def copied_by(self, name):
        """What the button copies, as the user would get it by pasting."""
        self.press(name)
        expect(self.button(name).last).to_have_text("Copied")
        self.field.press("Control+V")
        text = self.field.input_value()
        self.field.clear()
        return text

    def stored(self):
        return self.page.evaluate("JSON.stringify([{...sessionStorage}, {...localStorage}])")

    def check_fits_a_phone(self):
        for part in self.page.locator("html, header, main, dialog[open]").all():
            assert part.evaluate("part => part.scrollWidth - part.clientWidth") == 0
        for control in self.page.locator(":is(button, summary, .check):visible").all():
            box = control.bounding_box()
            assert min(box["width"], box["height"]) >= 44, control.text_content()


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is not installed"
    rules = f"MAP {LAN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    offline = ["--no-proxy-server", f"--host-resolver-rules={rules}"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=offline)


@pytest.fixture
def new_profile(browser):
    """Any test fails if a page throws, breaks its security policy or asks another origin."""
    contexts, faults = [], []

    def new_profile(origins, init_script="", **device):
        allowed = tuple(f"{origin}/" for origin in origins)
        context = browser.new_context(**device)
        contexts.append(context)
        context.set_default_timeout(30_000)
        context.add_init_script(
            init_script + "; onsecuritypolicyviolation = e => { throw e.blockedURI }"
        )
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("request", lambda r: r.url.startswith(allowed) or faults.append(r.url))
        return context

    yield new_profile
    for context in contexts:
        context.close()
    assert faults == []
