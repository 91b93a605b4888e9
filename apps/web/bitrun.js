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

class Stream {
    /** @type {"stop" | "length" | null} */
    finishReason = null;
    tokens = 0;
    /** @type {number | null} */
    tokensPerSecond = null;
    static #nextId = 0;
    #pieces;

    /**
     * @param {Remote} remote
     * @param {{text: string} | {messages: unknown}} prompt
     * @param {GenerateOptions} options
     */
    constructor(remote, prompt, {signal, onReasoning, ...options}) {
        // The caller may change its messages before it reads the stream.
        this.#pieces = this.#read(remote, structuredClone([prompt, options]), signal, onReasoning);
    }

    /**
     * @param {Remote} remote
     * @param {unknown[]} request
     * @param {AbortSignal} [signal]
     * @param {(text: string) => void} [onReasoning]
     * @returns {AsyncGenerator<string, void>}
     */
    async * #read(remote, request, signal, onReasoning) {
        const id = Stream.#nextId++;
        const end = () => remote.call("end", [id]).catch(() => {}); // the model may be closed
        signal?.throwIfAborted();
        signal?.addEventListener("abort", end);
        try {
            await unlessAborted(remote.call("begin", [id, ...request]), signal);
            while (!this.finishReason) {
                const step = await unlessAborted(remote.call("step", [id]), signal);
                Object.assign(this, step.status);
                if (step.reasoning)
                    onReasoning?.(step.reasoning);
                if (step.text)
                    yield step.text;
                if (step.error)
                    throw new BitrunError(step.error.kind, step.error.message);
            }
        } finally {
            signal?.removeEventListener("abort", end);
            end();
        }
    }

    next() {
        return this.#pieces.next();
    }

    return() {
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
    return typeof source === "string" && !isNode ? new URL(source, location.href).href : source;
}

/** @type {import("./bitrun.js").open} */
export async function open(source, {onProgress, signal, ...options} = {}) {
    signal?.throwIfAborted();
    const remote = await Remote.start();
    try {
        const opening = remote.call("open", [forWorker(source), options], onProgress);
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
