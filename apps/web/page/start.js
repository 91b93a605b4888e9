// Starts the page. This file's name must sort last, since main() needs the others' variables.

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
