// What a Worker runs. The first one holds the model, and starts the others as its threads.
import {Engine} from "./engine.js";
import {serve} from "./host.js";
import {runHelper} from "./module.js";

const engine = new Engine();

serve({
    runHelper,
    open: (report, source, options) => engine.open(report, source, options),
    begin: (_, id, prompt, options) => engine.begin(id, prompt, options),
    step: (_, id) => engine.step(id),
    end: (_, id) => engine.end(id),
    logits: (_, text) => engine.logits(text),
    memoryBytes: () => engine.memoryBytes(),
});
