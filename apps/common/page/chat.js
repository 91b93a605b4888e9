// The conversation: sending, stopping, regenerating, restoring and erasing.

/**
 * @typedef {object} ModelFacts
 * @property {string} name
 * @property {boolean} canChat if not, it only continues a text
 * @property {?boolean} thinks whether it does by default; null if it cannot
 *
 * @typedef {object} Message
 * @property {"system"|"user"|"assistant"} role
 * @property {string} content
 * @property {string} [reasoning_content]
 *
 * @typedef {object} Job
 * @property {Message[]|string} input a conversation, or a text to continue
 * @property {number} [maxTokens]
 * @property {boolean} [thinks]
 * @property {AbortSignal} signal
 * @property {(text: string) => void} onText
 * @property {(text: string) => void} onReasoning
 *
 * @typedef {{isCut: boolean, tokens?: number, tokensPerSecond?: ?number}} Outcome
 *
 * @typedef {object} Backend
 * @property {(signal: AbortSignal) => Promise<ModelFacts>} ready throws if there is no model to ask
 * @property {(job: Job) => Promise<Outcome>} generate
 */

// A model without a chat format seldom ends its text.
const CONTINUATION_TOKENS = 200;
const TOO_LONG = "The chat no longer fits the model's context. Shorten your message, or begin a " +
                 "new chat.";

/** @type {Backend} */
let backend;
/** @type {?ModelFacts} */
let model = null;
/** @type {TurnView[]} */
let views = [];
/** @type {?boolean} */
let wantsThinking = null;
/** @type {?AbortController} of the reply in progress */
let running = null;
// The chat as JSON when it was last read or written. A tab that has changed nothing writes
// nothing, and so cannot bring back what another has erased.
let savedJson = "";

// ---- The controls

/** @param {?ModelFacts} facts */
function setModel(facts) {
    model = facts;
    const onlyContinues = facts?.canChat === false;
    $("#model").textContent = $("#model").title = facts?.name ?? "";
    field("#message").placeholder = onlyContinues ? "Text to continue" : "Message";
    field("#system").disabled = onlyContinues;
    follow(() => $("#continues").hidden = !onlyContinues);
    showThinkingSwitch();
}

function showThinkingSwitch() {
    $("#think-label").hidden = (model?.thinks ?? null) === null;
    field("#think").checked = wantsThinking ?? model?.thinks ?? false;
}

/** @param {?AbortController} controller */
function setRunning(controller) {
    const hadFocus = document.activeElement?.matches("#send, #stop, .regenerate");
    running = controller;
    $("#send").hidden = Boolean(running);
    $("#stop").hidden = !running;
    follow(() => $("#chat").setAttribute("aria-busy", String(Boolean(running))));
    if (hadFocus)
        $(running ? "#stop" : "#send").focus();
}

/** @param {Turn} turn */
function addTurn(turn) {
    const view = new TurnView(turn);
    $(".regenerate", view.node).onclick = () => regenerate(view);
    $(".previous", view.node).onclick = () => chooseReply(view, turn.chosen - 1);
    $(".next", view.node).onclick = () => chooseReply(view, turn.chosen + 1);
    views.push(view);
    $("#chat").append(view.node);
    return view;
}

/**
 * @param {TurnView} view
 * @param {number} index
 */
function chooseReply(view, index) {
    follow(() => view.choose(index));
    saveChat();
}

// ---- Replies

/** @param {Reply} reply */
function hasText(reply) {
    return Boolean(reply.content || reply.reasoning);
}

/**
 * What is on the screen is what the model sees, a partial reply included.
 * @param {TurnView} last the turn to be answered
 */
function messagesFor(last) {
    const system = field("#system").value, messages = /** @type {Message[]} */ ([]);
    if (system.trim())
        messages.push({role: "system", content: system});
    for (const {turn, reply} of views.filter(view => view !== last && !view.reply.isContinuation)) {
        const reasoning_content = reply.reasoning || undefined;
        messages.push({role: "user", content: turn.question});
        messages.push({role: "assistant", content: reply.content, reasoning_content});
    }
    messages.push({role: "user", content: last.turn.question});
    return messages;
}

