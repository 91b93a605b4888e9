#include "chat.h"

#include "unicode.h"

enum { BITNET, CHATML, BONSAI, LLAMA3, FALCON3 };

#define EACH_ROLE(before, after)                                                                   \
    { before "system" after, before "user" after, before "assistant" after }
#define ALL_ROLES(text)                                                                            \
    { text, text, text }

static const ChatFormat formats[] = {
    [BITNET] = {"bitnet", {"System: ", "User: ", "Assistant: "}, ALL_ROLES("<|eot_id|>"), "", true},
    [CHATML] = {"chatml", EACH_ROLE("<|im_start|>", "\n"), ALL_ROLES("<|im_end|>\n"), "", false},
    // The empty block tells the model not to think aloud.
    [BONSAI] = {"bonsai", EACH_ROLE("<|im_start|>", "\n"), ALL_ROLES("<|im_end|>\n"),
                "<think>\n\n</think>\n\n", false},
    [LLAMA3] = {"llama3", EACH_ROLE("<|start_header_id|>", "<|end_header_id|>\n\n"),
                ALL_ROLES("<|eot_id|>"), "", true},
    [FALCON3] = {"falcon3", EACH_ROLE("<|", "|>\n"), {"\n", "\n", "<|endoftext|>\n"}, "", false},
};

const ChatFormat *chat_format(int index) {
    return index < (int)COUNT(formats) ? &formats[index] : NULL;
}

const ChatFormat *chat_find(const char *name) {
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    return NULL;
}

// ---- Recognising a file's format

static Text text_key(const ChatSource *source, const char *name) {
    Text text = text_of("");
    gguf_text(source->gguf, name, &text, &(Error){0});
    return text;
}

static Text template_of(const ChatSource *source) {
    return text_key(source, "tokenizer.chat_template");
}

// Returns -1 unless the key names a token.
static int id_key(const ChatSource *source, const char *name) {
    int64_t id = -1;
    gguf_int(source->gguf, name, &id, &(Error){0});
    return id >= 0 && id < tokenizer_size(source->tokenizer) ? (int)id : -1;
}

static bool has_token(const ChatSource *source, const char *text) {
    return tokenizer_find(source->tokenizer, text_of(text)) >= 0;
}

// The format whose labels the template writes, or NULL. It does not tell Bonsai from ChatML.
static const ChatFormat *family_of(const ChatSource *source) {
    Text template = template_of(source);
    if (text_has(template, "<|im_start|>"))
        return &formats[CHATML];
    if (text_has(template, "<|start_header_id|>"))
        return &formats[LLAMA3];
    // Zephyr and Phi have the same labels, but end their turns differently.
    if (text_has(template, "<|assistant|>") && has_token(source, "<|endoftext|>") &&
        !has_token(source, "<|end|>"))
        return &formats[FALCON3];
    return NULL;
}

// What a template adds to its format.
typedef struct {
    Outline outline;
    Text system;          // the prompt for conversations that have none, inside the outline
    const char *preamble; // if set, there is always a system message, and it begins with this
} Customs;

// Llama 3.1 and later tell the model this date, unless the caller has a clock.
#define LLAMA_CUTOFF "Cutting Knowledge Date: December 2023\n"
#define LLAMA_TODAY "Today Date: "
#define LLAMA_DATE "26 Jul 2024"

// Skips all that the formats write themselves, and returns the template's first words of its own.
static const char *own_words(const char *text, const Customs *customs) {
    static const char *const known[] = {
        // clang-format off
        MARK_VALUE, MARK_PASSAGE, MARK_DEFAULT, "\n", "system", "user", "assistant", "<|im_start|>",
        "<|im_end|>", "<think>", "</think>", "<|begin_of_text|>", "<|start_header_id|>",
        "<|end_header_id|>", "<|eot_id|>", "<|endoftext|>", "<|system|>", "<|user|>",
        "<|assistant|>", LLAMA_CUTOFF, LLAMA_TODAY, LLAMA_DATE,
        // clang-format on
    };
    size_t count = COUNT(known) - (customs->preamble ? 0 : 3); // the last three are the preamble
    for (size_t i = 0; i < count;) {
        bool found = strncmp(text, known[i], strlen(known[i])) == 0;
        text += found ? strlen(known[i]) : 0;
        i = found ? 0 : i + 1;
    }
    return text;
}

