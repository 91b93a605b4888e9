// Whatever the model or the server says enters the page as text nodes, never as markup.
const $ = (selector, parent = document) => parent.querySelector(selector);

let messages = []; // the finished turns, without the system prompt
let running = null; // the AbortController of the reply in progress

// ---- The server

// Paths are relative, so that the page also works in a folder of a reverse proxy.
async function call(path, options) {
  const key = $("#key").value.trim();
  const headers = new Headers({ "Content-Type": "application/json" });
  if (key) headers.set("Authorization", `Bearer ${key}`);
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  $("#login").hidden = response.status !== 401;
  if (response.ok) return response;
  if (response.status === 401)
    throw new Error(key ? "The server refused this API key." : "The server needs an API key.");
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

// Yields each event of a stream. A read may end anywhere, even inside a character.
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("The connection ended before the reply did.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter(line => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

// ---- The view

function showError(text) {
  $("#error").textContent = text;
  $("#error").hidden = !text;
}

function setRunning(controller) {
  const hadFocus = document.activeElement.matches("#send, #stop");
  running = controller;
  $("#send").hidden = Boolean(running);
  $("#stop").hidden = !running;
  $("#chat").setAttribute("aria-busy", Boolean(running));
  if (hadFocus) $(running ? "#stop" : "#send").focus();
}

// The view follows new text, unless the reader has scrolled up.
function follow(change) {
  const main = $("main");
  const wasAtEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  change();
  if (wasAtEnd) main.scrollTop = main.scrollHeight;
}

function addTurn(question) {
  const turn = document.createElement("article");
  turn.append($("#turn").content.cloneNode(true));
  $(".user", turn).textContent = question;
  $("#chat").append(turn);
  $("main").scrollTop = $("main").scrollHeight;
  return turn;
}

function addDelta(turn, { content, reasoning_content }) {
  if (reasoning_content) {
    $("details", turn).hidden = false;
    $(".reasoning", turn).append(reasoning_content);
  }
  if (content) $(".answer", turn).append(content);
}

function describe(turn, timings, finishReason) {
  const isInThought = !$("details", turn).hidden && !$(".answer", turn).textContent;
  const cut = isInThought ? "Ended before its answer" : "Cut off at the token limit";
  const notes = finishReason === "length" ? [cut] : [];
  if (timings) {
    notes.push(`${timings.predicted_n} ${timings.predicted_n === 1 ? "token" : "tokens"}`);
    if (timings.predicted_per_second)
      notes.push(`${timings.predicted_per_second.toFixed(1)} tokens/s`);
  }
  return notes.join(" · ");
}

// ---- The conversation

// Streams a reply into the turn, and returns the note that goes under it.
async function streamReply(turn, question, signal) {
  const system = $("#system").value;
  const first = system.trim() ? [{ role: "system", content: system }] : [];
  const body = JSON.stringify({ messages: [...first, ...messages, question], stream: true });
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  let timings, finishReason;
  for await (const event of events(response)) {
    const choice = event.choices[0];
    follow(() => addDelta(turn, choice?.delta ?? {}));
    timings = event.timings ?? timings;
    finishReason = choice?.finish_reason ?? finishReason;
  }
  return describe(turn, timings, finishReason);
}

// What is on the screen is what the model sees next time, a partial reply included.
function keepTurn(turn, question, note) {
  const reply = { role: "assistant", content: $(".answer", turn).textContent };
  if (!$("details", turn).hidden) reply.reasoning_content = $(".reasoning", turn).textContent;
  messages.push(question, reply);
  follow(() => ($(".note", turn).textContent = note));
}

// The question returns to its field, ahead of anything that was typed meanwhile.
function takeBack(turn, question) {
  turn.remove();
  $("#message").value = [question.content, $("#message").value].filter(Boolean).join("\n");
}

async function send() {
  const question = { role: "user", content: $("#message").value };
  if (running || !question.content.trim()) return;
  $("#message").value = "";
  showError("");
  const turn = addTurn(question.content);
  setRunning(new AbortController());
  try {
    const note = await streamReply(turn, question, running.signal);
    if (turn.isConnected) keepTurn(turn, question, note);
  } catch (error) {
    if (!turn.isConnected) return; // a new chat has begun
    if (!running.signal.aborted) follow(() => showError(error.message));
    if ($(".answer", turn).textContent || $(".reasoning", turn).textContent)
      keepTurn(turn, question, running.signal.aborted ? "Stopped" : "Interrupted");
    else takeBack(turn, question);
  } finally {
    setRunning(null);
  }
}

function newChat() {
  running?.abort();
  messages = [];
  $("#chat").replaceChildren();
  showError("");
  $("#message").focus();
}

// A phone discards tabs in the background, so the chat outlives a reload. It stays in this tab, and
// goes when that is closed. The key is never stored.
function storeChat() {
  const turns = [...$("#chat").children].map(turn => ({
    question: $(".user", turn).textContent,
    reasoning_content: $(".reasoning", turn).textContent,
    content: $(".answer", turn).textContent,
    note: running && !turn.nextSibling ? "Interrupted" : $(".note", turn).textContent,
  }));
  const chat = { version: 1, system: $("#system").value, message: $("#message").value, turns };
  try {
    sessionStorage.setItem("chat", JSON.stringify(chat));
  } catch {} // storage may be full or forbidden
}

function restoreChat() {
  let chat;
  try {
    chat = JSON.parse(sessionStorage.getItem("chat"));
  } catch {}
  if (chat?.version !== 1) return;
  $("#system").value = chat.system;
  $("#message").value = chat.message;
  for (const stored of chat.turns) {
    const turn = addTurn(stored.question);
    const question = { role: "user", content: stored.question };
    addDelta(turn, stored);
    if (stored.content || stored.reasoning_content) keepTurn(turn, question, stored.note);
    else takeBack(turn, question);
  }
}

async function connect() {
  try {
    const models = await (await call("v1/models")).json();
    $("#model").textContent = models.data[0].id;
    showError("");
    $("#message").focus();
  } catch (error) {
    showError(error.message);
    $("#key").focus();
  }
}

// Safari marks the keys that belong to an input method only by the code 229.
const isComposing = event => event.isComposing || event.keyCode === 229;

// A touch keyboard has no Shift+Enter, so there Enter begins a new line.
$("#message").onkeydown = event => {
  if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
  if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  send();
};
document.onkeydown = event => {
  if (event.key === "Escape" && !isComposing(event)) running?.abort();
};
$("#compose").onsubmit = event => {
  event.preventDefault();
  send();
};
$("#login").onsubmit = event => {
  event.preventDefault();
  connect();
};
$("#stop").onclick = () => running?.abort();
$("#new").onclick = newChat;
onpagehide = document.onvisibilitychange = storeChat;
restoreChat();
connect();
