// The few things that browsers and node do differently, and calls between Workers on top of them.

/** @type {any} */
const global = globalThis;
export const isNode = Boolean(global.process?.versions?.node) && !global.document;

/**
 * The name is computed, so that a bundler for browsers leaves the import alone.
 * @param {string} name
 * @returns {Promise<any>}
 */
export const nodeModule = name => import(`node:${name}`);

/** @typedef {import("./bitrun.js").BitrunError["kind"]} Kind */

export class BitrunError extends Error {
    /**
     * @param {Kind} kind
     * @param {string} message
     */
    constructor(kind, message) {
        super(message);
        this.name = "BitrunError";
        this.kind = kind;
    }
}

/**
 * A message between Workers would drop an error's kind.
 * @param {{kind?: Kind, message: string}} error
 */
export function sendable({kind = "system", message}) {
    return {kind, message};
}

/** A Worker that runs worker.js, and whose methods can be called. */
export class Remote {
    /** @type {Map<number, {resolve: Function, reject: Function, onEvent?: Function}>} */
    #calls = new Map();
    #nextId = 0;
    /** @type {unknown} why it can no longer be called */
    #fault;
    #worker;

    static async start() {
        if (!isNode)
            return new Remote(new Worker(new URL("worker.js", import.meta.url), {type: "module"}));
        const threads = await nodeModule("worker_threads");
        // Some of node's flags, such as --input-type, do not suit a Worker.
        return new Remote(
            new threads.Worker(new URL("worker.js", import.meta.url), {execArgv: []}));
    }

    /** @param {any} worker */
    constructor(worker) {
        /** @param {any} error */
        const fail = error => {
            const cause = error.message ?? "worker.js cannot be loaded";
            this.close(new BitrunError("system", `a Worker has failed: ${cause}`));
        };
        this.#worker = worker;
        listen(worker, message => this.#receive(message));
        if (isNode)
            worker.on("error", fail);
        else
            worker.onerror = fail;
    }

    /** @param {any} message */
    #receive(message) {
        const call = this.#calls.get(message.id);
        if ("event" in message) {
            try {
                return call?.onEvent?.(message.event);
            } catch (error) {
                return call?.reject(error);
            }
        }
        this.#calls.delete(message.id);
        if (this.#calls.size === 0 && !this.#fault)
            this.#worker.unref?.(); // an idle model does not keep node running
        if (message.error)
            call?.reject(new BitrunError(message.error.kind, message.error.message));
        else
            call?.resolve(message.result);
    }

    /**
     * @param {string} method
     * @param {unknown[]} args
     * @param {(event: any) => void} [onEvent]
     * @returns {Promise<any>}
     */
    call(method, args = [], onEvent) {
        return new Promise((resolve, reject) => {
            if (this.#fault)
                throw this.#fault;
            const id = this.#nextId++;
            this.#worker.postMessage({id, method, args});
            this.#worker.ref?.();
            this.#calls.set(id, {resolve, reject, onEvent});
        });
    }

    /**
     * Ends the Worker, and with it the Workers that it has started.
     * @param {unknown} reason what open and later calls throw
     */
    async close(reason) {
        this.#fault ??= reason;
        this.#calls.forEach(call => call.reject(reason));
        this.#calls.clear();
        await this.#worker.terminate();
    }
}

/**
 * @param {any} port
 * @param {(message: any) => void} receive
 */
function listen(port, receive) {
    if (isNode)
        port.on("message", receive);
    else
        port.onmessage = (/** @type {MessageEvent} */ event) => receive(event.data);
}

/**
 * The Worker's side of Remote. Each method gets a function that sends an event, and its arguments.
 * @param {Record<string, (notify: (event: unknown) => void, ...args: any[]) => unknown>} methods
 */
export async function serve(methods) {
    const port = isNode ? (await nodeModule("worker_threads")).parentPort : global;
    listen(port, async ({id, method, args}) => {
        try {
            const result = await methods[method](event => port.postMessage({id, event}), ...args);
            port.postMessage({id, result});
        } catch (error) {
            port.postMessage({id, error: sendable(/** @type {Error} */ (error))});
        }
    });
}
