// The API of bitrun.d.ts. The model lives in a Worker, and this side only sends calls to it.
import {BitrunError, isNode, Remote} from "./host.js";

export {BitrunError};

/** @typedef {import("./bitrun.js").GenerateOptions} GenerateOptions */

/**
 * Settles as the promise does, or at once when the signal is aborted.
 * @template T
 * @param {Promise<T>} promise
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
function unlessAborted(promise, signal) {
    return new Promise((resolve, reject) => {
        const abort = () => reject(signal?.reason);
        signal?.addEventListener("abort", abort);
        promise.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
        if (signal?.aborted)
            abort();
    });
}

/**
 * Copies data for the Worker, also from a framework's proxies. What JSON lacks becomes a string, so
 * that the checks there refuse it by name.
 * @param {unknown} data
 */
function plain(data) {
    /** @type {(key: string, value: unknown) => unknown} */
    const replace = (_, value) => {
        const isOdd = typeof value === "number" ? !Number.isFinite(value)
                                                : ["function", "bigint"].includes(typeof value);
        return isOdd ? String(value) : value;
    };
    return JSON.parse(JSON.stringify(data, replace));
}

/**
 * Gives a stream's context back. The stream may have ended already, and the model may be closed.
 * @param {[Remote, number]} stream
 */
const end = ([remote, id]) => remote.call("end", [id]).catch(() => {});
const dropped = new FinalizationRegistry(end);

class Stream {
    /** @type {"stop" | "length" | null} */
    finishReason = null;
    tokens = 0;
    /** @type {number | null} */
    tokensPerSecond = null;
    static #nextId = 0;
    #id = Stream.#nextId++;
    #isReturned = false;
    #pieces;

    /**
     * @param {Remote} remote
     * @param {{text: string} | {messages: unknown}} prompt
     * @param {GenerateOptions} options
     */
    constructor(remote, prompt, {signal, onReasoning, ...options}) {
        // The caller may change its messages before it reads the stream.
        this.#pieces = this.#read(remote, plain([prompt, options]), signal, onReasoning);
        dropped.register(this, [remote, this.#id]);
    }

    /**
     * @param {Remote} remote
     * @param {unknown[]} request
     * @param {AbortSignal} [signal]
     * @param {(text: string) => void} [onReasoning]
     * @returns {AsyncGenerator<string, void>}
     */
    async * #read(remote, request, signal, onReasoning) {
        const release = end.bind(null, [remote, this.#id]);
        signal?.throwIfAborted();
        signal?.addEventListener("abort", release);
        try {
            await unlessAborted(remote.call("begin", [this.#id, ...request]), signal);
            while (!this.finishReason && !this.#isReturned) {
                const step = await unlessAborted(remote.call("step", [this.#id]), signal);
                Object.assign(this, step.status);
                if (step.reasoning)
                    onReasoning?.(step.reasoning);
                if (step.text)
                    yield step.text;
                if (step.error)
                    throw new BitrunError(step.error.kind, step.error.message);
            }
        } finally {
            signal?.removeEventListener("abort", release);
            release();
        }
    }

    next() {
        return this.#pieces.next();
    }

    // A generator would first finish a `next` that is waiting for a long prefill.
    return() {
        this.#isReturned = true;
        return this.#pieces.return();
    }

    [Symbol.asyncIterator]() {
        return this;
    }
}

/**
 * A URL cannot be sent to a Worker, where a relative one would also mean another place.
 * @param {import("./bitrun.js").Source} source
 */
function forWorker(source) {
    if (source instanceof URL)
        return source.href;
    if (typeof source !== "string" || isNode)
        return source;
    try {
        return new URL(source, location.href).href;
    } catch {
        throw new BitrunError("argument", `${source} is not a URL`);
    }
}

/** @type {import("./bitrun.js").open} */
export async function open(source, {onProgress, signal, ...options} = {}) {
    signal?.throwIfAborted();
    const remote = await Remote.start();
    try {
        const opening = remote.call("open", [forWorker(source), plain(options)], onProgress);
        return {
            info: await unlessAborted(opening, signal),
            generate: (text, given = {}) => new Stream(remote, {text}, given),
            chat: (messages, given = {}) => new Stream(remote, {messages}, given),
            logits: text => remote.call("logits", [text]),
            memoryBytes: () => remote.call("memoryBytes"),
            close: () => remote.close(new BitrunError("argument", "the model is closed")),
        };
    } catch (error) {
        await remote.close(error);
        throw error;
    }
}
