// Chat templates in the styles that models use, against what Jinja 3.1 makes of them with
// transformers' settings and enable_thinking false.
#include "test.h"

#include "exercise.h"
#include "gguf_builder.h"

static Error error;

// Tokens 0 to 255 are the bytes, and these follow. The expected texts have `sign` for short.
static const struct {
    const char *text, *sign;
} tags[] = {
    {"<s>", "<s>"},
    {"<|im_end|>", "]"},
    {"<|im_start|>", "["},
    {"<|start_header_id|>", "("},
    {"<|end_header_id|>", ")"},
    {"<|eot_id|>", "$"},
    {"<|endoftext|>", "<|endoftext|>"},
    {"<think>", "<think>"},
    {"</think>", "</think>"},
};

// A NULL template leaves its key out. The other two have defaults.
typedef struct {
    const char *template, *architecture, *split;
    bool lacks_chatml_tokens;
} Recipe;

static bitrun_model *open_model(Recipe recipe) {
    enum { SIZE = 256 + COUNT(tags) };
    char bytes[256][3];
    const char *tokens[SIZE];
    int32_t types[SIZE];
    for (int id = 0; id < SIZE; id++) {
        if (id < 256)
            spell_byte(bytes[id], id);
        tokens[id] = id < 256 ? bytes[id] : tags[id - 256].text;
        types[id] = id < 256 ? 1 : 3;
        if (recipe.lacks_chatml_tokens && strstr(tokens[id], "<|im_"))
            tokens[id] = "<reserved>";
    }
    Builder builder = {0};
    builder_text(&builder, "general.architecture",
                 recipe.architecture ? recipe.architecture : "llama");
    builder_text(&builder, "tokenizer.ggml.model", "gpt2");
    builder_text(&builder, "tokenizer.ggml.pre", recipe.split ? recipe.split : "qwen2");
    builder_array(&builder, "tokenizer.ggml.tokens", GGUF_STRING, tokens, SIZE);
    builder_array(&builder, "tokenizer.ggml.token_type", GGUF_I32, types, SIZE);
    builder_array(&builder, "tokenizer.ggml.merges", GGUF_STRING, NULL, 0);
    builder_int(&builder, "tokenizer.ggml.bos_token_id", GGUF_U32, 256);
    builder_int(&builder, "tokenizer.ggml.eos_token_id", GGUF_U32, 257);
    if (recipe.template)
        builder_text(&builder, "tokenizer.chat_template", recipe.template);
    Bytes file = builder_finish(&builder);
    bitrun_model *model;
    require(open_bytes(&model, file.data, file.size, &error), error.message);
    free(file.data);
    return model;
}

static const bitrun_message talk[] = {
    {"system", "Be brief."},
    {"user", "Hi"},
    {"assistant", "<think>Hm.</think>\nHo"},
    {"user", " Bye\n"},
};

static void check_text(const bitrun_model *model, const bitrun_message *messages, int count,
                       const char *expected) {
    Tokens tokens = {0};
    Buffer got = {0};
    CHECKF(chat_render(&(ChatSource){&model->model.gguf, model->tokenizer}, model->chat,
                       &(ChatRequest){.messages = messages, .count = count}, &tokens, &error),
           "%s", error.message);
    for (size_t i = 0; i < tokens.count; i++) {
        int id = tokens.ids[i];
        buffer_add(&got,
                   id < 256 ? tokenizer_text(model->tokenizer, id) : text_of(tags[id - 256].sign),
                   &error);
    }
    CHECKF(got.data && strcmp(got.data, expected) == 0, "expected \"%s\", got \"%s\"", expected,
           got.data ? got.data : "");
    free(got.data);
    free(tokens.ids);
}

// `warning` is a part of the message, or NULL if there must be none.
static void check_format(Recipe recipe, const char *name, const char *warning) {
    bitrun_model *model = open_model(recipe);
    const ChatFormat *format = model->chat;
    CHECKF(!name || format == chat_find(name), "expected %s, got %s", name ? name : "",
           format ? format->name : "none");
    error = model->chat_warning;
    bool differs = error.message[0];
    CHECKF(warning ? differs && strstr(error.message, warning) : !differs, "expected %s, got %s",
           warning ? warning : "no warning", differs ? error.message : "no warning");
    close_bytes(model);
}

#define TURNS                                                                                      \
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% "              \
    "endfor %}"
