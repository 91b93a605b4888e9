// Markdown within a paragraph: code spans, emphasis and links. HTML and entities stay text.

// Each alternative reads a bounded stretch, or fails at most once, so that the time is linear.
const INLINE_PATTERNS = [
    /(?<ticks>`{1,3})(?<code>[^`]|[^`][^]*?[^`])\k<ticks>(?!`)|`+/,
    // Other backslashes are more often part of LaTeX or of a path than an escape.
    /\\(?<escaped>[*_`~|#])/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]*")?\)/,
    /(?<address>https?:\/\/[^\s<>"`*]{0,2000}[^\s<>"`*.,:;!?'_\]])/,
    /\b__[a-z]+__\b/, // Python's __init__
    /(?<marks>\*+|_+|~+)/,
];
const INLINE_TOKEN = new RegExp(INLINE_PATTERNS.map(pattern => pattern.source).join("|"), "g");

// Chinese and Japanese have no spaces, so their characters do not count as the inside of a word.
const WORD_CHARACTER = /[\p{N}\p{sc=Latin}\p{sc=Greek}\p{sc=Cyrillic}]/u;
const MAX_OPEN_MARKS = 8;

/**
 * A run of *, _ or ~ that waits for its partner. Until then it is the text at `index`.
 * @typedef {{marks: string, index: number}} Opener
 */

/**
 * The link's text is its address as the browser reads it, so that a reply cannot disguise it.
 * @param {string} address
 * @returns {?Tree} null unless it is a web or mail address
 */
function linkTo(address) {
    if (!/^(https?:\/\/|mailto:)/i.test(address))
        return null;
    try {
        const {href, username, password} = new URL(address);
        const attributes = {href, target: "_blank", rel: "noopener noreferrer"};
        const text = href === `${address}/` ? address : href;
        return username || password ? null : tree("a", [text], attributes);
    } catch {
        return null;
    }
}

/**
 * An image becomes a link too, because loading it would tell its server about the chat.
 * @param {string} label
 * @param {string} target
 * @returns {?Tree[]}
 */
function labelledLink(label, target) {
    const link = linkTo(target);
    if (!link)
        return null;
    return label && label !== target ? [...parseInline(label), " (", link, ")"] : [link];
}

/**
 * @param {string} text
 * @returns {?Tree[]}
 */
function bareLink(text) {
    const address = text.includes("(") ? text : text.split(")")[0];
    const link = linkTo(address);
    return link ? [link, text.slice(address.length)] : null;
}

/**
 * @param {RegExpMatchArray} token anything but marks of emphasis
 * @returns {Tree[]}
 */
function parseToken(token) {
    const {code, escaped, label, target, address} = token.groups ?? {};
    if (code)
        return [tree("code", [/^ [^]+ $/.test(code) ? code.slice(1, -1) : code])];
    const link = target ? labelledLink(label, target) : address ? bareLink(address) : null;
    return link ?? [escaped ?? token[0]];
}

/**
 * Unlike in CommonMark, no mark opens inside a word or a formula: 2*3*4 and (a+b)*c stay.
 * @param {string} before
 * @param {string} after
 */
function canOpen(before, after) {
    return /\S/.test(after) && !WORD_CHARACTER.test(before) && !/[)\]/]/.test(before);
}

/**
 * Models often write "**Note:**text", whereas x**2 is a power and src/*.c a pattern.
 * @param {string} marks
 * @param {string} before
 * @param {string} after
 */
function canClose(marks, before, after) {
    if (marks === "**")
        return /\S/.test(before) && !/\d/.test(after);
    return /[^\s/]/.test(before) && !WORD_CHARACTER.test(after);
}

/**
 * Wraps what follows the nearest openers of the same kind, and returns the marks left over.
 * @param {Tree[]} nodes
 * @param {Opener[]} openers
 * @param {string} marks
 */
function closeEmphasis(nodes, openers, marks) {
    while (marks) {
        const depth = openers.map(opener => opener.marks[0]).lastIndexOf(marks[0]);
        if (depth < 0)
            break;
        const opener = openers[depth];
        const count = Math.min(opener.marks.length, marks.length, 2);
        const tag = marks[0] === "~" ? "del" : count === 2 ? "strong" : "em";
        nodes.push(tree(tag, nodes.splice(opener.index + 1)));
        nodes[opener.index] = opener.marks = opener.marks.slice(count);
        openers.length = opener.marks ? depth + 1 : depth;
        marks = marks.slice(count);
    }
    return marks;
}

/**
 * @param {Tree[]} nodes
 * @param {Opener[]} openers
 * @param {string} marks
 * @param {string} before the character before the marks, if any
 * @param {string} after
 */
function addMarks(nodes, openers, marks, before, after) {
    const isEmphasis = marks[0] === "~" ? marks.length === 2 : marks.length <= 3;
    // In `**a "*b*"**`, the star between the quote and the letter begins something.
    const leansRight = /\p{P}/u.test(before) && /\p{L}/u.test(after) &&
                       !openers.some(opener => opener.marks === marks);
    if (isEmphasis && !leansRight && canClose(marks, before, after))
        marks = closeEmphasis(nodes, openers, marks);
    if (isEmphasis && marks && canOpen(before, after))
        openers.push({marks, index: nodes.length});
    if (openers.length > MAX_OPEN_MARKS)
        openers.shift();
    nodes.push(marks);
}

/**
 * @param {string} text
 * @returns {Tree[]}
 */
function parseInline(text) {
    const nodes = /** @type {Tree[]} */ ([]), openers = /** @type {Opener[]} */ ([]);
    let end = 0;
    for (const token of text.matchAll(INLINE_TOKEN)) {
        const start = token.index ?? 0;
        nodes.push(text.slice(end, start));
        end = start + token[0].length;
        if (token.groups?.marks)
            addMarks(nodes, openers, token[0], text.charAt(start - 1), text.charAt(end));
        else
            nodes.push(...parseToken(token));
    }
    nodes.push(text.slice(end));
    return nodes;
}