// The default system prompt is a whole system turn of plain text, or else all of a passage that
// stands in for the system message.
static Text find_default_system(const Customs *customs, const ChatFormat *format) {
    const char *end = format == &formats[LLAMA3] ? "<|eot_id|>" : "<|im_end|>";
    for (const char *at = customs->outline.text; *at;) {
        bool is_default = *at++ == *MARK_DEFAULT;
        Text passage = {at, strcspn(at, PASSAGE_MARKS)};
        at += passage.size;
        Text turn = text_after(passage, format->before[SYSTEM]), text = turn.data ? turn : passage;
        Text rest = text_after(text, end);
        if (rest.data)
            text.size -= rest.size + strlen(end);
        if ((is_default || (turn.data && rest.data)) && !text_has(text, MARK_VALUE) &&
            own_words(text.data, customs) < text.data + text.size)
            return text;
    }
    return (Text){0};
}

static void read_customs(const ChatSource *source, const ChatFormat *family, Customs *customs) {
    Text eos = tokenizer_text(source->tokenizer, id_key(source, "tokenizer.ggml.eos_token_id"));
    template_outline(template_of(source), eos, &customs->outline);
    const char *text = customs->outline.text;
    bool is_dated = strstr(text, LLAMA_CUTOFF LLAMA_TODAY) && strstr(text, LLAMA_DATE);
    customs->preamble = is_dated ? LLAMA_CUTOFF LLAMA_TODAY LLAMA_DATE "\n\n" : NULL;
    customs->system =
        family == &formats[FALCON3] ? (Text){0} : find_default_system(customs, family);
}

// What follows the outline's last label for the assistant: the start of the reply. NULL if none.
static const char *reply_in(const Outline *outline, const ChatFormat *format) {
    const char *label = format->before[ASSISTANT], *reply = NULL;
    for (const char *at = outline->text; (at = strstr(at, label)) != NULL; at++)
        reply = at + strlen(label);
    return reply;
}

const ChatFormat *chat_detect(const ChatSource *source) {
    const ChatFormat *family = family_of(source);
    if (family == &formats[CHATML]) {
        Customs customs;
        read_customs(source, family, &customs);
        const char *reply = reply_in(&customs.outline, family);
        bool thinks = reply && !customs.outline.is_cut ? strstr(reply, "<think>") != NULL
                                                       : text_has(template_of(source), "</think>");
        return thinks ? &formats[BONSAI] : family;
    }
    if (family)
        return family;
    // BitNet 2B's template is not what it was trained on; with it, the model never stops.
    if (text_starts_with(text_key(source, "general.architecture"), "bitnet-") &&
        has_token(source, "<|eot_id|>"))
        return &formats[BITNET];
    // Falcon-E's files may have no template.
    bool is_falcon_e = text_is(text_key(source, "tokenizer.ggml.pre"), "falcon_e") ||
                       text_is(text_key(source, "tokenizer.ggml.pre"), "falcon-e");
    if (is_falcon_e && template_of(source).size == 0 && has_token(source, "<|im_start|>"))
        return &formats[CHATML];
    return NULL;
}

// ---- Warning of what the format leaves out

// Whether the outline has this text, perhaps with statements in the middle of it.
static bool writes(const char *outline, const char *text) {
    for (; *outline; outline++) {
        const char *at = outline, *wanted = text;
        for (; *wanted && *at == *wanted; wanted++)
            at += 1 + strspn(at + 1, PASSAGE_MARKS);
        if (!*wanted)
            return true;
    }
    return false;
}