#define ASK "{{ '<|im_start|>assistant\\n' }}"
#define LLAMA_TURNS                                                                                \
    "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ "               \
    "m.content }}<|eot_id|>{% endfor %}"
#define LLAMA_ASK "{{ '<|start_header_id|>assistant<|end_header_id|>\\n\\n' }}"
#define IF_NO_SYSTEM "{% if messages[0].role != 'system' %}"

static const struct {
    const char *format, *template;
    const char *first, *whole; // "Hi" alone, and all of `talk`
} followed[] = {
    // Escapes, and a quote of the other kind.
    {"chatml",
     IF_NO_SYSTEM
     "{{ \"<|im_start|>system\\nYou're \\\"Bo\\\" {ok} <3.<|im_end|>\\n\" }}{% endif %}" TURNS ASK,
     "[system\nYou're \"Bo\" {ok} <3.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // Plain text, between indented statements.
    {"chatml",
     "  {% if messages[0].role != 'system' %}\n<|im_start|>system\nI help.<|im_end|>\n  "
     "{% endif %}\n" TURNS ASK,
     "[system\nI help.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // Strings that are joined.
    {"chatml",
     "{% for m in messages %}{% if loop.first and m['role'] != 'system' %}{{ "
     "'<|im_start|>system\n' + 'It\\'s ' ~ 'me.' + eos_token + '\n' }}{% endif %}{% "
     "endfor %}" TURNS ASK,
     "[system\nIt's me.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // A variable, set in an else branch.
    {"chatml",
     "{% if messages[0]['role'] == 'system' %}{% set s = messages[0]['content'] %}{% set "
     "messages = messages[1:] %}{% else %}{% set s = 'I help.' %}{% endif "
     "%}<|im_start|>system\n{{ s }}<|im_end|>\n" TURNS ASK,
     "[system\nI help.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // A conditional expression.
    {"chatml",
     "{% set has = messages[0].role == 'system' %}{% set system = messages[0].content if "
     "has else 'I help.' %}{% set messages = messages[1:] if has else messages %}{{ "
     "'<|im_start|>system\\n' + system + '<|im_end|>\\n' }}" TURNS ASK,
     "[system\nI help.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // A message that is put before the others.
    {"chatml",
     IF_NO_SYSTEM
     "{% set messages = [{'role': 'system', 'content': 'I help.'}] + messages %}{% endif "
     "%}" TURNS ASK,
     "[system\nI help.]\n[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // Prompts that only a conversation with tools gets, or that are commented out.
    {"chatml",
     "{# <|im_start|>system\nOld.<|im_end|> -#}\n{% if tools is defined and tools is not "
     "none %}<|im_start|>system\nCall them.<|im_end|>\n{% endif %}" TURNS ASK,
     "[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n"},
    // Trimming, and a start token that the file does not ask for.
    {"chatml",
     "{{ bos_token }}{% for m in messages -%}\n  <|im_start|>{{ m.role }}\n{{ m.content | "
     "trim }}<|im_end|>\n{% endfor %}" ASK,
     "<s>[user\nHi]\n[assistant\n",
     "<s>[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n"
     "Bye]\n[assistant\n"},
    // Earlier replies lose their think block, but a new one does not begin with one.
    {"chatml",
     "{% for m in messages %}{% set content = m.content %}{% if m.role == 'assistant' "
     "%}{% set content = content.split('</think>')[-1].lstrip() %}{% endif "
     "%}<|im_start|>{{ m.role }}\n{{ content }}<|im_end|>\n{% endfor %}" ASK,
     "[user\nHi]\n[assistant\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\nHo]\n[user\n Bye\n]\n[assistant\n"},
    // Thinking that can be turned off.
    {"bonsai",
     TURNS ASK "{% if enable_thinking %}<think>\n{% else %}<think>\n\n</think>\n\n{% endif %}",
     "[user\nHi]\n[assistant\n<think>\n\n</think>\n\n",
     "[system\nBe brief.]\n[user\nHi]\n[assistant\n<think>Hm.</think>\nHo]\n[user\n Bye\n"
     "]\n[assistant\n<think>\n\n</think>\n\n"},
    // Llama 3 with a default, and without trimming.
    {"llama3",
     IF_NO_SYSTEM
     "<|start_header_id|>system<|end_header_id|>\n\nI help.<|eot_id|>{% endif %}" LLAMA_TURNS
         LLAMA_ASK,
     "(system)\n\nI help.$(user)\n\nHi$(assistant)\n\n",
     "(system)\n\nBe brief.$(user)\n\nHi$(assistant)\n\n<think>Hm.</think>\nHo$(user)\n\n "
     "Bye\n$(assistant)\n\n"},
    // The dates of Llama 3.1.
    {"llama3",
     "{% set day = '26 Jul 2024' %}{% if messages[0].role == 'system' %}{% set s = "
     "messages[0].content | trim %}{% set messages = messages[1:] %}{% endif "
     "%}<|start_header_id|>system<|end_header_id|>\n\nCutting Knowledge Date: December "
     "2023\nToday Date: {{ day }}\n\n{{ s }}<|eot_id|>" LLAMA_TURNS LLAMA_ASK,
     "(system)\n\nCutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\n"
     "$(user)\n\nHi$(assistant)\n\n",
     "(system)\n\nCutting Knowledge Date: December 2023\nToday Date: 26 Jul 2024\n\nBe "
     "brief.$(user)\n\nHi$(assistant)\n\n<think>Hm.</think>\nHo$(user)\n\n Bye\n"
     "$(assistant)\n\n"},
    // Falcon3's labels, which are no tokens.
    {"falcon3",
     "{% for m in messages %}{% if m.role == 'assistant' %}<|assistant|>\n{{ m.content "
     "}}<|endoftext|>\n{% elif m.role == 'user' %}<|user|>\n{{ m.content }}\n{% else "
     "%}<|system|>\n{{ m.content }}\n{% endif %}{% endfor %}{{ '<|assistant|>\\n' }}",
     "<|user|>\nHi\n<|assistant|>\n",
     "<|system|>\nBe brief.\n<|user|>\nHi\n<|assistant|>\n<think>Hm.</think>\n"
     "Ho<|endoftext|>\n<|user|>\n Bye\n\n<|assistant|>\n"},
};

static void templates_give_what_jinja_gives(void) {
    for (size_t i = 0; i < COUNT(followed); i++) {
        Recipe recipe = {.template = followed[i].template};
        check_format(recipe, followed[i].format, NULL);
        bitrun_model *model = open_model(recipe);
        check_text(model, talk + 1, 1, followed[i].first);
        check_text(model, talk, COUNT(talk), followed[i].whole);
        close_bytes(model);
    }
}

static void a_template_that_is_not_followed_gets_a_warning(void) {
    static const struct {
        const char *template, *warning;
    } cases[] = {
        {"<|im_start|>system\nAlways this.<|im_end|>\n" TURNS ASK, "\"Always this."},
        {IF_NO_SYSTEM "<|im_start|>system\nI am {{ name }}.<|im_end|>\n{% endif %}" TURNS ASK,
         "\"I am \""},
        {IF_NO_SYSTEM "<|im_start|>system\nCaf{{ '\\u00e9' }}<|im_end|>\n{% endif %}" TURNS ASK,
         "\"Caf\""},
        {TURNS ASK "Answer: ", "\"Answer: \""},
        {"{% for m in messages %}<|im_start|>{{ m.role }}<|im_sep|>{{ m.content "
         "}}<|im_end|>{% endfor %}",
         "<|im_sep|>"},
        {"{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor "
         "%}" ASK,
         "separates turns"},
        {TURNS ASK "{{ '\\n' }}", "separates turns"},
        {TURNS ASK "{{ '<think>\\n' }}", "another think block"},
        {"{{ strftime_now('%d') if strftime_now is defined else '26 Jul 2024' }}Cutting "
         "Knowledge Date: December 2023\nToday Date: " LLAMA_TURNS LLAMA_ASK,
         "today's date"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        check_format((Recipe){.template = cases[i].template}, NULL, cases[i].warning);
}

static void only_an_unknown_template_yields_to_the_architecture(void) {
    const char *official = "{{ 'Human: ' + messages[0].content + '\\n\\nBITNETAssistant: ' }}";
    Recipe recipe = {.architecture = "bitnet-b1.58"};
    check_format(recipe, "bitnet", NULL);
    recipe.template = official;
    check_format(recipe, "bitnet", NULL);
    recipe.template = "[INST] {{ messages[0].content }} [/INST]";
    check_format(recipe, "bitnet", "not one that bitrun knows");
    recipe.template = LLAMA_TURNS LLAMA_ASK;
    check_format(recipe, "llama3", NULL);
    recipe.template = TURNS ASK;
    check_format(recipe, "chatml", NULL);
}

static void labels_without_tokens_are_plain_text(void) {
    Recipe recipe = {TURNS ASK, "bitnet-b1.58", .lacks_chatml_tokens = true};
    check_format(recipe, "chatml", "<|im_end|> is not a token");
    bitrun_model *model = open_model(recipe);
    check_text(model, talk + 1, 1, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
    close_bytes(model);
}

static void falcon_e_needs_no_template(void) {
    check_format((Recipe){.split = "falcon_e"}, "chatml", NULL);
    check_format((Recipe){.split = "qwen2"}, "none", NULL);
}

static void check_repeated(const char *unit, int times) {
    Buffer template = {0};
    for (int i = 0; i <= times; i++)
        buffer_add(&template, text_of(i < times ? unit : TURNS ASK), &error);
    check_format((Recipe){.template = template.data}, "chatml", "too long to check");
    free(template.data);
}

// Under a sanitizer, this also shows that no read passes the end of a tag that is left open.
static void broken_templates_still_chat(void) {
    check_repeated("{% if a %}", 100);
    check_repeated("words ", 10000);
    for (size_t i = 0; i < COUNT(followed); i++)
        for (size_t size = 0; size < strlen(followed[i].template); size++) {
            char template[1000];
            snprintf(template, sizeof template, "<|im_start|>%.*s", (int)size,
                     followed[i].template);
            bitrun_model *model = open_model((Recipe){.template = template});
            CHECKF(bitrun_format_chat(model, talk + 1, 3, NULL, 0, &error) > 0, "%s", template);
            close_bytes(model);
        }
}

// These have only the parts of Qwen's templates by which they are told apart.
#define OPENING(condition)                                                                         \
    ASK "{% if " condition " %}{{ '<think>\\n\\n</think>\\n\\n' }}"                                \
        "{% else %}{{ '<think>\\n' }}{% endif %}"
#define QWEN35_TURNS "{% set last_query_index = 0 %}" TURNS
#define THINKS_UNLESS_TOLD OPENING("enable_thinking is defined and enable_thinking is false")

static void qwen35_templates_are_recognised(void) {
    check_format((Recipe){QWEN35_TURNS THINKS_UNLESS_TOLD, .architecture = "qwen35"}, "qwen3.5",
                 NULL);
    check_format((Recipe){QWEN35_TURNS THINKS_UNLESS_TOLD, .architecture = "qwen3"}, "bonsai",
                 NULL);
    check_format((Recipe){TURNS THINKS_UNLESS_TOLD, .architecture = "qwen35"}, "qwen3.5",
                 "earlier reasoning");
    check_format((Recipe){"{# xhigh #}" QWEN35_TURNS THINKS_UNLESS_TOLD, .architecture = "qwen35"},
                 "qwen3.8", "the reasoning effort xhigh");
    check_format((Recipe){"[INST]\n{{ m }}", .architecture = "qwen35"}, "qwen3.5",
                 "begins \"[INST] {{ m }}\"");
    check_format((Recipe){.architecture = "qwen35"}, "qwen3.5", "no chat template");
}

static void the_template_says_whether_the_model_thinks(void) {
    const struct {
        Recipe recipe;
        Thinking expected;
    } cases[] = {
        {{TURNS THINKS_UNLESS_TOLD, .architecture = "qwen35"}, THINKS_BY_DEFAULT},
        {{TURNS OPENING("not (enable_thinking is defined and enable_thinking is true)"),
          .architecture = "qwen35"},
         THINKS_IF_ASKED},
        {{TURNS THINKS_UNLESS_TOLD, .architecture = "qwen3"}, THINKS_IF_ASKED},
        {{TURNS OPENING("true"), .architecture = "qwen3"}, THINKS_NEVER},
        {{TURNS ASK, .architecture = "qwen3"}, THINKS_NEVER},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        bitrun_model *model = open_model(cases[i].recipe);
        CHECKF(model->thinking == cases[i].expected, "case %d", (int)i);
        close_bytes(model);
    }
}

int main(void) {
    RUN(qwen35_templates_are_recognised);
    RUN(the_template_says_whether_the_model_thinks);
    RUN(templates_give_what_jinja_gives);
    RUN(a_template_that_is_not_followed_gets_a_warning);
    RUN(only_an_unknown_template_yields_to_the_architecture);
    RUN(labels_without_tokens_are_plain_text);
    RUN(falcon_e_needs_no_template);
    RUN(broken_templates_still_chat);
    return failed_tests != 0;
}
