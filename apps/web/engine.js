// An open model in its Worker: the calls of bitrun.h that bitrun.js asks for.
import {BitrunError, isNode, nodeModule, sendable} from "./host.js";
import {chooseKernels, Module} from "./module.js";
import {
    check,
    GENERATE_OPTIONS,
    integer,
    OPEN_OPTIONS,
    writeMessages,
    writeOptions
} from "./options.js";
import {openSource} from "./source.js";

/** @typedef {import("./module.js").Scratch} Scratch */
/** @typedef {import("./bitrun.js").Progress} Progress */

// The numbers of bitrun.h.
const [FAILED, END_OF_TEXT, MAX_TOKENS, CONTEXT_FULL, RUNNING] = [-1, 0, 2, 3, 5];
const ADD_BOS_AND_SPECIAL_TOKENS = 3;

const MB = 1e6;
const BATCH = 64;           // tokens; a prompt can be stopped after each batch
const READ_BYTES = 1 << 24; // at a time, since a Blob's bytes pass through a buffer of their own

/**
 * The count includes SMT siblings and little cores, which add little, and nothing tells them apart.
 * @param {number} [wanted]
 */
async function chooseThreads(wanted) {
    const cpus = isNode ? (await nodeModule("os")).availableParallelism()
                        : navigator.hardwareConcurrency || 1;
    const threads = integer(1, 64)(wanted ?? Math.min(cpus, Math.max(4, cpus >> 1), 16), "threads");
    return isNode || crossOriginIsolated ? threads : 1;
}

/**
 * A browser ends a tab that takes too much, without an error. Some tell the device's memory.
 * @param {number} [megabytes]
 */
function chooseMemory(megabytes) {
    const gigabytes = /** @type {any} */ (globalThis).navigator?.deviceMemory ?? 8;
    return Math.min(integer(8)(megabytes ?? Math.floor(gigabytes * 750), "memory") * MB, 2 ** 32);
}

export class Engine {
    #module = /** @type {Module} */ ({});
    #model = 0;
    /** @type {import("./source.js").Reader | null} only while the model is opened */
    #reader = null;
    /** @type {(done: number) => void} */
    #onProgress = () => {};
    /** @type {(position: number, logits: number) => void} */
    #onLogits = () => {};
    #output = {text: "", reasoning: ""}; // of the step that is running
    #contextSize = 0;
    /** @type {Record<string, unknown>} the OPEN_OPTIONS that the caller has given */
    #options = {};
    #firstContext = 0;
    /** @type {number[]} contexts; the last has run last, and so has the most to reuse */
    #idle = [];
    /**
     * @type {Map<number, {context: number, prompt: number, hasSchema: boolean, start?: number[]}>}
     */
    #streams = new Map();

