// chat/'s part of bitrun.h: how a model chats, and conversations to token ids. It also gives the
// core its hooks, so a program that formats a chat has them linked in, even from a static library.
#include "engine/library.h"

#include "reply.h"

// ---- A model's chat

// The recommended sampling settings: the file's keys, and for qwen35 PrismML's values where the
// file has none.
static Sampling sampling_of_reply(const Gguf *gguf, bool thinks) {
    Sampling s = DEFAULT_SAMPLING;
    if (!text_is(text_key(gguf, "general.architecture"), "qwen35"))
        return sampling_with_keys(s, gguf);
    // The models' names are not reliable, but the first Bonsai 27B has no rotations.
    bool is_bonsai2 = gguf_key(gguf, "prism.hadamard.version") != NULL;
    int64_t layers = 0; // those of 27B have 64
    gguf_int(gguf, "qwen35.block_count", &layers, &(Error){""});
    s.top_k = 20;
    s.min_p = 0;
    s.temperature = is_bonsai2 ? 1 : 0.7;
    s.presence_penalty = is_bonsai2 && layers < 64 ? 1 : 0;
    s = sampling_with_keys(s, gguf);
    // The keys of a Bonsai 2 file are for thinking, its default, and do not suit a direct answer.
    if (is_bonsai2 && !thinks) {
        s.temperature = 0.7;
        s.top_p = 0.8;
        s.presence_penalty = 1.5;
    }
    return s;
}

static bool open_chat(bitrun_model *model, const char *name, Error *error) {
    if (!model->chat_model && !(model->chat_model = calloc(1, sizeof *model->chat_model)))
        return out_of_memory(error);
    ChatModel *chat = model->chat_model;
    ChatSource source = {&model->model.gguf, model->tokenizer};
    for (int thinks = 0; thinks < 2; thinks++)
        chat->sampling[thinks] = sampling_of_reply(source.gguf, thinks);
    chat->format = name ? NULL : chat_detect(&source);
    for (int i = 0; name && chat_format(i); i++)
        if (strcmp(name, chat_format(i)->name) == 0)
            chat->format = chat_format(i);
    chat->thinking = chat_thinking(&source, chat->format);
    if (name)
        return chat->format || FAIL_AS(ARGUMENT, error, "there is no chat format \"%s\"", name);
    if (chat->format)
        chat_check(&source, chat->format, &chat->warning);
    return true;
}

static const char *chat_info(const bitrun_model *model, const char *key) {
    const ChatModel *chat = model->chat_model;
    const ChatFormat *format = chat->format;
    const char *reasoning[] = {[THINKS_IF_ASKED] = "off", [THINKS_BY_DEFAULT] = "on"};
    const struct {
        const char *key, *value;
    } facts[] = {
        {"chat_format", format ? format->name : NULL},
        {"chat_warning", chat->warning.message[0] ? chat->warning.message : NULL},
        {"reasoning", reasoning[chat->thinking]},
        {"reasoning_effort", format && format->efforts ? format->efforts[0].name : NULL},
        {"preserve_thinking", format && format->kept_reasoning == KEEP_ALL_REASONING ? "on" : NULL},
        {"tool_format", chat_tool_format(model->tokenizer, format)},
    };
    for (size_t i = 0; i < COUNT(facts); i++)
        if (strcmp(key, facts[i].key) == 0)
            return facts[i].value;
    return NULL;
}

bool chat_is_to_think(const ChatModel *chat, const bitrun_options *options) {
    if (options->reasoning < 0)
        return chat->thinking == THINKS_BY_DEFAULT;
    return options->reasoning && chat->thinking != THINKS_NEVER;
}

const ChatHooks *chat_hooks(void) {
    static const ChatHooks hooks = {
        .markup_of = chat_markup_of,
        .open = open_chat,
        .info = chat_info,
        .find_turns = chat_find_turns,
        .interrupts = chat_interrupts,
        .check_options = chat_reply_check,
        .begin_reply = chat_reply_begin,
        .steer = chat_reply_steer,
        .accept = chat_reply_accept,
        .cut_off = chat_reply_cut_off,
        .free_reply = chat_reply_free,
    };
    return &hooks;
}

// ---- Conversations

const char *bitrun_chat_format_name(int index) {
    return chat_format(index) ? chat_format(index)->name : NULL;
}

int bitrun_format_chat_with(const bitrun_model *model, const bitrun_message *messages, int count,
                            const bitrun_options *given, int *ids, int capacity, Error *error) {
    error = OR_UNSEEN(error);
    bitrun_options options;
    if (!read_options(&options, given, error))
        return -1;
    Json *tools = options.tools ? tools_parse(options.tools, error) : NULL;
    if (options.tools && !tools)
        return -1;
    Tokens tokens = {ids, .capacity = (size_t)MAX(capacity, 0), .is_fixed = true};
    ChatSource source = {&model->model.gguf, model->tokenizer};
    ChatRequest request = {.messages = messages,
                           .count = count,
                           .thinks = chat_is_to_think(model->chat_model, &options),
                           .effort = options.reasoning_effort,
                           .tools = tools && tools->count > 0 ? tools : NULL,
                           .continues = options.continue_reply,
                           .preserve_thinking = options.preserve_thinking};
    bool ok = file_unchanged(&model->model.file, error) && // the template is read from it
              chat_render(&source, model->chat_model->format, &request, &tokens, error);
    json_free(tools);
    return ok ? count_for_caller(tokens, error) : -1;
}

int bitrun_format_chat(const bitrun_model *model, const bitrun_message *messages, int count,
                       int *ids, int capacity, Error *error) {
    return bitrun_format_chat_with(model, messages, count, NULL, ids, capacity, error);
}
