// The dialog in which a model is chosen.

function picker() {
    return /** @type {HTMLDialogElement} */ ($("dialog"));
}

/** @param {number} bytes */
function formatBytes(bytes) {
    if (bytes >= 1e9)
        return `${(bytes / 1e9).toFixed(1)} GB`;
    return `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

/**
 * @param {string} text
 * @param {() => void} action
 * @param {Record<string, string>} attributes
 */
function button(text, action, attributes = {}) {
    return Object.assign(element("button", [text], attributes), {onclick: action});
}

/**
 * @param {string} name
 * @param {string} facts
 * @param {HTMLElement[]} buttons
 */
function offerRow(name, facts, buttons) {
    const text = element("div", [name, element("div", [facts], {class: "muted"})]);
    return element("div", [text, ...buttons],
                   {class: "row offer", role: "group", "aria-label": name});
}

/** @param {[string, number]} demo */
function demoRow([name, megabytes]) {
    const open = () => beginOpening(name, signal => openDemo(name, signal));
    return offerRow(name, "", [button(`Open ${megabytes} MB`, open)]);
}

/** @param {Offer} offer */
function hubRow(offer) {
    const {name, bytes, licence, megabytes = 0} = offer;
    const open = () => beginOpening(name, signal => openOffer(offer, true, signal));
    const facts = `Needs ${formatBytes(megabytes * 1e6)} · ${licence}`;
    return offerRow(name, facts, [button(`Download ${formatBytes(bytes)}`, open)]);
}

/** @param {Offer} offer */
function keptRow(offer) {
    const open = () => beginOpening(offer.name, signal => openOffer(offer, false, signal));
    const remove = async () => {
        await deleteKept(offer);
        await showPicker();
        $("#close").focus();
    };
    const buttons = [button("Delete", remove), button("Open", open, {class: "primary"})];
    return offerRow(offer.name, formatBytes(offer.bytes), buttons);
}

function fileRow() {
    const input =
        /** @type {HTMLInputElement} */ (element("input", [], {type: "file", hidden: ""}));
    input.onchange = () => {
        const file = input.files?.[0], name = file?.name.replace(/\.gguf$/i, "") ?? "";
        if (file)
            beginOpening(name, signal => openFile(name, file, signal));
    };
    const choose = button("Choose a file", () => input.click());
    return offerRow("A GGUF file", "It is not uploaded", [choose, input]);
}

/**
 * @param {string} title
 * @param {string} text
 * @param {HTMLElement[]} rows
 */
function section(title, text, rows) {
    const head = [element("h3", [title]), element("p", [text], {class: "muted"})];
    return element("section", rows.length ? [...head, ...rows] : []);
}

/** @param {Offer[]} offers */
function hubSection(offers) {
    const fitting = offers.filter(({megabytes = 0}) => megabytes <= megabytesAvailable());
    const hosts = new Set(fitting.map(({url = ""}) => url.split("/")[2]));
    const about = `From ${[...hosts].join(", ")}, with the memory that each needs.`;
    const rows = fitting.map(hubRow), rest = offers.length - fitting.length;
    const tooLarge =
        `${rest} ${rest === 1 ? "model is" : "models are"} too large for this browser.`;
    if (rest)
        rows.push(element("p", [tooLarge], {class: "muted"}));
    return section("Chat models", hosts.size ? about : "", rows);
}

async function showPicker() {
    const kept = await listKept();
    const aboutDemos = "Tiny models that cannot chat. They continue Shakespeare.";
    const sections = [
        section("Downloaded", "", kept.map(keptRow)),
        section("Demos", aboutDemos, [...DEMOS].map(demoRow)),
        section("Your own", "", [fileRow()]),
        hubSection(catalog.filter(offer => !kept.includes(offer))),
    ];
    $("#offers").replaceChildren(...sections);
    if (!picker().open)
        picker().showModal();
}

// The name of the model becomes the button that opens the picker.
function addPicker() {
    const title = element("h2", ["Choose a model"], {id: "picker-title"});
    const close = button("Close", () => picker().close(), {id: "close"});
    const head = element("div", [title, close], {class: "row spread"});
    const promise = element("p", ["It runs in this tab. What you write never leaves your device."]);
    const offers = element("div", [], {id: "offers"});
    document.body.append(element("dialog", [head, promise, offers], {"aria-labelledby": title.id}));
    const choose = button("", showPicker, {id: "choose", "aria-haspopup": "dialog"});
    choose.append(element("span", ["Model: "], {class: "unseen"}), $("#model"));
    $("#new").before(choose);
}
