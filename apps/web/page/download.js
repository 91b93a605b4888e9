// Fetches a model from the hub, and checks its size as it arrives.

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