/**
 * @param {Reply} reply
 * @param {Outcome} outcome
 */
function describe(reply, {isCut, tokens, tokensPerSecond}) {
    const isInThought = reply.reasoning && !reply.content, notes = [];
    if (isCut)
        notes.push(isInThought ? "Ended before its answer" : "Cut off at the token limit");
    if (tokens !== undefined)
        notes.push(`${tokens} ${tokens === 1 ? "token" : "tokens"}`);
    if (tokensPerSecond)
        notes.push(`${tokensPerSecond.toFixed(1)} tokens/s`);
    return notes.join(" · ");
}

/**
 * @param {TurnView} view
 * @param {Reply} reply
 * @param {AbortSignal} signal
 */
async function streamReply(view, reply, signal) {
    const {canChat, thinks} = await backend.ready(signal);
    /** @param {"content"|"reasoning"} part */
    const appendTo = part => (/** @type {string} */ text) => {
        reply[part] += text;
        view.drawSoon();
    };
    reply.isContinuation = !canChat;
    const outcome = await backend.generate({
        input: canChat ? messagesFor(view) : view.turn.question,
        maxTokens: canChat ? undefined : CONTINUATION_TOKENS,
        thinks: thinks === null ? undefined : wantsThinking ?? thinks,
        signal,
        onText: appendTo("content"),
        onReasoning: appendTo("reasoning"),
    });
    reply.note = describe(reply, outcome);
}

/**
 * Adds a reply to the last turn, and returns whether it came to its end.
 * @param {TurnView} view
 */
async function addReply(view) {
    const reply = {content: "", reasoning: "", note: "", isContinuation: false};
    const controller = new AbortController();
    showError("");
    setRunning(controller);
    view.choose(view.turn.replies.push(reply) - 1);
    $("main").scrollTop = $("main").scrollHeight;
    try {
        await streamReply(view, reply, controller.signal);
        return true;
    } catch (error) {
        reply.note = controller.signal.aborted ? "Stopped" : "Interrupted";
        if (!controller.signal.aborted)
            showError(error);
        return false;
    } finally {
        follow(() => view.draw());
        setRunning(null);
    }
}

// The last question has got no reply, and returns to its field, ahead of what was typed meanwhile.
function takeBack() {
    const [view] = views.splice(-1), message = field("#message");
    view.node.remove();
    message.value = [view.turn.question, message.value].filter(Boolean).join("\n");
}

async function send() {
    const question = field("#message").value;
    if (running || !question.trim())
        return;
    field("#message").value = "";
    const view = addTurn({question, replies: [], chosen: 0});
    const hasEnded = await addReply(view);
    if (!hasEnded && !hasText(view.reply) && views.includes(view))
        takeBack();
    saveChat();
}

/**
 * If the new reply does not come to its end, the earlier one returns, and the part stays beside it.
 * @param {TurnView} view
 */
async function regenerate(view) {
    if (running)
        return;
    const earlier = view.turn.chosen;
    const hasEnded = await addReply(view);
    if (!hasEnded && !hasText(view.reply))
        view.turn.replies.pop();
    chooseReply(view, hasEnded ? view.turn.chosen : earlier);
}

// ---- Saving and erasing

/**
 * The turn as it should return after a reload, which ends the reply in progress.
 * @param {Turn} turn
 * @returns {Turn}
 */
function interrupted({question, replies}) {
    const earlier = replies.slice(0, -1), last = {...replies[earlier.length], note: "Interrupted"};
    const kept = earlier.length && !hasText(last) ? earlier : [...earlier, last];
    return {question, replies: kept, chosen: Math.max(earlier.length - 1, 0)};
}

/** @returns {Chat} */
function currentChat() {
    const turns = views.map(view => view.turn);
    if (running && turns.length)
        turns.push(...turns.splice(-1).map(interrupted));
    const system = field("#system").value, message = field("#message").value;
    return {system, message, thinks: wantsThinking, turns};
}

