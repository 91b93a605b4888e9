// Checks the caller's options and messages, and writes them as bitrun.h wants them.
import {BitrunError} from "./host.js";

/** @typedef {import("./module.js").Scratch} Scratch */
/** @typedef {(value: any, name: string, scratch: Scratch) => number} Converter */

/**
 * @param {unknown} holds
 * @param {string} message
 * @returns {asserts holds}
 */
export function check(holds, message) {
    if (!holds)
        throw new BitrunError("argument", message);
}

/**
 * The library takes a negative number as a default, which would hide a mistake.
 * @param {number} least
 * @param {number} [most]
 */
export const integer = (least, most = 2 ** 31 - 1) =>
    (/** @type {any} */ value, /** @type {string} */ name) => {
        check(Number.isInteger(value) && value >= least && value <= most,
              `${name} must be a whole number from ${least} to ${most}`);
        return /** @type {number} */ (value);
    };

/** @type {(least: number) => Converter} */
const real = least => (value, name) => {
    check(Number.isFinite(value) && value >= least, `${name} must be a number of ${least} or more`);
    return value;
};

/** @type {Converter} */
function flag(value, name) {
    check(typeof value === "boolean", `${name} must be true or false`);
    return Number(value);
}

/** @type {Converter} */
function cacheType(value, name) {
    check(value === "int16" || value === "q8_0", `${name} must be "int16" or "q8_0"`);
    return Number(value === "q8_0");
}

/** @type {Converter} */
const string = (value, name, scratch) => scratch.string(value, name);

/** @type {Converter} */
const strings = (value, name, scratch) =>
    scratch.words([...[value].flat().map(text => scratch.string(text, name)), 0]);

/** @type {Converter} */
const json = (value, name, scratch) =>
    scratch.string(typeof value === "string" ? value : JSON.stringify(value), name);

/** @type {Record<string, [string, Converter]>} the field of bitrun_options for each option */
export const OPEN_OPTIONS = {
    context: ["context", integer(1)],
    cacheTypeK: ["cache_type_k", cacheType],
    cacheTypeV: ["cache_type_v", cacheType],
    chatFormat: ["chat_format", string],
};

/** @type {typeof OPEN_OPTIONS} */
export const GENERATE_OPTIONS = {
    maxTokens: ["max_tokens", integer(0)],
    seed: ["seed", integer(0, Number.MAX_SAFE_INTEGER)],
    temperature: ["temperature", real(0)],
    topK: ["top_k", integer(0)],
    topP: ["top_p", real(0)],
    minP: ["min_p", real(0)],
    repeatPenalty: ["repeat_penalty", real(0)],
    repeatLastN: ["repeat_last_n", integer(0)],
    presencePenalty: ["presence_penalty", real(-100)],
    frequencyPenalty: ["frequency_penalty", real(-100)],
    stop: ["stop", strings],
    ignoreEos: ["ignore_eos", flag],
    schema: ["json_schema", json],
    reasoning: ["reasoning", flag],
    reasoningBudget: ["reasoning_budget", integer(0)],
    reasoningEffort: ["reasoning_effort", string],
};

/**
 * Returns the address of a bitrun_options.
 * @param {Scratch} scratch
 * @param {typeof OPEN_OPTIONS} known
 * @param {Record<string, unknown>} given by the caller; null and undefined ask for the default
 * @param {Record<string, number>} fields of bitrun_options, which `given` overrides
 */
export function writeOptions(scratch, known, given, fields) {
    fields = {...fields};
    for (const [name, value] of Object.entries(given)) {
        check(Object.hasOwn(known, name), `there is no option ${name}`);
        const [field, convert] = known[name];
        if (value !== undefined && value !== null)
            fields[field] = convert(value, name, scratch);
    }
    const options = scratch.own(scratch.module.c.options_new());
    for (const [field, value] of Object.entries(fields))
        scratch.module.c.options_set(options, scratch.string(field), value);
    return options;
}

/**
 * Returns the address and the length of an array of bitrun_message. The thinking is a member of a
 * reply here, and a message of its own there.
 * @param {Scratch} scratch
 * @param {any} messages
 */
export function writeMessages(scratch, messages) {
    check(Array.isArray(messages) && messages.length > 0,
          `messages must be a list such as [{role: "user", content: "Hi"}]`);
    const words = [];
    for (const message of messages) {
        const {role, content, reasoning_content: thought, tool_calls: calls} = message ?? {};
        check(role !== "tool" && !calls?.length, "tool calls need bitrun's server");
        check(["system", "user", "assistant"].includes(role),
              `a message's role is ${role}, not system, user or assistant`);
        if (role === "assistant" && thought)
            words.push(scratch.string("reasoning"), scratch.string(thought, "reasoning_content"));
        words.push(scratch.string(role), scratch.string(content, "a message's content"));
    }
    return [scratch.words(words), words.length / 2];
}
