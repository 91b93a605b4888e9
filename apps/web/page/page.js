// The chat page's backend in a browser: it offers models, downloads and keeps them, and runs them
// through bitrun.js. It follows the files of apps/common/page/.

/**
 * @typedef {import("./bitrun.js").Model} Engine
 * @typedef {import("./bitrun.js").OpenOptions} OpenOptions
 *
 * @typedef {object} Offer a model on the hub, or one that was kept from there
 * @property {string} name
 * @property {number} bytes
 * @property {string} sha256
 * @property {string} [url] these three are unknown if models.txt no longer has the model
 * @property {string} [licence]
 * @property {number} [megabytes] the memory that it needs in a browser
 */

// Their sizes in MB. They have chat formats, for tests, but were never trained to chat.
const DEMOS = new Map([["demo-bitnet", 1.3], ["demo-bonsai", 0.5], ["demo-bonsai2", 1.2]]);
const LAST_MODEL_KEY = `bitrun-model:${PAGE_FOLDER}`;
const CACHE_NAME = "bitrun-models";
const STAGES = {
    download: "Downloading",
    check: "Checking",
    load: "Loading"
};

/** @type {Offer[]} */
let catalog = [];
/** @type {?Engine} */
let engine = null;
/** @type {?{controller: AbortController, done: Promise<void>}} the model that is being opened */
let opening = null;

// ---- The catalog

/**
 * The second term is for a model that natively leaves much of its file on the disk.
 * @param {string} line of models.txt
 * @returns {Offer}
 */
function parseOffer(line) {
    const [file, url, size, sha256, licence, memory] = line.trim().split(/\s+/);
    const bytes = Number(size), megabytes = Math.max(1.15 * Number(memory), bytes / 1e6 + 450);
    return {name: file.replace(/\.gguf$/, ""), url, bytes, sha256, licence, megabytes};
}