/** @param {Turn[]} turns */
function showTurns(turns) {
    running?.abort();
    views = [];
    $("#chat").replaceChildren();
    for (const turn of turns)
        addTurn(turn).choose(turn.chosen);
    $("main").scrollTop = $("main").scrollHeight;
}

/** @param {Chat} chat */
function showChat(chat) {
    field("#system").value = chat.system;
    field("#message").value = chat.message;
    wantsThinking = chat.thinks;
    showThinkingSwitch();
    showTurns(chat.turns);
    savedJson = JSON.stringify(currentChat());
}

function saveChat() {
    const chat = currentChat(), json = JSON.stringify(chat);
    if (json === savedJson)
        return;
    savedJson = json;
    const area = field("#keep").checked ? "localStorage" : "sessionStorage";
    const isSaved = writeChat(area, chat);
    if (!isSaved && !chat.turns.length)
        removeChat(area); // New chat must not leave the old one
    follow(() => $("#unsaved").hidden = isSaved);
}

function restoreChat() {
    const own = readTabChat(), kept = own ? null : readChat("localStorage");
    field("#keep").checked = Boolean(kept);
    showChat(own ?? kept ?? emptyChat());
    const last = views[views.length - 1];
    if (last?.reply.note === "Interrupted" && !last.turn.replies.some(hasText))
        takeBack();
}

// Another tab may have changed or erased the chat that is kept.
function followKeptChat() {
    if (!field("#keep").checked)
        return;
    const kept = readChat("localStorage"), typed = field("#message").value;
    field("#keep").checked = Boolean(kept);
    if (!kept) {
        showChat(emptyChat());
    } else if (!running) {
        showChat(kept);
        field("#message").value = typed;
    }
}

function moveChat() {
    const keep = field("#keep"), chat = currentChat();
    if (keep.checked && readChat("localStorage")?.turns.length &&
        !confirm("This browser already keeps another chat. Replace it with this one?")) {
        keep.checked = false;
    } else if (!keep.checked) {
        removeChat("localStorage");
        $("#unsaved").hidden = writeChat("sessionStorage", chat);
    } else if (writeChat("localStorage", chat)) {
        removeChat("sessionStorage");
    } else {
        keep.checked = false;
        showError("The browser's storage is full or forbidden, so the chat cannot be kept.");
    }
}

function newChat() {
    showTurns([]);
    showError("");
    saveChat();
    $("#message").focus();
}

function eraseChat() {
    removeChat("sessionStorage");
    removeChat("localStorage");
    field("#keep").checked = false;
    showChat(emptyChat());
    showError("");
    $("#unsaved").hidden = true;
    $("#settings").removeAttribute("open");
    $("#message").focus();
}

// ---- Events

/**
 * Safari marks the keys that belong to an input method only by the code 229.
 * @param {KeyboardEvent} event
 */
function isComposing(event) {
    return event.isComposing || event.keyCode === 229;
}

/**
 * A touch keyboard has no Shift+Enter, so there Enter begins a new line.
 * @param {KeyboardEvent} event
 */
function sendOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event))
        return;
    if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey)
        return;
    event.preventDefault();
    send();
}

/** @param {KeyboardEvent} event */
function stopOnEscape(event) {
    if (event.key === "Escape" && !isComposing(event) && !$("dialog[open]"))
        running?.abort();
}

/** @param {Backend} chosen */
function startPage(chosen) {
    backend = chosen;
    $("#message").onkeydown = sendOnEnter;
    document.onkeydown = stopOnEscape;
    $("#compose").onsubmit = event => {
        event.preventDefault();
        send();
    };
    $("#stop").onclick = () => running?.abort();
    $("#new").onclick = newChat;
    $("#erase").onclick = eraseChat;
    $("#keep").onchange = moveChat;
    $("#think").onchange = () => wantsThinking = field("#think").checked;
    // A phone discards a hidden tab without another event.
    onpagehide = document.onvisibilitychange = saveChat;
    onstorage = event => (event.key ?? CHAT_KEY) === CHAT_KEY && followKeptChat();
    onpageshow = event => event.persisted && followKeptChat();
    restoreChat();
}
