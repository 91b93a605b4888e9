// What the page shows while a model is being opened.

function addProgress() {
    const stage = element("span", [], {id: "stage", role: "status"});
    const percent = element("span", [], {id: "percent"});
    const bar = element("progress", [], {"aria-labelledby": stage.id});
    const progress = element("div", [stage, percent, bar], {class: "muted"});
    const cancel = button("Cancel", () => opening?.controller.abort(), {id: "cancel"});
    const loading = element("div", [progress, cancel], {id: "loading", class: "row", hidden: ""});
    const warnings = element("div", [], {id: "warnings", class: "muted", hidden: ""});
    $("#compose").before(warnings, loading);
}

/** @param {boolean} isLoading */
function setLoading(isLoading) {
    if (!isLoading)
        opening = null;
    follow(() => $("#loading").hidden = !isLoading);
    $("#choose").toggleAttribute("disabled", isLoading);
    if ([document.body, $("#choose"), $("#cancel")].some(node => node === document.activeElement))
        $("#message").focus();
}

/**
 * @param {string} text
 * @param {?number} done from 0 to 1; null if it is unknown
 */
function showProgress(text, done) {
    patch($("#stage"), [text]);
    patch($("#percent"), [done === null ? "" : ` ${Math.floor(100 * done)}%`]);
    if (done === null)
        $("progress").removeAttribute("value");
    else
        $("progress").setAttribute("value", String(done));
}
