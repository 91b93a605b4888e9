// The chat page's backend in a browser, which runs models through bitrun.js. The files of this
// folder follow those of apps/common/page/ in one script, in the order of their names.

/**
 * @typedef {import("../bitrun.js").Model} Engine
 * @typedef {import("../bitrun.js").OpenOptions} OpenOptions
 */

/** @type {?Engine} */
let engine = null;

/** @param {unknown} error */
function kindOf(error) {
    return /** @type {{kind?: string}} */ (error)?.kind ?? "";
}

/** @type {Backend["ready"]} */
async function waitForModel(signal) {
    const stopped = new Promise(resolve => signal.addEventListener("abort", resolve));
    await Promise.race([opening?.done, stopped]);
    signal.throwIfAborted();
    if (!model)
        throw new Error($("#error").textContent || "Choose a model first.");
    return model;
}

/** @type {Backend["generate"]} */
async function askEngine({input, maxTokens, thinks, signal, onText, onReasoning}) {
    const options = {maxTokens, reasoning: thinks, signal, onReasoning};
    const opened = /** @type {Engine} */ (engine);
    const stream =
        typeof input === "string" ? opened.generate(input, options) : opened.chat(input, options);
    try {
        for await (const text of stream)
            onText(text);
    } catch (error) {
        if (kindOf(error) === "too_long")
            throw new Error(`${TOO_LONG} (${/** @type {Error} */ (error).message})`);
        if (kindOf(error) !== "incomplete")
            throw error;
    }
    const {finishReason, tokens, tokensPerSecond} = stream;
    return {isCut: finishReason !== "stop", tokens, tokensPerSecond};
}
