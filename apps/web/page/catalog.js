// The models that the page offers, and how much memory it has for one.

/**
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

/** @type {Offer[]} */
let catalog = [];

/**
 * Estimates the MB that a model needs in a browser, from its peak in a native run. The module was
 * measured at up to 1.1 times that peak. But the peak omits what natively stays in the mapped file,
 * such as a float LM head or an untied embedding, and the module must hold that too. So it needs at
 * least the whole file, plus the LM head's shortlist and a context.
 * @param {number} nativeMegabytes
 * @param {number} fileBytes
 */
function megabytesNeeded(nativeMegabytes, fileBytes) {
    const factorWithMargin = 1.15, shortlistAndContext = 450;
    return Math.max(factorWithMargin * nativeMegabytes, fileBytes / 1e6 + shortlistAndContext);
}

/**
 * @param {string} line of models.txt
 * @returns {Offer}
 */
function parseOffer(line) {
    const [file, url, size, sha256, licence, memory] = line.trim().split(/\s+/);
    const bytes = Number(size), megabytes = megabytesNeeded(Number(memory), bytes);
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

// The one limit for which models are listed and for what any open model may take. A module can
// address 4 GB, and gets half of a smaller device. Only Chromium tells a device's memory; elsewhere
// a touch screen suggests a phone.
function megabytesAvailable() {
    const guess = matchMedia("(pointer: coarse)").matches ? 3 : 8;
    const gigabytes = /** @type {{deviceMemory?: number}} */ (navigator).deviceMemory ?? guess;
    return Math.min(4000, 500 * gigabytes);
}
