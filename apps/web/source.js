// Turns what the caller has given as a model into something that the module can read part by part.
import {BitrunError, isNode, nodeModule} from "./host.js";

/**
 * @typedef {object} Reader
 * @property {string} name for messages
 * @property {number} size
 * @property {(to: Uint8Array, offset: number) => void} read fills `to`, or throws
 * @property {() => void} [close]
 */

/**
 * @param {Uint8Array} bytes
 * @param {string} name
 * @returns {Reader}
 */
function readerOfBytes(bytes, name) {
    const size = bytes.length;
    return {name, size, read: (to, offset) => to.set(bytes.subarray(offset, offset + to.length))};
}

/**
 * A browser keeps a large Blob on disk. node can read one only asynchronously, and so whole.
 * @param {Blob} blob
 * @param {string} name
 * @returns {Promise<Reader>}
 */
async function readerOfBlob(blob, name) {
    if (isNode)
        return readerOfBytes(new Uint8Array(await blob.arrayBuffer()), name);
    const reader = new FileReaderSync();
    /** @type {Reader["read"]} */
    const read = (to, offset) =>
        to.set(new Uint8Array(reader.readAsArrayBuffer(blob.slice(offset, offset + to.length))));
    return {name, size: blob.size, read};
}

/**
 * @param {string} path or a file: URL
 * @returns {Promise<Reader>}
 */
async function readerOfPath(path) {
    const fs = await nodeModule("fs");
    const place = path.startsWith("file:") ? new URL(path) : path;
    if (!fs.statSync(place).isFile())
        throw new Error("this is a directory, a pipe or a device, not a model file");
    const descriptor = fs.openSync(place);
    const {size, mtimeMs} = fs.fstatSync(descriptor);
    /** @type {Reader["read"]} */
    const read = (to, offset) => {
        const count = fs.readSync(descriptor, to, 0, to.length, offset);
        if (count < to.length || fs.fstatSync(descriptor).mtimeMs !== mtimeMs)
            throw new Error("the file has changed");
    };
    const close = () => fs.closeSync(descriptor);
    return {name: path, size, read, close};
}

/**
 * @param {string} url
 * @param {(done: number | null) => void} report
 */
async function download(url, report) {
    const response = await fetch(url);
    if (!response.ok || !response.body)
        throw new Error(`the server answered with status ${response.status}`);
    // A compressed response's length is not that of the file, and its encoding may be hidden.
    const size = Number(response.headers.get("Content-Length"));
    let received = 0;
    const counter = new TransformStream({
        transform(chunk, out) {
            received += chunk.length;
            report(received <= size ? received / size : null);
            out.enqueue(chunk);
        },
    });
    return new Response(response.body.pipeThrough(counter)).blob();
}

/**
 * @param {unknown} source
 * @param {(done: number | null) => void} report hears how far a download is
 * @returns {Promise<Reader>}
 */
export async function openSource(source, report) {
    if (source instanceof Blob)
        return readerOfBlob(source, /** @type {File} */ (source).name ?? "the model");
    if (source instanceof ArrayBuffer)
        return readerOfBytes(new Uint8Array(source), "the model");
    if (ArrayBuffer.isView(source)) {
        const {buffer, byteOffset, byteLength} = source;
        return readerOfBytes(new Uint8Array(buffer, byteOffset, byteLength), "the model");
    }
    if (typeof source !== "string")
        throw new BitrunError("argument", "a model must be a URL, a File, a Blob or bytes");
    const isPath = isNode && !/^(https?|data):/i.test(source);
    const name = isPath ? source : source.replace(/[?#].*/s, "").slice(0, 200); // without any token
    try {
        return await (isPath ? readerOfPath(source)
                             : readerOfBlob(await download(source, report), name));
    } catch (error) {
        const {message, cause} = /** @type {Error & {cause?: Error}} */ (error);
        throw new BitrunError(isPath ? "model" : "download",
                              `${name}: ${cause?.message ?? message}`);
    }
}
