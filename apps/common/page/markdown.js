// Markdown's blocks, and a view that shows them while a reply streams. The syntax is what models
// write rather than all of CommonMark: a line break is kept, and indentation alone is not code.

const FENCE = /^(\s*)(`{3,}(?!`)|~{3,}(?!~))([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/s;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^\s*(?:[-*+]|(\d{1,9})[.)])[ \t]+/;
// Deeper quotes and lists stay text, which bounds the recursion and keeps the time linear.
const MAX_NESTING = 10;

/**
 * A block, and the index of the line after it. A reader returns null if the line at `start` does
 * not begin its kind of block.
 * @typedef {{node: Tree, end: number}} Block
 * @typedef {(lines: string[], start: number, depth: number) => ?Block} BlockReader
 */

/** @param {string} line */
function indentOf(line) {
    return line.slice(0, line.length - line.trimStart().length).replaceAll("\t", "    ").length;
}

/**
 * Removes up to `columns` of indentation. Tabs beyond them stay, as a Makefile needs.
 * @param {string} line
 * @param {number} columns
 */
function dedent(line, columns) {
    let count = 0;
    while (columns > 0 && (line[count] === " " || line[count] === "\t"))
        columns -= line[count++] === "\t" ? 4 : 1;
    return line.slice(count);
}

/**
 * Returns the first index from `start` whose line fails the test, or else the number of lines.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, index: number) => boolean} test
 */
function skipWhile(lines, start, test) {
    while (start < lines.length && test(lines[start], start))
        start++;
    return start;
}

/**
 * Returns the index of the closing fence. A block that has none yet takes all the rest.
 * @param {string[]} lines
 * @param {number} start the first line of code
 * @param {string} fence
 */
function findClosingFence(lines, start, fence) {
    return skipWhile(lines, start, line => {
        const found = FENCE.exec(line);
        return !found || !found[2].startsWith(fence) || found[3].trim() !== "";
    });
}

/** @type {BlockReader} */
function readCode(lines, start) {
    const fence = FENCE.exec(lines[start]);
    if (!fence)
        return null;
    const end = findClosingFence(lines, start + 1, fence[2]), indent = indentOf(fence[1]);
    const code = lines.slice(start + 1, end).map(line => dedent(line, indent)).join("\n");
    const button = tree("button", ["Copy"], {class: "copy-code", "aria-label": "Copy code"});
    const caption = tree("figcaption", [tree("span", [fence[3].trim()]), button]);
    const pre = tree("pre", [tree("code", [code])], {tabindex: "0"});
    return {node: tree("figure", [caption, pre], {dir: "ltr"}), end: end + 1};
}

/** @type {BlockReader} */
function readHeading(lines, start) {
    const heading = HEADING.exec(lines[start]);
    if (!heading)
        return null;
    const level = Math.min(heading[1].length + 1, 6); // h1 is the page's own
    return {node: tree(`h${level}`, parseInline(heading[2])), end: start + 1};
}

/** @param {string} line */
function isRule(line) {
    return /^(-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
}

/** @type {BlockReader} */
function readRule(lines, start) {
    return isRule(lines[start]) ? {node: tree("hr", []), end: start + 1} : null;
}

/** @type {BlockReader} */
function readQuote(lines, start, depth) {
    const end = skipWhile(lines, start, line => QUOTE.test(line));
    if (end === start)
        return null;
    const inner = lines.slice(start, end).map(line => line.replace(QUOTE, ""));
    return {node: tree("blockquote", parseNested(inner, depth + 1)), end};
}

/**
 * An item goes on while lines are blank or indented. Small models indent a fence but not its code.
 * @param {string[]} lines
 * @param {number} start
 * @param {string} marker with the spaces around it
 * @param {number} depth
 * @returns {Block}
 */
function readItem(lines, start, marker, depth) {
    const indent = indentOf(marker), width = indent + marker.trimStart().length;
    const inner = [lines[start].slice(marker.length)];
    let end = start;
    do {
        const fence = FENCE.exec(end === start ? inner[0] : lines[end]);
        end = (fence ? findClosingFence(lines, end + 1, fence[2]) : end) + 1;
    } while (end < lines.length && (!lines[end].trim() || indentOf(lines[end]) >= indent + 2));
    for (const line of lines.slice(start + 1, end))
        inner.push(dedent(line, width));
    return {node: tree("li", parseNested(inner, depth + 1)), end};
}

/** @type {BlockReader} */
function readList(lines, start, depth) {
    const first = ITEM.exec(lines[start]), items = [];
    if (!first)
        return null;
    let end = start;
    while (end < lines.length && !isRule(lines[end])) {
        const marker = ITEM.exec(lines[end]);
        if (!marker || Boolean(marker[1]) !== Boolean(first[1]))
            break;
        const item = readItem(lines, end, marker[0], depth);
        items.push(item.node);
        end = item.end;
    }
    return {node: first[1] ? tree("ol", items, {start: first[1]}) : tree("ul", items), end};
}

/** @param {string} line */
function splitCells(line) {
    const cells = line.trim().replaceAll("\\|", "\n").replace(/^\||\|$/g, "").split("|");
    return cells.map(cell => cell.replaceAll("\n", "|").trim());
}

/**
 * @param {string[]} lines
 * @param {number} start
 */
function isTable(lines, start) {
    const rule = lines[start + 1] ?? "";
    return lines[start].includes("|") && /^[ |:-]+$/.test(rule) && /\| ?:?-|-:? ?\|/.test(rule);
}

/** @type {BlockReader} */
function readTable(lines, start) {
    if (!isTable(lines, start))
        return null;
    const end = skipWhile(lines, start + 2, line => line.includes("|"));
    const alignments = splitCells(lines[start + 1]).map(rule => {
        return !rule.endsWith(":") ? "start" : rule.startsWith(":") ? "center" : "end";
    });
    const rows = [lines[start], ...lines.slice(start + 2, end)].map((line, row) => {
        return tree("tr", splitCells(line).map((cell, column) => {
            return tree(row ? "td" : "th", parseInline(cell), {class: alignments[column] ?? ""});
        }));
    });
    return {node: tree("table", [tree("tbody", rows)], {tabindex: "0"}), end};
}

/**
 * @param {string[]} lines
 * @param {number} start
 * @returns {Block}
 */
function readParagraph(lines, start) {
    const end = skipWhile(lines, start + 1, (line, index) => {
        const beginsBlock = [FENCE, HEADING, QUOTE, ITEM].some(pattern => pattern.test(line));
        return line.trim() !== "" && !beginsBlock && !isRule(line) && !isTable(lines, index);
    });
    return {node: tree("p", parseInline(lines.slice(start, end).join("\n"))), end};
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Block[]}
 */
function parseBlocks(lines, depth) {
    const blocks = [];
    for (let start = 0;;) {
        start = skipWhile(lines, start, line => !line.trim());
        if (start >= lines.length)
            return blocks;
        let block = null;
        for (const read of [readCode, readHeading, readRule, readQuote, readList, readTable])
            block = block ?? read(lines, start, depth);
        block = block ?? readParagraph(lines, start);
        blocks.push(block);
        start = block.end;
    }
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {Tree[]}
 */
function parseNested(lines, depth) {
    if (depth > MAX_NESTING)
        return [tree("p", [lines.join("\n")])];
    return parseBlocks(lines, depth).map(block => block.node);
}

/**
 * Returns a function that shows a growing text in the element, in place of what that holds.
 * More text can change only the last two blocks, as when "2" becomes the next item of a list, so
 * earlier ones are not parsed again.
 * @param {HTMLElement} parent
 * @returns {(text: string) => void}
 */
function markdownView(parent) {
    let settledLength = 0, settledNodes = 0;
    return text => {
        const rawLines = text.slice(settledLength).split("\n");
        const blocks = parseBlocks(rawLines.map(line => line.replace(/\r$/, "")), 0);
        patch(parent, blocks.map(block => block.node), settledNodes);
        if (blocks.length > 2) {
            settledNodes += blocks.length - 2;
            settledLength += rawLines.slice(0, blocks[blocks.length - 3].end).join("\n").length + 1;
        }
    };
}