    /** @type {Record<string, (...args: number[]) => unknown>} */
    #host = {
        milliseconds: () => performance.timeOrigin + performance.now(),
        source_size: () => this.#reader?.size,
        source_read: (to, offset, size) => this.#read(to >>> 0, offset, size >>> 0),
        on_progress: (_, done) => void this.#onProgress(done),
        on_text: (_, text, size) => void(this.#output.text += this.#module.text(text, size)),
        on_reasoning: (_, text, size) =>
            void(this.#output.reasoning += this.#module.text(text, size)),
        on_logits: (_, position, logits) => void this.#onLogits(position, logits),
    };

    /**
     * @param {number} to
     * @param {number} offset
     * @param {number} size
     */
    #read(to, offset, size) {
        try {
            for (let done = 0; done < size; done += READ_BYTES)
                this.#reader?.read(this.#module.bytes(to + done, Math.min(size - done, READ_BYTES)),
                                   offset + done);
            return true;
        } catch {
            return false;
        }
    }

    /**
     * @param {(progress: Progress) => void} report
     * @param {unknown} source
     * @param {import("./bitrun.js").OpenOptions} options
     * @returns {Promise<import("./bitrun.js").Info>}
     */
    async open(report, source, {sha256, memory, threads, kernels, ...options}) {
        check(/^[0-9a-f]{64}$/i.test(sha256 ?? "0".repeat(64)),
              "sha256 must be 64 hexadecimal digits");
        threads = await chooseThreads(threads);
        const settings = {kernels: chooseKernels(kernels), threads, bytes: chooseMemory(memory)};
        const module = this.#module = await Module.start(settings, this.#host);
        this.#options = options;
        // Bad options are refused before a long download.
        module.withScratch(scratch => writeOptions(scratch, OPEN_OPTIONS, options, {}));
        const reader = this.#reader =
            await openSource(source, done => report({stage: "download", done}));
        try {
            this.#onProgress = done => report({stage: "check", done});
            if (sha256)
                this.#checkHash(reader.name, sha256);
            this.#onProgress = done => report({stage: "load", done});
            module.withScratch(scratch => {
                const fields = {threads: settings.threads, batch: BATCH, memory: module.limit / MB};
                const address = writeOptions(scratch, OPEN_OPTIONS, options, fields);
                this.#model = module.pointer("bitrun_open", scratch.string(reader.name), address);
                this.#firstContext = module.pointer("bitrun_context_new", this.#model, address);
            });
        } finally {
            this.#onProgress = () => {};
            this.#reader = null;
            reader.close?.();
        }
        if (this.#fact("embedding_size"))
            throw new BitrunError(
                "model", `${reader.name}: this is an embedding model, which writes no text`);
        this.#idle.push(this.#firstContext);
        this.#contextSize = module.c.bitrun_context_size(this.#firstContext);
        return this.#describe(threads);
    }

    /**
     * @param {string} name
     * @param {string} expected
     */
    #checkHash(name, expected) {
        const found = this.#module.text(this.#module.pointer("source_sha256"));
        if (found !== expected.toLowerCase())
            throw new BitrunError("model", `${name}: its SHA-256 is ${found}, not ${expected}`);
    }

    /** @param {string} key of bitrun_model_info */
    #fact(key) {
        const module = this.#module;
        const address = module.withScratch(
            scratch => module.c.bitrun_model_info(this.#model, scratch.string(key)));
        return address ? module.text(address) : null;
    }

    /** @param {number} threads */
    #describe(threads) {
        const cuts = this.#module.c.bitrun_context_warning(this.#firstContext);
        const warnings = [
            this.#fact("faulty_kernels") &&
                "the SIMD kernels compute wrongly here, so slow ones are used",
            this.#fact("chat_warning"),
            this.#fact("draft_warning"),
            cuts && this.#module.text(cuts),
        ];
        return {
            architecture: this.#fact("architecture") ?? "",
            chatFormat: this.#fact("chat_format"),
            reasoning: this.#fact("reasoning") ? this.#fact("reasoning") === "on" : null,
            context: this.#contextSize,
            kernels: this.#fact("kernels") ?? "",
            threads,
            warnings: warnings.flatMap(warning => warning ? [warning] : []),
        };
    }

    /** @param {Scratch} scratch */
    #newContext(scratch) {
        const options = writeOptions(scratch, OPEN_OPTIONS, this.#options, {});
        return this.#module.pointer("bitrun_context_share", this.#firstContext, options);
    }

    /**
     * Lends a context to `use`, which returns whether it keeps it.
     * @param {(context: number, scratch: Scratch) => boolean} use
     */
    #withContext(use) {
        this.#module.withScratch(scratch => {
            const context = this.#idle.pop() ?? this.#newContext(scratch);
            let isKept = false;
            try {
                isKept = use(context, scratch);
            } finally {
                if (!isKept)
                    this.#idle.push(context);
            }
        });
    }

    /**
     * Returns the address and the number of a prompt's ids.
     * @param {Scratch} scratch
     * @param {{text?: unknown, messages?: unknown}} prompt
     * @param {number} options
     */
    #tokenize(scratch, prompt, options) {
        const capacity = this.#contextSize;
        const ids = scratch.own(this.#module.c.malloc(4 * capacity));
        let count;
        if ("messages" in prompt) {
            const messages = writeMessages(scratch, prompt.messages);
            count = this.#module.count("bitrun_format_chat_with", this.#model, ...messages, options,
                                       ids, capacity);
        } else {
            check(typeof prompt.text === "string", "the prompt must be a string");
            const bytes = new TextEncoder().encode(prompt.text);
            count = this.#module.count("bitrun_tokenize", this.#model, scratch.bytes(bytes),
                                       bytes.length, ADD_BOS_AND_SPECIAL_TOKENS, ids, capacity);
        }
        if (count > capacity)
            throw new BitrunError(
                "too_long", `the prompt has ${count} tokens, but the context holds ${capacity}`);
        return [ids, count];
    }

    /**
     * @param {number} id
     * @param {{text?: unknown, messages?: any}} prompt
     * @param {Record<string, unknown>} given
     */
    begin(id, prompt, given) {
        this.#withContext((context, scratch) => {
            const fields = {
                continue_reply: Number(prompt.messages?.at?.(-1)?.role === "assistant")
            };
            const options = writeOptions(scratch, GENERATE_OPTIONS, given, fields);
            const [ids, count] = this.#tokenize(scratch, prompt, options);
            this.#module.count("begin", context, ids, count, options);
            this.#streams.set(id,
                              {context, prompt: count, hasSchema: (given.schema ?? null) !== null});
            return true;
        });
    }

    /**
     * Runs one pass: a batch of the prompt, or a token, or several that were drafted.
     * @param {number} id
     */
    step(id) {
        const stream = this.#streams.get(id);
        check(stream, "the stream has ended");
        const module = this.#module;
        this.#output = {text: "", reasoning: ""};
        const [reason, length] = module.withScratch(scratch => {
            const results = scratch.words([0, 0]);
            module.c.bitrun_step(scratch.words([stream.context]), 1, results, module.error);
            module.c.bitrun_tokens(stream.context, results + 4);
            return new Int32Array(module.bytes(results, 8).slice().buffer);
        });
        const tokens = length - stream.prompt;
        const now = performance.now() / 1000;
        if (tokens > 0)
            stream.start ??= [tokens, now];
        const [first, then] = stream.start ?? [tokens, now];
        const isCut = reason === MAX_TOKENS || reason === CONTEXT_FULL;
        const status = {
            finishReason: reason === RUNNING || reason === FAILED ? null
                          : isCut                                 ? "length"
                                                                  : "stop",
            tokens,
            tokensPerSecond: tokens > first && now > then ? (tokens - first) / (now - then) : null,
        };
        const flaw = reason === RUNNING ? null : this.#findFlaw(stream, reason);
        return {...this.#output, status, error: flaw && sendable(flaw)};
    }

    /**
     * Why a text that has ended cannot be used, or null.
     * @param {{context: number, hasSchema: boolean}} stream
     * @param {number} reason
     */
    #findFlaw({context, hasSchema}, reason) {
        if (reason === FAILED)
            return this.#module.lastError();
        if (this.#module.c.bitrun_is_reasoning(context))
            return new BitrunError("incomplete",
                                   "the reply ended while the model was still thinking");
        if (!hasSchema || reason === END_OF_TEXT)
            return null;
        const cause =
            reason === CONTEXT_FULL ? "the context is full" : "a larger maxTokens allows more";
        return new BitrunError("incomplete", `the JSON was cut off before its end; ${cause}`);
    }

    /** @param {number} id of a stream that may have ended already, or never have begun */
    end(id) {
        const stream = this.#streams.get(id);
        this.#streams.delete(id);
        if (stream)
            this.#idle.push(stream.context);
    }

    /** @param {unknown} text */
    logits(text) {
        const rowBytes = 4 * this.#module.c.bitrun_vocabulary_size(this.#model);
        let rows = new Uint8Array();
        this.#withContext((context, scratch) => {
            const [ids, count] = this.#tokenize(scratch, {text}, 0);
            rows = new Uint8Array(count * rowBytes);
            this.#onLogits = (position, logits) =>
                rows.set(this.#module.bytes(logits, rowBytes), position * rowBytes);
            this.#module.count("evaluate_logits", context, ids, count);
            return false;
        });
        this.#onLogits = () => {};
        return new Float32Array(rows.buffer);
    }

    memoryBytes() {
        return this.#module.memory.buffer.byteLength;
    }
}
