// The chat page's backend in the server. It follows the files of apps/common/page/.

/**
 * Paths are relative, so that the page also works in a folder of a reverse proxy.
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options) {
    const key = field("#key").value.trim();
    const headers = new Headers({"Content-Type": "application/json"});
    if (key)
        headers.set("Authorization", `Bearer ${key}`);
    const response = await fetch(path, {...options, headers}).catch(() => null);
    if (!response)
        throw new Error("The server cannot be reached.");
    $("#login").hidden = response.status !== 401;
    if (response.ok)
        return response;
    if (response.status === 401)
        throw new Error(key ? "The server refused this API key." : "The server needs an API key.");
    const error = (await response.json().catch(() => null))?.error;
    if (error?.code === "context_length_exceeded")
        throw new Error(`${TOO_LONG} (${error.message})`);
    throw new Error(error?.message ?? `The server answered with status ${response.status}.`);
}

/**
 * Yields each event of a stream. A read may end anywhere, even inside a character.
 * @param {Response} response
 */
async function* events(response) {
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "";;) {
        const read = await reader?.read().catch(() => null);
        if (!read || read.done)
            throw new Error("The connection ended before the reply did.");
        const lines = (rest + read.value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines.filter(line => line.startsWith("data: "))) {
            if (line === "data: [DONE]")
                return;
            const event = JSON.parse(line.slice("data: ".length));
            if (event.error)
                throw new Error(event.error.message);
            yield event;
        }
    }
}

/** @type {Backend["generate"]} */
async function askServer({input, maxTokens, thinks, signal, onText, onReasoning}) {
    const isChat = typeof input !== "string";
    const fields = isChat ? {messages: input, enable_thinking: thinks} : {prompt: input};
    const body = JSON.stringify({...fields, max_tokens: maxTokens, stream: true});
    const path = isChat ? "v1/chat/completions" : "v1/completions";
    let timings, isCut = false;
    for await (const event of events(await call(path, {method: "POST", body, signal}))) {
        const choice = event.choices[0];
        onReasoning(choice?.delta?.reasoning_content ?? "");
        onText(choice?.delta?.content ?? choice?.text ?? "");
        timings = event.timings ?? timings;
        isCut = isCut || choice?.finish_reason === "length";
    }
    return {isCut, tokens: timings?.predicted_n, tokensPerSecond: timings?.predicted_per_second};
}

async function fetchModel() {
    const {id, chat_format, thinks} = (await (await call("v1/models")).json()).data[0];
    const facts = {name: id, canChat: chat_format !== null, thinks};
    setModel(facts);
    return facts;
}

async function connect() {
    try {
        await fetchModel();
        showError("");
        $("#message").focus();
    } catch (error) {
        showError(error);
        $("#key").focus();
    }
}

$("#login").onsubmit = event => {
    event.preventDefault();
    connect();
};
startPage({ready: async () => model ?? fetchModel(), generate: askServer});
connect();