// Without the list, the page still has the demos, what it has kept and the user's files.
async function fetchCatalog() {
    const response = await fetch("models.txt", {cache: "no-cache"}).catch(() => null);
    const text = response?.ok ? await response.text().catch(() => "") : "";
    const lines = text.split("\n").filter(line => /^[^#\s]+\s+https?:\/\//.test(line));
    return lines.map(parseOffer)
        .filter(offer => offer.megabytes && !offer.name.includes("embedding"))
        .sort((a, b) => a.bytes - b.bytes);
}

// A module can address 4 GB, and gets half of a smaller device. Only Chromium tells a device's
// memory; elsewhere a touch screen suggests a phone.
function megabytesAvailable() {
    const guess = matchMedia("(pointer: coarse)").matches ? 3 : 8;
    const gigabytes = /** @type {{deviceMemory?: number}} */ (navigator).deviceMemory ?? guess;
    return Math.min(4000, 500 * gigabytes);
}

// A static host sends no policy. The hub redirects to hosts that cannot be listed, hence https:.
function restrictRequests() {
    const hubs = new Set(catalog.map(offer => offer.url?.match(/^https?:\/\/[\w.:-]+/)?.[0]));
    const content = [
        "default-src 'none'",
        "script-src 'self' 'wasm-unsafe-eval'",
        "style-src 'unsafe-inline'",
        "img-src data:",
        `connect-src 'self' https: ${[...hubs].join(" ")}`,
        "base-uri 'none'",
        "form-action 'none'",
    ].join("; ");
    document.head.append(element("meta", [], {"http-equiv": "Content-Security-Policy", content}));
}

// ---- Downloads that are kept. Each has an entry in a cache, and a second once its hash is right.

// Returns null where the Cache API is forbidden, or absent as over plain HTTP.
async function openCache() {
    try {
        return await caches.open(CACHE_NAME);
    } catch {
        return null;
    }
}

/**
 * Pages in different folders of an origin share their downloads.
 * @param {Offer} offer
 */
function cacheKey({name, bytes, sha256}) {
    return `/${CACHE_NAME}/${sha256}/${bytes}/${encodeURIComponent(name)}`;
}

/** @returns {Promise<Offer[]>} */
async function listKept() {
    const requests = await (await openCache())?.keys().catch(() => null) ?? [];
    return requests.map(request => new URL(request.url)).filter(url => !url.search).map(url => {
        const [sha256, bytes, name] = url.pathname.split("/").slice(2);
        const kept = {name: decodeURIComponent(name), bytes: Number(bytes), sha256};
        return catalog.find(offer => cacheKey(offer) === cacheKey(kept)) ?? kept;
    });
}

/**
 * The Blob is backed by the disk, so the file is never in memory as a whole.
 * @param {?Cache} cache
 * @param {string} key
 */
async function readKept(cache, key) {
    return cache?.match(key).then(response => response?.blob()).catch(() => undefined);
}

/** @param {Offer} offer */
async function deleteKept(offer) {
    await (await openCache())?.delete(cacheKey(offer), {ignoreSearch: true});
}

// ---- Downloading

/**
 * As on the command line, "main" is tried if a revision is gone, and the hash decides.
 * @param {string} url
 * @param {AbortSignal} signal
 * @returns {Promise<ReadableStream<Uint8Array>>}
 */
async function fetchFromHub(url, signal) {
    /** @type {RequestInit} */
    const options = {credentials: "omit", referrerPolicy: "no-referrer", cache: "no-store", signal};
    const response = await fetch(url, options).catch(() => null), {host} = new URL(url);
    const latest = url.replace(/\/resolve\/[0-9a-f]{40}\//, "/resolve/main/");
    if (response?.status === 404 && latest !== url)
        return fetchFromHub(latest, signal);
    if (!response)
        throw new Error(`${host} cannot be reached`);
    if (!response.ok || !response.body)
        throw new Error(`${host} answered with status ${response.status}`);
    return response.body;
}

/**
 * @param {number} received
 * @param {number} expected
 * @param {boolean} hasEnded
 */
function faultOfSize(received, expected, hasEnded) {
    if (received > expected)
        return new Error("the file is larger than the list of models says");
    if (hasEnded && received < expected)
        return new Error(`the download ended after ${formatBytes(received)}`);
    return null;
}

/**
 * Returns what `store` makes of the file, or null if it has no room. Other failures throw.
 * @template T
 * @param {Offer} offer
 * @param {AbortSignal} signal
 * @param {(file: Response) => Promise<T>} store
 */
async function download({name, bytes, url}, signal, store) {
    if (!url)
        throw new Error("it is no longer in the list of models");
    const reader = (await fetchFromHub(url, signal)).getReader();
    let received = 0, fault = /** @type {?Error} */ (null);
    const counted = new ReadableStream({
        async pull(out) {
            const {value} = await reader.read().catch(() => ({value: undefined}));
            received += value?.length ?? 0;
            fault = faultOfSize(received, bytes, !value);
            if (fault)
                out.error(fault);
            else if (value)
                out.enqueue(value);
            else
                out.close();
            showProgress(`Downloading ${name} (${formatBytes(bytes)})`, received / bytes);
        },
    });
    const stored = await store(new Response(counted)).catch(() => null);
    reader.cancel().catch(() => {}); // a full cache leaves the rest unread
    signal.throwIfAborted();
    if (fault)
        throw fault;
    return stored;
}

/**
 * Returns nothing if the cache cannot hold the file. The estimate saves most such downloads.
 * @param {?Cache} cache
 * @param {Offer} offer
 * @param {AbortSignal} signal
 */
async function downloadIntoCache(cache, offer, signal) {
    const space = await navigator.storage?.estimate?.().catch(() => null);
    if (cache && (space?.quota ?? Infinity) - (space?.usage ?? 0) > offer.bytes)
        await download(offer, signal, file => cache.put(cacheKey(offer), file));
    return readKept(cache, cacheKey(offer));
}

// ---- Opening

/**
 * @param {string} name
 * @param {URL|Blob} source
 * @param {OpenOptions} options
 */
async function openEngine(name, source, options) {
    const {open} = await import("./bitrun.js").catch(() => {
        throw new Error("bitrun.js did not load. It must lie beside this page on a web server");
    });
    await closeEngine(); // two models may not fit
    engine = await open(source, {
        ...options,
        onProgress: ({stage, done}) => showProgress(`${STAGES[stage]} ${name}`, done),
    });
    const {chatFormat, reasoning, warnings, threads, context} = engine.info;
    const canChat = chatFormat !== null && !DEMOS.has(name);
    setModel({name, canChat, thinks: canChat ? reasoning : null});
    if (DEMOS.has(name))
        field("#message").placeholder = "Try ROMEO:";
    $("#model").title += `: ${threads} ${threads === 1 ? "thread" : "threads"}, ` +
                         `a context of ${context} tokens`;
    showLine("#warnings", warnings.join("\n"));
}

async function closeEngine() {
    const old = engine;
    engine = null;
    setModel(null);
    showLine("#warnings", "");
    // If the next model makes the tab crash, a reload must not open it again.
    writeStored("localStorage", LAST_MODEL_KEY, null);
    await old?.close();
}

/**
 * @param {Offer} offer
 * @param {AbortSignal} signal
 */
async function openUnkept(offer, signal) {
    const file = await download(offer, signal, response => response.blob());
    if (!file)
        throw new Error("the browser has no room for the file");
    await openEngine(offer.name, file,
                     {signal, sha256: offer.sha256, memory: megabytesAvailable()});
    const warning = "The browser could not keep this model, so the next visit must download it.";
    showLine("#warnings", `${warning}\n${$("#warnings").textContent}`.trim());
}

/**
 * @param {Offer} offer
 * @param {boolean} mayDownload only a click on the file's size allows that
 * @param {AbortSignal} signal
 */
async function openOffer(offer, mayDownload, signal) {
    const cache = await openCache(), checkedKey = `${cacheKey(offer)}?checked`;
    const kept = await readKept(cache, cacheKey(offer));
    if (!kept)
        await deleteKept(offer);
    if (!kept && !mayDownload)
        throw new Error("the browser no longer has the file");
    const file = kept ?? await downloadIntoCache(cache, offer, signal);
    if (!file)
        return openUnkept(offer, signal);
    const sha256 = await cache?.match(checkedKey) ? undefined : offer.sha256;
    try {
        await openEngine(offer.name, file, {signal, sha256, memory: megabytesAvailable()});
    } catch (error) {
        if (sha256 && ["download", "model"].includes(kindOf(error)))
            await deleteKept(offer);
        throw error;
    }
    await cache?.put(checkedKey, new Response()).catch(() => {});
    writeStored("localStorage", LAST_MODEL_KEY, cacheKey(offer));
}

/**
 * @param {string} name
 * @param {AbortSignal} signal
 */
async function openDemo(name, signal) {
    await openEngine(name, new URL(`models/${name}.gguf`, location.href), {signal});
    writeStored("localStorage", LAST_MODEL_KEY, name);
}

/**
 * Shows the progress of `open`, and how it has failed.
 * @param {string} name
 * @param {(signal: AbortSignal) => Promise<void>} open
 */
function beginOpening(name, open) {
    const controller = new AbortController();
    running?.abort();
    picker().close();
    showError("");
    showProgress(`Opening ${name}`, null);
    setLoading(true);
    const done = open(controller.signal).catch(error => {
        const cause = error.message.replace(/^(the model|.*?\.gguf): /i, ""); // `name` says which
        if (!controller.signal.aborted)
            showError(`Cannot open ${name}: ${cause}`);
    });
    opening = {controller, done: done.finally(() => setLoading(false))};
}

/** @param {boolean} isLoading */
function setLoading(isLoading) {
    if (!isLoading)
        opening = null;
    follow(() => $("#loading").hidden = !isLoading);
    $("#choose").toggleAttribute("disabled", isLoading);
    if ([document.body, $("#choose"), $("#cancel")].some(node => node === document.activeElement))
        $("#message").focus();
}

/**
 * @param {string} text
 * @param {?number} done from 0 to 1; null if it is unknown
 */
function showProgress(text, done) {
    patch($("#stage"), [text]);
    patch($("#percent"), [done === null ? "" : ` ${Math.floor(100 * done)}%`]);
    if (done === null)
        $("progress").removeAttribute("value");
    else
        $("progress").setAttribute("value", String(done));
}

// ---- The choice of a model

function picker() {
    return /** @type {HTMLDialogElement} */ ($("dialog"));
}

/** @param {number} bytes */
function formatBytes(bytes) {
    if (bytes >= 1e9)
        return `${(bytes / 1e9).toFixed(1)} GB`;
    return `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

/**
 * @param {string} text
 * @param {() => void} action
 * @param {Record<string, string>} attributes
 */
function button(text, action, attributes = {}) {
    return Object.assign(element("button", [text], attributes), {onclick: action});
}

/**
 * @param {string} name
 * @param {string} facts
 * @param {HTMLElement[]} buttons
 */
function offerRow(name, facts, buttons) {
    const text = element("div", [name, element("div", [facts], {class: "muted"})]);
    return element("div", [text, ...buttons],
                   {class: "row offer", role: "group", "aria-label": name});
}

/** @param {[string, number]} demo */
function demoRow([name, megabytes]) {
    const open = () => beginOpening(name, signal => openDemo(name, signal));
    return offerRow(name, "", [button(`Open ${megabytes} MB`, open)]);
}

/** @param {Offer} offer */
function hubRow(offer) {
    const {name, bytes, licence, megabytes = 0} = offer;
    const open = () => beginOpening(name, signal => openOffer(offer, true, signal));
    const facts = `Needs ${formatBytes(megabytes * 1e6)} · ${licence}`;
    return offerRow(name, facts, [button(`Download ${formatBytes(bytes)}`, open)]);
}

/** @param {Offer} offer */
function keptRow(offer) {
    const open = () => beginOpening(offer.name, signal => openOffer(offer, false, signal));
    const remove = async () => {
        await deleteKept(offer);
        await showPicker();
        $("#close").focus();
    };
    const buttons = [button("Delete", remove), button("Open", open, {class: "primary"})];
    return offerRow(offer.name, formatBytes(offer.bytes), buttons);
}

function fileRow() {
    const input =
        /** @type {HTMLInputElement} */ (element("input", [], {type: "file", hidden: ""}));
    input.onchange = () => {
        const file = input.files?.[0], name = file?.name.replace(/\.gguf$/i, "") ?? "";
        if (file)
            beginOpening(name, signal => openEngine(name, file, {signal}));
    };
    const choose = button("Choose a file", () => input.click());
    return offerRow("A GGUF file", "It is not uploaded", [choose, input]);
}

/**
 * @param {string} title
 * @param {string} text
 * @param {HTMLElement[]} rows
 */
function section(title, text, rows) {
    const head = [element("h3", [title]), element("p", [text], {class: "muted"})];
    return element("section", rows.length ? [...head, ...rows] : []);
}

/** @param {Offer[]} offers */
function hubSection(offers) {
    const fitting = offers.filter(({megabytes = 0}) => megabytes <= megabytesAvailable());
    const hosts = new Set(fitting.map(({url = ""}) => url.split("/")[2]));
    const about = `From ${[...hosts].join(", ")}, with the memory that each needs.`;
    const rows = fitting.map(hubRow), rest = offers.length - fitting.length;
    const tooLarge =
        `${rest} ${rest === 1 ? "model is" : "models are"} too large for this browser.`;
    if (rest)
        rows.push(element("p", [tooLarge], {class: "muted"}));
    return section("Chat models", hosts.size ? about : "", rows);
}

async function showPicker() {
    const kept = await listKept();
    const aboutDemos = "Tiny models that cannot chat. They continue Shakespeare.";
    const sections = [
        section("Downloaded", "", kept.map(keptRow)),
        section("Demos", aboutDemos, [...DEMOS].map(demoRow)),
        section("Your own", "", [fileRow()]),
        hubSection(catalog.filter(offer => !kept.includes(offer))),
    ];
    $("#offers").replaceChildren(...sections);
    if (!picker().open)
        picker().showModal();
}

// The name of the model becomes the button that opens the picker.
function addPicker() {
    const title = element("h2", ["Choose a model"], {id: "picker-title"});
    const close = button("Close", () => picker().close(), {id: "close"});
    const head = element("div", [title, close], {class: "row spread"});
    const promise = element("p", ["It runs in this tab. What you write never leaves your device."]);
    const offers = element("div", [], {id: "offers"});
    document.body.append(element("dialog", [head, promise, offers], {"aria-labelledby": title.id}));
    const choose = button("", showPicker, {id: "choose", "aria-haspopup": "dialog"});
    choose.append(element("span", ["Model: "], {class: "unseen"}), $("#model"));
    $("#new").before(choose);
}

function addProgress() {
    const stage = element("span", [], {id: "stage", role: "status"});
    const percent = element("span", [], {id: "percent"});
    const bar = element("progress", [], {"aria-labelledby": stage.id});
    const progress = element("div", [stage, percent, bar], {class: "muted"});
    const cancel = button("Cancel", () => opening?.controller.abort(), {id: "cancel"});
    const loading = element("div", [progress, cancel], {id: "loading", class: "row", hidden: ""});
    const warnings = element("div", [], {id: "warnings", class: "muted", hidden: ""});
    $("#compose").before(warnings, loading);
}

// ---- The backend

/** @param {unknown} error */
function kindOf(error) {
    return /** @type {{kind?: string}} */ (error)?.kind ?? "";
}

/** @type {Backend["ready"]} */
async function waitForModel(signal) {
    const stopped = new Promise(resolve => signal.addEventListener("abort", resolve));
    await Promise.race([opening?.done, stopped]);
    signal.throwIfAborted();
    if (!model)
        throw new Error($("#error").textContent || "Choose a model first.");
    return model;
}

/** @type {Backend["generate"]} */
async function askEngine({input, maxTokens, thinks, signal, onText, onReasoning}) {
    const options = {maxTokens, reasoning: thinks, signal, onReasoning};
    const opened = /** @type {Engine} */ (engine);
    const stream =
        typeof input === "string" ? opened.generate(input, options) : opened.chat(input, options);
    try {
        for await (const text of stream)
            onText(text);
    } catch (error) {
        if (kindOf(error) === "too_long")
            throw new Error(`${TOO_LONG} (${/** @type {Error} */ (error).message})`);
        if (kindOf(error) !== "incomplete")
            throw error;
    }
    const {finishReason, tokens, tokensPerSecond} = stream;
    return {isCut: finishReason !== "stop", tokens, tokensPerSecond};
}

async function openLastModel() {
    const last = readStored("localStorage", LAST_MODEL_KEY);
    const kept = (await listKept()).find(offer => cacheKey(offer) === last);
    if (kept)
        beginOpening(kept.name, signal => openOffer(kept, false, signal));
    else if (DEMOS.has(last))
        beginOpening(last, signal => openDemo(last, signal));
    else
        await showPicker();
}

async function main() {
    startPage({ready: waitForModel, generate: askEngine});
    addPicker();
    addProgress();
    $("#choose").toggleAttribute("disabled", true);
    catalog = await fetchCatalog();
    $("#choose").toggleAttribute("disabled", false);
    restrictRequests();
    await openLastModel();
}

main();
