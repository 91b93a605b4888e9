// Opens a model of the hub, a demo or the user's file, in place of the one that is open.

const LAST_MODEL_KEY = `bitrun-model:${PAGE_FOLDER}`;
const STAGES = {
    download: "Downloading",
    check: "Checking",
    load: "Loading"
};

/** @type {?{controller: AbortController, done: Promise<void>}} the model that is being opened */
let opening = null;

/**
 * @param {string} name
 * @param {URL|Blob} source
 * @param {OpenOptions} options
 */
async function openEngine(name, source, options) {
    const url = new URL("bitrun.js", location.href).href;
    /** @type {typeof import("../bitrun.js")} */
    const {open} = await import(url).catch(() => {
        throw new Error("bitrun.js did not load. It must lie beside this page on a web server");
    });
    await closeEngine(); // two models may not fit
    engine = await open(source, {
        ...options,
        memory: megabytesAvailable(),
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
    await openEngine(offer.name, file, {signal, sha256: offer.sha256});
    const warning = "The browser could not keep this model, so the next visit must download it.";
    showLine("#warnings", `${warning}\n${$("#warnings").textContent}`.trim());
}

/**
 * A download's hash is checked at each open until one succeeds, so an open that fails for a passing
 * reason can leave the file in the cache.
 * @param {Offer} offer
 * @param {boolean} mayDownload true if the user has pressed "Download", which shows the size.
 *     "Open" and a reload must not begin a large download if the browser has dropped the kept file.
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
        await openEngine(offer.name, file, {signal, sha256});
    } catch (error) {
        if (sha256 && kindOf(error) === "model")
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
 * @param {string} name
 * @param {File} file
 * @param {AbortSignal} signal
 */
async function openFile(name, file, signal) {
    if (await file.slice(0, 4).text() !== "GGUF") // before the working model is closed
        throw new Error("it is not a GGUF file");
    // A slice has no name for bitrun.js to repeat in its messages.
    await openEngine(name, file.slice(), {signal});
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
