// A question and its replies, on the screen.

/**
 * @typedef {object} Reply
 * @property {string} content as the model wrote it
 * @property {string} reasoning
 * @property {string} note the line under it
 * @property {boolean} isContinuation of the question, by a model without a chat format
 *
 * @typedef {object} Turn
 * @property {string} question
 * @property {Reply[]} replies each Regenerate adds one
 * @property {number} chosen the index of the reply that is shown, and that the model sees
 */

class TurnView {
    /** @param {Turn} turn */
    constructor(turn) {
        this.turn = turn;
        const template = /** @type {HTMLTemplateElement} */ ($("#turn"));
        this.node = element("article", [template.content.cloneNode(true)]);
        this.showMarkdown = markdownView($(".answer", this.node));
        this.timer = 0;
        this.drawingTime = 0;
        $(".user", this.node).textContent = turn.question;
        $(".copy", this.node).onclick = () => copy($(".copy", this.node), this.reply.content);
        $(".answer", this.node).onclick = copyCode;
    }

    get reply() {
        return this.turn.replies[this.turn.chosen];
    }

    /** @param {number} index */
    choose(index) {
        const count = this.turn.replies.length;
        this.turn.chosen = (index + count) % count;
        this.showMarkdown = markdownView($(".answer", this.node));
        $(".versions", this.node).hidden = count < 2;
        $(".version", this.node).textContent = `${this.turn.chosen + 1}/${count}`;
        this.draw();
    }

    draw() {
        clearTimeout(this.timer);
        this.timer = 0;
        const {content, reasoning, note, isContinuation} = this.reply;
        $("details", this.node).hidden = !reasoning;
        $(".copy", this.node).hidden = !content;
        patch($(".reasoning", this.node), [reasoning]);
        patch($(".note", this.node), [note]);
        if (isContinuation)
            patch($(".answer", this.node), [tree("p", [content])]);
        else
            this.showMarkdown(content);
    }

    // However long a block grows, drawing takes at most a tenth of the time from the model.
    drawSoon() {
        if (this.timer)
            return;
        this.timer = setTimeout(() => {
            const start = performance.now();
            follow(() => this.draw());
            this.drawingTime = performance.now() - start;
        }, Math.max(30, 10 * this.drawingTime));
    }
}

/** @param {Event} event a click anywhere in an answer */
function copyCode({target}) {
    if (target instanceof HTMLElement && target.matches(".copy-code"))
        copy(target, target.closest("figure")?.querySelector("code")?.textContent ?? "");
}
