// One instance of the WebAssembly module: its memory, its threads, and text in both directions.
import {BitrunError, isNode, nodeModule, Remote} from "./host.js";

/** @typedef {Record<string, Function>} Host the functions that the C side imports */

const PAGE = 65536; // bytes; memory grows by these
const ERROR_BYTES = 512;
/** @type {import("./host.js").Kind[]} by the numbers of bitrun.h */
const KINDS = ["system", "argument", "model", "memory", "too_long", "system", "system"];

/**
 * Whether this engine takes a module whose one function makes two vectors, and ends in these bytes.
 * @param {number[]} instruction
 */
function hasInstruction(instruction) {
    const splat = [0x41, 0, 0xfd, 0x0f]; // i32.const 0, i8x16.splat
    const body = [0, ...splat, ...splat, ...instruction, 0x0b];
    const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
    const types = [1, 5, 1, 0x60, 0, 1, 0x7b]; // one type: () -> v128
    const functions = [3, 2, 1, 0];
    const code = [10, body.length + 2, 1, body.length, ...body];
    return WebAssembly.validate(Uint8Array.of(...header, ...types, ...functions, ...code));
}

/** @param {string} [wanted] */
export function chooseKernels(wanted) {
    const swizzles = {"wasm": [0xfd, 0x0e], "wasm-relaxed": [0xfd, 0x80, 0x02]};
    const sets = Object.entries(swizzles).filter(set => hasInstruction(set[1])).map(set => set[0]);
    if (sets.length === 0)
        throw new BitrunError("system", "this browser's WebAssembly has no SIMD");
    if (wanted && !sets.includes(wanted))
        throw new BitrunError("argument", `there is no kernel set "${wanted}" here, only ${sets}`);
    return wanted ?? sets[sets.length - 1];
}

/** @param {string} name */
async function compile(name) {
    const url = new URL(name, import.meta.url);
    if (isNode)
        return WebAssembly.compile((await nodeModule("fs")).readFileSync(url));
    const response = await fetch(url);
    if (!response.ok)
        throw new BitrunError("download",
                              `${url}: the server answered with status ${response.status}`);
    return WebAssembly.compile(await response.arrayBuffer());
}

/**
 * Shared memory is reserved up to its maximum at once, which a phone may refuse.
 * @param {number} bytes the most that it may grow to
 * @param {boolean} shared
 */
function reserveMemory(bytes, shared) {
    const initial = 64; // pages, for the stack and the static data
    for (let maximum = Math.floor(bytes / PAGE); maximum >= initial; maximum -= maximum >> 2) {
        try {
            return {
                memory: new WebAssembly.Memory({initial, maximum, shared}),
                limit: maximum * PAGE
            };
        } catch {
        } // a smaller one may be granted
    }
    throw new BitrunError("memory", "there is no memory for the WebAssembly module");
}

/**
 * What `host` lacks is never called. A helper calls no import, and wasi-libc's printf brings three
 * of WASI's, with which it would complain of a long double.
 * @param {WebAssembly.Module} code
 * @param {WebAssembly.Memory} memory
 * @param {Host} host
 * @returns {Promise<any>} the exports
 */
async function instantiate(code, memory, host) {
    const missing =
        () => { throw new Error("the module has called a function that it does not have"); };
    const functions = Object.fromEntries(
        WebAssembly.Module.imports(code).map(({name}) => [name, host[name] ?? missing]));
    const imports = {env: {memory}, host: functions, wasi_snapshot_preview1: functions};
    return (await WebAssembly.instantiate(code, imports)).exports;
}

/**
 * Runs in a helper's Worker, and never returns once it has called `ready`.
 * @param {(event: unknown) => void} ready
 * @param {WebAssembly.Module} code
 * @param {WebAssembly.Memory} memory
 * @param {number} stackTop
 */
export async function runHelper(ready, code, memory, stackTop) {
    const exports = await instantiate(code, memory, {});
    exports.__stack_pointer.value = stackTop;
    ready(true);
    try {
        exports.run_helper(stackTop);
    } finally {
        exports.lose_helper();
    }
}

