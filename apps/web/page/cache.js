// Downloads that are kept. Each has an entry in a cache, and a second once its hash is right.

const CACHE_NAME = "bitrun-models";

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
