"""The chat page's Markdown, alone in headless Chromium. tests/ci/clients.sh runs this."""

import random
import re

import pytest

# Both return the HTML of a text: shown at once, or as it grows by `step` characters.
HELPERS = """
function stream(text, step) {
    const parent = document.createElement("div"), show = markdownView(parent);
    for (let end = step; end < text.length; end += step)
        show(text.slice(0, end));
    show(text);
    return parent.innerHTML;
}
const whole = text => stream(text, Infinity);
"""


def code(text, language=""):
    caption = f"<figcaption><span>{language}</span><button>Copy</button></figcaption>"
    return f"<figure>{caption}<pre><code>{text}</code></pre></figure>"


def link(address):
    return f'<a href="{address}" target="_blank" rel="noopener noreferrer">{address}</a>'


def item(text, rest=""):
    return f"<li><p>{text}</p>{rest}</li>"


def bullets(items):
    return f"<ul>{items}</ul>"


UNCHANGED = [
    "snake_case_name, _private and __init__.py",
    "2*3*4, 2 * 3 * 4, x**2 + y**2 and (a+b)*(c+d)*(e)",
    "f(*args, **kwargs), src/*.c, *.h and ~5 to ~6",
    "**not closed, `nor this",
    r"\(a\) in C:\new\\",
    "#hashtag\n-5 degrees\n3.14 | x\nrows[i](x)",
    "[a](javascript:alert(1)) [b](data:text/html,x) [c](/health) ![d](//example.org/x)",
    "[a](https://bank.example@example.org/)",
]
INLINE = {
    "*a* _b_ **c** __d e__": "<em>a</em> <em>b</em> <strong>c</strong> <strong>d e</strong>",
    "***a*** ~~b~~": "<em><strong>a</strong></em> <del>b</del>",
    '**a "*b*" c**': '<strong>a "<em>b</em>" c</strong>',
    "**Note:**text": "<strong>Note:</strong>text",
    "这是**重点**内容": "这是<strong>重点</strong>内容",
    "`*a* <b>` `` ` ``": "<code>*a* &lt;b&gt;</code> <code>`</code>",
    r"\*a\*": "*a*",
    "<script>x</script> &amp;": "&lt;script&gt;x&lt;/script&gt; &amp;amp;",
    "[*a*](https://example.org/b_(c))": f"<em>a</em> ({link('https://example.org/b_(c)')})",
    "![cat](http://example.org/c.png)": f"cat ({link('http://example.org/c.png')})",
    "(see https://example.org/a_b_c).": f"(see {link('https://example.org/a_b_c')}).",
    "https://ex\u0430mple.org/": link("https://xn--exmple-4nf.org/"),
    "[me](mailto:me@example.org)": f"me ({link('mailto:me@example.org')})",
}
BLOCKS = {
    "# A\r\nb\r\nc\r\n\r\n---\n### D": "<h2>A</h2><p>b\nc</p><hr><h4>D</h4>",
    "a\n```c\n*p;\n\n\t<b>\n```\nb": "<p>a</p>" + code("*p;\n\n\t&lt;b&gt;", "c") + "<p>b</p>",
    "```\n# not closed": code("# not closed"),
    "````\n```\n````": code("```"),
    "3. a\n\n4. b\n  - c\n\t\t- d\n- e": (
        '<ol start="3">'
        + item("a")
        + item("b", bullets(item("c", bullets(item("d")))))
        + "</ol>"
        + bullets(item("e"))
    ),
    "- a\n  ```\n  b\nc\n  ```\n- d": bullets(item("a", code("b\nc")) + item("d")),
    "> a\n> > b\n\nc": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><p>c</p>",
    "a\n| b | c |\n|---|--:|\n| *d* | \\| |": (
        "<p>a</p><table><tbody><tr><th>b</th><th>c</th></tr>"
        "<tr><td><em>d</em></td><td>|</td></tr></tbody></table>"
    ),
}


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    for name in ("dom", "markdown", "markdown_inline"):
        page.add_script_tag(path=f"apps/common/page/{name}.js")
    page.add_script_tag(content=HELPERS)
    yield page
    page.close()


def html_of(page, text):
    html = page.evaluate("text => whole(text)", text)
    return re.sub(r' (class|dir|tabindex|aria-label)="[^"]*"', "", html)


def test_markdown_leaves_other_text_alone(page):
    for text in UNCHANGED:
        assert html_of(page, text) == f"<p>{text}</p>"


def test_markdown_has_emphasis_code_and_links(page):
    for text, html in INLINE.items():
        assert html_of(page, text) == f"<p>{html}</p>"


def test_markdown_has_blocks(page):
    for text, html in BLOCKS.items():
        assert html_of(page, text) == html


def test_markdown_is_the_same_however_it_arrives(page):
    pieces = ["\n"] * 8 + ["a", " ", "  ", "\t", "- ", "1. ", "> ", "# ", "|", "|-", "\r"]
    pieces += ["```", "~~~", "`", "*", "**", "---", "https://example.org"]
    rng = random.Random(1)
    texts = [*INLINE, *BLOCKS, *("".join(rng.choices(pieces, k=40)) for _ in range(1500))]
    script = "texts => texts.filter((text, i) => stream(text, 1 + i % 3) !== whole(text))"
    assert page.evaluate(script, texts) == []


def test_markdown_keeps_a_selection_while_text_is_added(page):
    script = """start => {
        const show = markdownView(document.body);
        show(`${start}one two`);
        const text = document.querySelector("p, code").firstChild;
        getSelection().setBaseAndExtent(text, 0, text, 3);
        for (const more of [" *th", " *three*", " *three*\\n\\nfour\\n\\nfive\\n\\nsix"])
            show(`${start}one two${more}`);
        return getSelection().toString();
    }"""
    for start in ("", "- ", "```\n"):
        assert page.evaluate(script, start) == "one"


def test_markdown_takes_linear_time(page):
    """At this length, a parser in quadratic time needs minutes, or overflows its stack."""
    units = ["*a ", "a* ", "*a _b ", "**a*", "`", "`` ` ", "~", "[", "[a](", '[a](b "', "http://"]
    units += ["http://.", "> ", "- ", "- a\n", "-", " ", "|", "a|\n|-\n", "```\n", "1", "_a"]
    script = """unit => {
        const text = unit.repeat(200_000 / unit.length) + "`x", start = performance.now();
        parseBlocks(text.split("\\n"), 0);
        return performance.now() - start;
    }"""
    assert [unit for unit in units if page.evaluate(script, unit) > 3000] == []
    assert html_of(page, "*a " * 5000 + "a* " * 5000).count("<em>") == 8


def test_markdown_parses_only_the_end_of_a_growing_text(page):
    script = """() => {
        const parse = parseInline;
        let characters = 0;
        parseInline = text => (characters += text.length, parse(text));
        stream("A short paragraph.\\n\\n".repeat(1000), 20);
        parseInline = parse;
        return characters;
    }"""
    assert 18_000 <= page.evaluate(script) < 4 * 18_000