// The only words of its own that a template may have are those of its default system prompt.
static bool check_own_words(const Customs *customs, Error *how) {
    const char *text = customs->outline.text, *words = own_words(text, customs);
    Text system = customs->system;
    while (system.data && *words) {
        const char *start = own_words(system.data, customs), *passage = words;
        size_t size = (size_t)(system.data + system.size - start);
        while (!strchr(PASSAGE_MARKS, *passage))
            passage--;
        if (*passage != *MARK_DEFAULT || strncmp(words, start, size) != 0)
            break;
        words = own_words(words + size, customs);
    }
    Text quote = {words, MIN(strcspn(words, MARK_VALUE PASSAGE_MARKS "\n"), 60)};
    return !*words || FAIL(how, "the chat template has text that bitrun may leave out: \"%.*s\"",
                           (int)utf8_valid_size(quote), words);
}

static bool check_customs(const ChatSource *source, const ChatFormat *format,
                          const Customs *customs, Error *how) {
    const char *reply = reply_in(&customs->outline, format);
    if (customs->outline.is_cut)
        return FAIL(how, "the chat template is too long to check against plain %s", format->name);
    if (!check_own_words(customs, how))
        return false;
    if (!reply || !writes(customs->outline.text, format->after[ASSISTANT]) ||
        (!*format->reply && reply[strspn(reply, MARK_VALUE PASSAGE_MARKS)]))
        return FAIL(how, "the chat template separates turns in another way than %s, which is used",
                    format->name);
    if (*format->reply && !writes(reply, format->reply))
        return FAIL(how, "the chat template opens a reply with another think block than Qwen3's "
                         "empty one, which is used");
    if (customs->preamble && text_has(template_of(source), "strftime_now"))
        return FAIL(how, "the chat template asks for today's date; " LLAMA_DATE " is used, so that "
                         "a seed gives the same text every day");
    if (strstr(format->after[USER], "<|im_end|>") && !has_token(source, "<|im_end|>"))
        return FAIL(how, "the chat template's <|im_end|> is not a token of this model; if replies "
                         "run on, make it a stop string");
    return true;
}

bool chat_differs(const ChatSource *source, Error *how) {
    const ChatFormat *format = chat_detect(source), *family = family_of(source);
    Text template = template_of(source);
    if (family) {
        Customs customs;
        read_customs(source, family, &customs);
        return !check_customs(source, format, &customs, how);
    }
    // Both of Microsoft's templates, the right one and the wrong one, have this label.
    if (!format || template.size == 0 || text_has(template, "Assistant: "))
        return false;
    set_error(how, "the chat template is not one that bitrun knows, so BitNet's own is used");
    return true;
}

// ---- Rendering. Text is collected up to the next control token and then encoded in one piece, as
// it was in training: the space after "User:" belongs to the first word.

typedef struct {
    const Tokenizer *tokenizer;
    const ChatFormat *format;
    Text template; // the file's, if it is in this format
    int trims[ROLES];
    Buffer text;
    Tokens *tokens;
    Error *error;
} Renderer;

static bool flush(Renderer *r) {
    Text text = {r->text.data, r->text.size};
    r->text.size = 0;
    return tokenizer_encode(r->tokenizer, text, false, r->tokens, r->error);
}

static bool put_markup(Renderer *r, const char *markup) {
    for (size_t size; *markup; markup += size) {
        bool tag = strncmp(markup, "<|", 2) == 0;
        size = tag ? (size_t)(strstr(markup, "|>") + 2 - markup) : 1;
        int id = tag ? tokenizer_find(r->tokenizer, (Text){markup, size}) : -1;
        // Falcon3's labels are plain text, as are those of a fine-tune that added no tokens.
        if (tag && id < 0 && r->format != &formats[FALCON3] && r->template.size == 0)
            return FAIL(r->error, "the chat format %s needs a token %.*s, which this model lacks",
                        r->format->name, (int)size, markup);
        if (id >= 0 ? !flush(r) || !tokens_push(r->tokens, id, r->error)
                    : !buffer_add(&r->text, (Text){markup, size}, r->error))
            return false;
    }
    return true;
}

