// bitrun in a browser or in node. docs/web.md is the manual.

/** A URL, the bytes of a GGUF file, or a File or Blob. In node, a string may also be a path. */
export type Source = string|URL|Blob|ArrayBuffer|ArrayBufferView;

export interface Progress {
    /** A URL is first downloaded. A model is checked only if `sha256` is given. */
    stage: "download"|"check"|"load";
    /** From 0 to 1 within the stage; null if the size of a download is unknown. */
    done: number|null;
}

export interface OpenOptions {
    onProgress?: (progress: Progress) => void;
    signal?: AbortSignal;
    /** What the file's hash must be, in hexadecimal. */
    sha256?: string;
    /** In tokens. The default is what the model was trained for, as far as it fits. */
    context?: number;
    /** The most MB that the module may take, with the model and its contexts. */
    memory?: number;
    /** "q8_0" makes the keys, or the values, of the KV cache int8, in half the memory. */
    cacheTypeK?: "int16"|"q8_0";
    cacheTypeV?: "int16"|"q8_0";
    /** A page that is not cross-origin isolated gets one thread. */
    threads?: number;
    /** The default is "wasm-relaxed" where the browser has relaxed SIMD. */
    kernels?: "wasm"|"wasm-relaxed";
    /** The default is recognised from the file. */
    chatFormat?: string;
}

/** Each option means what the command line's flag does. Leave one out for its default. */
export interface GenerateOptions {
    maxTokens?: number;
    seed?: number;
    temperature?: number;
    topK?: number;
    topP?: number;
    minP?: number;
    repeatPenalty?: number;
    repeatLastN?: number;
    presencePenalty?: number;
    frequencyPenalty?: number;
    stop?: string|string[];
    ignoreEos?: boolean;
    /** A JSON Schema that the answer will fit, as an object or as JSON. */
    schema?: object|boolean|string;
    /** Whether a model that can think does so. */
    reasoning?: boolean;
    reasoningBudget?: number;
    reasoningEffort?: "low"|"medium"|"xhigh";
    /** Gets each piece of the thinking, which the iterator leaves out. */
    onReasoning?: (text: string) => void;
    /** Aborting makes the iterator throw the signal's reason. */
    signal?: AbortSignal;
}

export interface Message {
    role: "system"|"user"|"assistant";
    content: string;
    reasoning_content?: string;
}

/** The pieces of a text. Nothing is computed until it is read, and `break` ends it. */
export interface Stream extends AsyncIterableIterator<string> {
    /** null until the text has ended; "length" if maxTokens or the context has cut it. */
    readonly finishReason: "stop"|"length"|null;
    /** The tokens that were generated so far, and their speed after the first. */
    readonly tokens: number;
    readonly tokensPerSecond: number|null;
}

export interface Info {
    architecture: string;
    /** null if the model only continues a text. */
    chatFormat: string|null;
    /** Whether it thinks by default; null if it cannot. */
    reasoning: boolean|null;
    context: number;
    kernels: string;
    threads: number;
    /** Lines for the user, such as what was made smaller to fit the memory. */
    warnings: string[];
}

/** Streams of one model may be read in any order, and each gets the text that it would alone. */
export interface Model {
    readonly info: Info;
    /** Continues a text. */
    generate(prompt: string, options?: GenerateOptions): Stream;
    /** Replies to a conversation. What it shares with the last one is not computed again. */
    chat(messages: Message[], options?: GenerateOptions): Stream;
    /** The logits after each token of a text, as `./run --logits` writes them. */
    logits(text: string): Promise<Float32Array>;
    /** The size of the module's memory, which never shrinks. */
    memoryBytes(): Promise<number>;
    /** Ends the workers and frees the memory. Unfinished streams throw. */
    close(): Promise<void>;
}

export class BitrunError extends Error {
    /** "incomplete": the text has ended inside its thinking or its JSON. */
    readonly kind: "argument"|"model"|"memory"|"too_long"|"incomplete"|"download"|"system";
}

export function open(source: Source, options?: OpenOptions): Promise<Model>;