export class Module {
    /**
     * @param {{kernels: string, threads: number, bytes: number}} settings
     * @param {Host} host
     */
    static async start({kernels, threads, bytes}, host) {
        const code = await compile(threads > 1 ? `${kernels}-threads.wasm` : `${kernels}.wasm`);
        const {memory, limit} = reserveMemory(bytes, threads > 1);
        const module = new Module(await instantiate(code, memory, host), memory, limit);
        await Promise.all(Array.from({length: threads - 1}, () => module.#addHelper(code)));
        return module;
    }

    /** @type {Remote[]} a browser may end a Worker that nothing refers to */
    #helpers = [];

    /**
     * @param {any} exports
     * @param {WebAssembly.Memory} memory
     * @param {number} limit the bytes that it can grow to
     */
    constructor(exports, memory, limit) {
        exports._initialize();
        /** @type {Record<string, (...args: number[]) => number>} */
        this.c = exports;
        this.memory = memory;
        this.limit = limit;
        this.error = this.allocate(ERROR_BYTES);
    }

    /** @param {WebAssembly.Module} code */
    async #addHelper(code) {
        const args = [code, this.memory, this.granted(this.c.add_helper())];
        const helper = await Remote.start();
        this.#helpers.push(helper);
        await new Promise((ready, fail) => helper.call("runHelper", args, ready).catch(fail));
    }

    /** @param {number} address from an allocation */
    granted(address) {
        if (!address)
            throw new BitrunError(
                "memory",
                `the module needs more than its ${Math.floor(this.limit / 1e6)} MB of memory`);
        return address >>> 0;
    }

    /** @param {number} size */
    allocate(size) {
        return this.granted(this.c.malloc(size));
    }

    /**
     * A view lasts only until the memory next grows. C's numbers above 2^31 arrive as negative
     * ones.
     * @param {number} address
     * @param {number} [size]
     */
    bytes(address, size) {
        return new Uint8Array(this.memory.buffer, address >>> 0, size);
    }

    /**
     * @param {number} address
     * @param {number} [size] by default, up to the terminator
     */
    text(address, size = this.bytes(address).indexOf(0)) {
        // A browser decodes no shared memory. U+FEFF is text here.
        return new TextDecoder("utf-8", {ignoreBOM: true})
            .decode(this.bytes(address, size).slice());
    }

    /** What the last call has left in `error`. */
    lastError() {
        return new BitrunError(KINDS[this.c.bitrun_error_kind(this.error)], this.text(this.error));
    }

    /**
     * Calls a function whose last argument is an error, and which returns -1 if it fails.
     * @param {string} name
     * @param {number[]} args
     */
    count(name, ...args) {
        const result = this.c[name](...args, this.error);
        if (result < 0)
            throw this.lastError();
        return result;
    }

    /**
     * The same for one that returns NULL.
     * @param {string} name
     * @param {number[]} args
     */
    pointer(name, ...args) {
        const result = this.c[name](...args, this.error);
        if (!result)
            throw this.lastError();
        return result >>> 0;
    }

    /**
     * Lends memory for the arguments of some calls, and frees it afterwards.
     * @template T
     * @param {(scratch: Scratch) => T} use
     */
    withScratch(use) {
        const scratch = new Scratch(this);
        try {
            return use(scratch);
        } finally {
            scratch.addresses.forEach(address => this.c.free(address));
        }
    }
}

export class Scratch {
    /** @type {number[]} */
    addresses = [];

    /** @param {Module} module */
    constructor(module) {
        this.module = module;
    }

    /** @param {number} address from an allocation */
    own(address) {
        this.addresses.push(this.module.granted(address));
        return address >>> 0;
    }

    /**
     * Returns the address of a copy, which a NUL follows.
     * @param {Uint8Array} bytes
     */
    bytes(bytes) {
        const address = this.own(this.module.c.malloc(bytes.length + 1));
        const copy = this.module.bytes(address, bytes.length + 1);
        copy.set(bytes);
        copy[bytes.length] = 0;
        return address;
    }

    /** @param {number[]} words integers or addresses */
    words(words) {
        return this.bytes(new Uint8Array(Uint32Array.from(words).buffer));
    }

    /**
     * @param {unknown} text
     * @param {string} name for a message
     */
    string(text, name = "a name") {
        if (typeof text !== "string" || text.includes("\0"))
            throw new BitrunError("argument", `${name} must be a string without NUL characters`);
        return this.bytes(new TextEncoder().encode(text));
    }
}