static Text trimmed(Text text, int ends) {
    size_t start = ends & TRIM_START ? text.size : 0, end = ends & TRIM_END ? 0 : text.size, size;
    for (size_t at = 0; ends && at < text.size; at += size)
        if (unicode_class(utf8_decode((Text){text.data + at, text.size - at}, &size)) !=
            CHAR_SPACE) {
            start = MIN(start, at);
            end = MAX(end, at + size);
        }
    return (Text){text.data + start, end > start ? end - start : 0};
}

// Qwen3's template, and those like it, keep only what an earlier reply says after its think block.
static Text without_thinking(const Renderer *r, Text reply) {
    if (!text_has(reply, "</think>") || !(text_has(r->template, "split('</think>')[-1]") ||
                                          text_has(r->template, "split(\"</think>\")[-1]")))
        return reply;
    while (text_has(reply, "</think>"))
        reply = text_after(reply, "</think>");
    while (text_starts_with(reply, "\n"))
        reply = text_after(reply, "\n");
    return reply;
}

static bool put_turn(Renderer *r, int role, const char *preamble, Text text) {
    return put_markup(r, r->format->before[role]) && put_markup(r, preamble ? preamble : "") &&
           buffer_add(&r->text, text, r->error) && put_markup(r, r->format->after[role]);
}

static bool put_message(Renderer *r, const bitrun_message *message, const char *preamble) {
    static const char *const names[ROLES] = EACH_ROLE("", "");
    Text text = text_of(message->text);
    for (int role = 0; role < ROLES; role++)
        if (strcmp(message->role, names[role]) == 0) {
            text = role == ASSISTANT ? without_thinking(r, text) : text;
            return put_turn(r, role, preamble, trimmed(text, r->trims[role]));
        }
    return FAIL(r->error, "a message's role is \"%s\", not system, user or assistant",
                message->role);
}

// The template's customs hold for a format that was named too, if it has the template's labels.
static void adopt_customs(Renderer *r, const ChatSource *source, Customs *customs) {
    const ChatFormat *family = family_of(source);
    bool adopts = family && strcmp(family->before[USER], r->format->before[USER]) == 0;
    if (adopts) {
        read_customs(source, family, customs);
        r->template = template_of(source);
    }
    for (int role = 0; role < ROLES; role++)
        r->trims[role] = adopts ? customs->outline.trims[role] : r->format->trim * TRIM_BOTH;
}

bool chat_render(const ChatSource *source, const ChatFormat *format, const bitrun_message *messages,
                 int count, Tokens *tokens, Error *error) {
    if (!format)
        return FAIL(error, "this model has no chat format that bitrun knows");
    Renderer r = {source->tokenizer, format, .tokens = tokens, .error = error};
    Customs customs = {0};
    adopt_customs(&r, source, &customs);
    int bos = tokenizer_bos(source->tokenizer);
    if (bos < 0 && customs.outline.writes_bos)
        bos = id_key(source, "tokenizer.ggml.bos_token_id");
    bool ok = bos < 0 || tokens_push(tokens, bos, error);
    bool has_system = count > 0 && strcmp(messages[0].role, "system") == 0;
    if (!has_system && (customs.system.data || customs.preamble))
        ok = ok && put_turn(&r, SYSTEM, customs.preamble,
                            customs.system.data ? customs.system : text_of(""));
    for (int i = 0; ok && i < count; i++)
        ok = put_message(&r, &messages[i], i == 0 && has_system ? customs.preamble : NULL);
    ok = ok && put_markup(&r, format->before[ASSISTANT]) && put_markup(&r, format->reply) &&
         flush(&r);
    free(r.text.data);
    return ok;
}
