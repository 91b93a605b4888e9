// Keeps the chat across a reload. By default it is in sessionStorage: each tab has its own, and
// the next user of a shared computer does not find it. On request it is in localStorage, where
// the tabs that show it follow each other's changes. An API key is never stored.

/**
 * @typedef {object} Chat
 * @property {string} system
 * @property {string} message what has been typed but not sent
 * @property {?boolean} thinks null until the switch is used
 * @property {Turn[]} turns
 */

const CHAT_VERSION = 2;
// Several pages can share an origin, as behind a reverse proxy.
const PAGE_FOLDER = new URL(".", location.href).pathname;
const CHAT_KEY = `bitrun-chat:${PAGE_FOLDER}`;
const VERSION_1_KEY = "chat";

/** @typedef {"sessionStorage"|"localStorage"} Area */

/**
 * Even naming a storage throws if the browser forbids it.
 * @param {Area} area
 * @param {string} key
 * @returns {any} null if there is nothing, or no JSON
 */
function readStored(area, key) {
    try {
        return JSON.parse(window[area].getItem(key) ?? "null");
    } catch {
        return null;
    }
}

/**
 * Returns false if the storage is full or forbidden.
 * @param {Area} area
 * @param {string} key
 * @param {unknown} value null removes the key
 */
function writeStored(area, key, value) {
    try {
        if (value === null)
            window[area].removeItem(key);
        else
            window[area].setItem(key, JSON.stringify(value));
        return true;
    } catch {
        return false;
    }
}

/** @returns {Chat} */
function emptyChat() {
    return {system: "", message: "", thinks: null, turns: []};
}

/** @param {any} turn of version 1, which had one reply */
function upgradeTurn({question, content, reasoning_content, note}) {
    const reply = {content, reasoning: reasoning_content, note, isContinuation: false};
    return {question, replies: [reply], chosen: 0};
}

/** @param {any} turn */
function isTurn({question, replies, chosen}) {
    const texts = replies.flatMap((/** @type {Reply} */ r) => [r.content, r.reasoning, r.note]);
    return [question, ...texts].every(text => typeof text === "string") &&
           Number.isInteger(chosen) && chosen in replies;
}

/**
 * @param {Area} area
 * @param {string} key
 * @returns {?Chat} null if there is none, or if it is damaged or of an unknown version
 */
function readChat(area, key = CHAT_KEY) {
    try {
        const {version, system, message, thinks = null, turns} = readStored(area, key);
        const chat =
            {system, message, thinks, turns: version === 1 ? turns.map(upgradeTurn) : turns};
        const isWhole =
            typeof system === "string" && typeof message === "string" && chat.turns.every(isTurn);
        return (version === 1 || version === CHAT_VERSION) && isWhole ? chat : null;
    } catch {
        return null;
    }
}

/**
 * Returns false if the chat could not be stored.
 * @param {Area} area
 * @param {Chat} chat
 */
function writeChat(area, chat) {
    return writeStored(area, CHAT_KEY, {version: CHAT_VERSION, ...chat});
}

/** @param {Area} area */
function removeChat(area) {
    writeStored(area, CHAT_KEY, null);
}

// Returns this tab's own chat, if it has one. A chat of version 1 moves to the new key.
function readTabChat() {
    const old = readChat("sessionStorage", VERSION_1_KEY);
    if (!old)
        return readChat("sessionStorage");
    writeStored("sessionStorage", VERSION_1_KEY, null);
    writeChat("sessionStorage", old);
    return old;
}
