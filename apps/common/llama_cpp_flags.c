// A flag is ignored only if leaving it out gives the text that its user asked for. Since these
// flags store nothing, unrelated ones share a row.
#include "flags.h"

#define ALONE .ignored = IGNORED_ALONE
#define VALUE .ignored = IGNORED_WITH_VALUE
#define SWITCH .ignored = IGNORED_WITH_SWITCH

const Flag llama_cpp_flags[] = {
    // GPUs
    {{"-ngl", "--n-gpu-layers", "--gpu-layers", "-dev", "--device"}, VALUE},
    {{"-sm", "--split-mode", "-ts", "--tensor-split", "-mg", "--main-gpu"}, VALUE},
    {{"-ot", "--override-tensor", "-ncmoe", "--n-cpu-moe"}, VALUE},
    {{"-fitt", "--fit-target", "-fitc", "--fit-ctx"}, VALUE},
    {{"-kvo", "--kv-offload", "-nkvo", "--no-kv-offload"}, ALONE},
    {{"--op-offload", "--no-op-offload", "-cmoe", "--cpu-moe", "--no-host"}, ALONE},

    // Speed and memory
    {{"-fa", "--flash-attn", "-fit", "--fit"}, SWITCH},
    {{"-tb", "--threads-batch", "-ub", "--ubatch-size"}, VALUE},
    {{"-C", "--cpu-mask", "-Cr", "--cpu-range", "--cpu-strict", "--numa"}, VALUE},
    {{"-Cb", "--cpu-mask-batch", "-Crb", "--cpu-range-batch", "--cpu-strict-batch"}, VALUE},
    {{"-ctxcp", "--ctx-checkpoints", "--swa-checkpoints", "-cram", "--cache-ram"}, VALUE},
    {{"-kvu", "--kv-unified", "-no-kvu", "--no-kv-unified", "--check-tensors"}, ALONE},
    {{"-bs", "--backend-sampling"}, ALONE},
    {{"--prio", "--prio-batch", "--poll", "--poll-batch", "-dt", "--defrag-thold"}, VALUE},
    {{"--mlock", "-dio", "--direct-io", "-ndio", "--no-direct-io", "--swa-full"}, ALONE},
    {{"--warmup", "--no-warmup", "--repack", "-nr", "--no-repack", "--prompt-cache-all"}, ALONE},

    // Drafts change no text, and bitrun chooses their source and length by itself.
    {{"--spec-type", "--spec-draft-p-min", "--draft-p-min"}, VALUE},
    {{"--spec-draft-n-max", "--spec-draft-n-min", "--draft", "--draft-max", "--draft-min"}, VALUE},

    // The terminal and the log
    {{"-co", "--color", "--log-colors"}, SWITCH},
    {{"--simple-io", "--perf", "--no-perf", "--show-timings", "--no-show-timings"}, ALONE},
    {{"-v", "--verbose", "--log-verbose", "--verbose-prompt", "--offline"}, ALONE},
    {{"--log-prefix", "--no-log-prefix", "--log-timestamps", "--no-log-timestamps"}, ALONE},
    {{"-lv", "--verbosity", "--log-verbosity"}, VALUE},

    // The chat format is recognised either way, and a continuation never shifts its context.
    {{"--jinja", "--no-jinja", "--no-context-shift"}, ALONE},
    {{"--keep"}, VALUE},

    // Features that bitrun lacks, with the value that turns each off.
    {{"--typical", "--typical-p", "--tfs"}, .neutral = "1"},
    {{"--mirostat", "--dry-multiplier", "--xtc-probability", "--dynatemp-range"}, .neutral = "0"},
    {{"--top-nsigma", "--top-n-sigma", "--adaptive-target"}, .neutral = "-1"},
    {{"-gan", "--grp-attn-n"}, .neutral = "1"},
    {{"--rope-freq-base", "--rope-freq-scale"}, .neutral = "0"}, // which means the model's own
    {{"--embd-normalize"}, .neutral = "2"},                      // which means unit length
    {{"--samplers"},
     .neutral = "penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature"},
    {{"--sampler-seq", "--sampling-seq"}, .neutral = "edskypmxt"}, // the same, by letters
    {{"--in-prefix", "--in-suffix", "--grammar", "--reasoning-budget-message"}, .neutral = ""},

    // Settings of those features, which do nothing while the features are off.
    {{"--mirostat-lr", "--mirostat-ent", "--xtc-threshold", "--dynatemp-exp"}, VALUE},
    {{"--dry-base", "--dry-allowed-length", "--dry-penalty-last-n"}, VALUE},
    {{"--dry-sequence-breaker", "--adaptive-decay", "-gaw", "--grp-attn-w"}, VALUE},
    {{"--no-mmproj", "--no-mmproj-auto"}, ALONE},
    {{"--image-min-tokens", "--image-max-tokens"}, VALUE}, // PrismML's launcher always has one

    // An unknown flag is refused too. These get a reason, in place of a guess at a typing error.
    {{"-mm", "--mmproj", "-mmu", "--mmproj-url", "--image"}, .lacking = "vision"},
    {{"--mmproj-offload", "--no-mmproj-offload"}, .lacking = "vision"},
    {{"-md", "--model-draft", "--spec-draft-model", "-ngld", "--spec-draft-ngl"},
     .lacking = "draft models"},
    {{"--kv-mean-center"}, .lacking = "4-bit KV cache"},
    {{"--chat-template-file"}, .lacking = "Jinja"},
    {{"--ssl-key-file", "--ssl-cert-file"}, .lacking = "TLS"},
    {{"--context-shift"}, .lacking = "context shift"},
    {.names = {NULL}},
};
