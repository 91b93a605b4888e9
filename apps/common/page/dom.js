// The files of this folder, and then apps/server/page.js or those of apps/web/page/, are joined
// into one script. The last of them calls startPage() in chat.js.
//
// This file builds elements. What a model or a server says enters the page only as text nodes.

/**
 * A text, or the description of an element.
 * @typedef {string|{tag: string, children: Tree[], attributes: Record<string, string>}} Tree
 */

/**
 * @param {string} selector of an element that exists
 * @param {ParentNode} parent
 */
function $(selector, parent = document) {
    return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/** @param {string} selector of an input or a textarea */
function field(selector) {
    return /** @type {HTMLInputElement} */ ($(selector));
}

/**
 * @param {string} tag
 * @param {Tree[]} children
 * @param {Record<string, string>} attributes
 * @returns {Tree}
 */
function tree(tag, children, attributes = {}) {
    return {tag, children, attributes};
}

/**
 * @param {string} tag
 * @param {(Node|string)[]} children
 * @param {Record<string, string>} attributes
 */
function element(tag, children = [], attributes = {}) {
    const node = document.createElement(tag);
    for (const [name, value] of Object.entries(attributes))
        node.setAttribute(name, value);
    node.append(...children);
    return node;
}

/** @param {Tree[]} nodes */
function joinTexts(nodes) {
    const joined = /** @type {Tree[]} */ ([]);
    for (const node of nodes) {
        if (typeof node === "string" && typeof joined[joined.length - 1] === "string")
            joined[joined.length - 1] += node;
        else if (node)
            joined.push(node);
    }
    return joined;
}

/**
 * @param {?Node} old
 * @param {string} text
 */
function patchText(old, text) {
    if (!(old instanceof Text))
        return new Text(text);
    const before = old.data;
    let same = text.startsWith(before) ? before.length : 0;
    while (same < before.length && before[same] === text[same])
        same++;
    if (text !== before)
        old.replaceData(same, before.length - same, text.slice(same));
    return old;
}

/**
 * Returns the old node, updated, or a new one if it is of another kind.
 * @param {?Node} old
 * @param {Tree} wanted
 */
function patchNode(old, wanted) {
    if (typeof wanted === "string")
        return patchText(old, wanted);
    const attributes = Object.entries(wanted.attributes);
    const fits = old instanceof HTMLElement && old.localName === wanted.tag &&
                 attributes.every(([name, value]) => old.getAttribute(name) === value);
    const node = fits ? old : element(wanted.tag, [], wanted.attributes);
    patch(node, wanted.children);
    return node;
}

/**
 * Makes the parent's children, from the index `first` on, match the trees. Only what differs is
 * touched, so a selection, the focus and a block's scroll position last while text is added.
 * @param {Node} parent
 * @param {Tree[]} trees
 */
function patch(parent, trees, first = 0) {
    let old = /** @type {?ChildNode} */ (parent.childNodes.item(first));
    for (const wanted of joinTexts(trees)) {
        const node = patchNode(old, wanted);
        if (!old)
            parent.appendChild(node);
        else if (node !== old)
            old.replaceWith(node);
        old = node.nextSibling;
    }
    while (old?.parentNode)
        parent.lastChild?.remove();
}

/**
 * The view follows new text, unless the reader has scrolled up.
 * @param {() => void} change
 */
function follow(change) {
    const main = $("main");
    const wasAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
    change();
    if (wasAtEnd)
        main.scrollTop = main.scrollHeight;
}

/**
 * @param {string} selector of an element that is hidden while it has no text
 * @param {string} text
 */
function showLine(selector, text) {
    follow(() => {
        $(selector).textContent = text;
        $(selector).hidden = !text;
    });
}

/** @param {unknown} error an exception, or "" for none */
function showError(error) {
    showLine("#error", error instanceof Error ? error.message : String(error));
}

/**
 * A page over plain HTTP, as on a LAN, has no navigator.clipboard.
 * @param {string} text
 */
function copyThroughSelection(text) {
    const area = element("textarea", [text], {class: "unseen", readonly: ""});
    document.body.append(area);
    /** @type {HTMLTextAreaElement} */ (area).select();
    const isCopied = document.execCommand("copy");
    area.remove();
    return isCopied;
}

/**
 * @param {HTMLElement} button
 * @param {string} text
 */
async function copy(button, text) {
    try {
        await navigator.clipboard.writeText(text);
    } catch {
        const isCopied = copyThroughSelection(text);
        button.focus();
        if (!isCopied)
            return showError("The browser does not let this page copy. Select the text instead.");
    }
    button.textContent = $("#announcement").textContent = "Copied";
    setTimeout(() => {
        button.textContent = "Copy";
        $("#announcement").textContent = "";
    }, 1500);
}
