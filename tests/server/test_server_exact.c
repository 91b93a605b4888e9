// The server's results are the library's, whatever else it is doing. test_server.c explains the
// numbers in comments.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "tests/helpers/answers.h"

#include <math.h>

enum { CASES = 24, MOST_IDS = 256, CONTEXT = 256 };

// ---- Requests of mixed length, sampling and kind

typedef struct {
    const char *path, *text, *fields;
    bitrun_options options; // the same as the fields
    const char *solo;       // the digest of its answer when it runs alone
} Case;

#define SCHEMA                                                                                     \
    "{'type':'object','required':['n','say'],'properties':{'n':{'type':'integer','maximum':99},"   \
    "'say':{'type':'string','maxLength':12}},'additionalProperties':false}"

static const char *vary_sampling(bitrun_options *o, int index) {
    static const bitrun_logit_bias biases[] = {{11, 2.5F}, {13, -100}};
    switch (index % 8) {
    case 0:
        o->temperature = 0;
        return "'temperature':0";
    case 1:
        o->temperature = 1.5, o->top_k = 0, o->top_p = 1, o->min_p = 0;
        return "'temperature':1.5,'top_k':0,'top_p':1,'min_p':0";
    case 2:
        o->top_k = 3;
        return "'top_k':3";
    case 3:
        o->repeat_penalty = 1.75, o->top_p = 0.5;
        return "'repeat_penalty':1.75,'top_p':0.5";
    case 4:
        o->presence_penalty = -2, o->frequency_penalty = 0.5;
        return "'presence_penalty':-2,'frequency_penalty':0.5";
    case 5:
        o->logit_bias = biases, o->logit_bias_count = COUNT(biases);
        return "'logit_bias':{'11':2.5,'13':-100}";
    case 6:
        o->min_p = 0.5;
        return "'min_p':0.5";
    default:
        return "'user':'me'";
    }
}

// The texts share their starts, so that most requests find some of theirs in the cache.
static Case make_case(int index) {
    static const char *const starts[] = {"ROMEO:\nBut soft, what light", "JULIET:\nO", "KING:"};
    Case c = {index % 3 == 0 ? TEXT : CHAT, .options = BITRUN_DEFAULTS};
    c.text = print("%s%s %d", starts[index / 3 % 3],
                   repeated(" and so", index % 11 == 10 ? 20 : index % 4), index);
    c.options.seed = index;
    c.options.max_tokens = 1 + index * 7 % 16;
    c.options.reasoning = index % 2 ? -1 : 0;
    c.fields = print(index % 3 == 0 ? "'prompt':%s"
                                    : "'messages':[{'role':'user','content':%s}],'logprobs':true",
                     quoted(c.text));
    c.fields = print("%s,'seed':%d,'max_tokens':%d,%s%s", c.fields, index, c.options.max_tokens,
                     vary_sampling(&c.options, index),
                     c.options.reasoning ? "" : ",'reasoning_effort':'none'");
    if (index % 6 == 2) {
        c.options.json_schema = with_double_quotes(SCHEMA);
        c.fields = joined(c.fields, ",'response_format':{'type':'json_schema','json_schema':"
                                    "{'schema':" SCHEMA "}}");
    }
    return c;
}

// The logprobs show a change in the last bits that would seldom change a token.
static const char *digest(Answer answer) {
    const char *text = print("%s|%s|%s|%d|%d", answer.reasoning, answer.content, answer.finish,
                             answer.prompt_tokens, answer.tokens);
    for (int i = 0; i < answer.logprob_count; i++)
        text = print("%s|%s", text, shown(at(answer.logprobs[i], "logprob")));
    return text;
}

// ---- The library's answers

static bitrun_model *model;
static bitrun_context *context;
static int cache_type; // of the keys and the values, in the library and in the server

static const char *flags_for(const char *format) {
    return print("--chat-template %s -c %d %s", format, CONTEXT,
                 cache_type == BITRUN_CACHE_INT8 ? "-ctk q8_0 -ctv q8_0" : "");
}

static void open_library(const char *path, const char *chat_format) {
    bitrun_options options = BITRUN_DEFAULTS;
    options.threads = 1;
    options.context = CONTEXT;
    options.chat_format = chat_format;
    model = bitrun_open(path, &options, NULL);
    context = model ? bitrun_context_new(model, &options, NULL) : NULL;
    if (!context)
        abort();
}

static void close_library(void) {
    bitrun_context_free(context);
    bitrun_close(model);
}

static int prompt_ids(const Case *c, int *ids) {
    if (strcmp(c->path, TEXT) == 0)
        return bitrun_tokenize(model, c->text, strlen(c->text), BITRUN_ADD_BOS, ids, MOST_IDS,
                               NULL);
    return bitrun_format_chat_with(model, &(bitrun_message){"user", c->text}, 1, &c->options, ids,
                                   MOST_IDS, NULL);
}

static int add_content(void *user, const char *text, size_t size) {
    Answer *answer = user;
    answer->content = print("%s%.*s", answer->content, (int)size, text);
    return 0;
}

static int add_reasoning(void *user, const char *text, size_t size) {
    Answer *answer = user;
    answer->reasoning = print("%s%.*s", answer->reasoning, (int)size, text);
    return 0;
}

static void check_with_library(Case c, Answer served) {
    int ids[MOST_IDS], count = prompt_ids(&c, ids);
    Answer expected = {.content = "", .reasoning = ""};
    c.options.reasoning_callback = add_reasoning;
    c.options.cache_type_k = c.options.cache_type_v = cache_type;
    bitrun_context *fresh = bitrun_context_share(context, &c.options, NULL);
    CHECK(served.prompt_tokens == count && bitrun_evaluate(fresh, ids, count, NULL) == 0);
    CHECK(bitrun_generate(fresh, &c.options, add_content, &expected, NULL) != BITRUN_FAILED);
    bitrun_context_free(fresh);
    CHECK_SAME(served.content, expected.content);
    CHECK_SAME(served.reasoning, expected.reasoning);
}

// ---- Under load

static Case cases[CASES];

// One place, one request at a time, no cache and no drafts.
static void run_solo(const char *path, const char *format) {
    start(path, joined(flags_for(format), " -np 1 --no-draft"));
    open_library(path, format);
    for (int i = 0; i < CASES; i++) {
        cases[i] = make_case(i);
        Answer answer = ask(cases[i].path, PLAIN, joined(cases[i].fields, ",'cache_prompt':false"));
        CHECK(answer.cached == 0);
        if (i < 8)
            check_with_library(cases[i], answer);
        cases[i].solo = digest(answer);
    }
    close_library();
}

typedef struct {
    Client *client;
    const Case *c;
    int mode;
    bool is_cold;
} Pending;

static Pending send_case(const Case *c) {
    Pending pending = {NULL, c, (int)(random_bits() % MODES), random_bits() % 3 == 0};
    const char *fields = joined(c->fields, pending.is_cold ? ",'cache_prompt':false" : "");
    pending.client = begin_asking(c->path, pending.mode, fields);
    return pending;
}

// Returns whether the cache was used.
static bool check_equals_solo(Pending pending) {
    Answer answer = finish_asking(pending.client, pending.c->path, pending.mode);
    CHECK_SAME(digest(answer), pending.c->solo);
    CHECK(!pending.is_cold || answer.cached == 0);
    return answer.cached > 0;
}

// Each answer lets the next request go, so up to eight are on their way, all at different stages.
static void check_staggered(const char *path, const char *format) {
    enum { REQUESTS = 200, AT_ONCE = 8 };
    run_solo(path, format);
    start(path, joined(flags_for(format), " -np 4 -b 16"));
    Pending pending[AT_ONCE];
    int warm = 0;
    for (int i = 0; i < REQUESTS + AT_ONCE; i++) {
        if (i >= AT_ONCE)
            warm += check_equals_solo(pending[i % AT_ONCE]);
        // A recurrent state serves few prompts but its own, so a case comes several times running.
        int nearby = (i / 7 + (int)(random_bits() % 3)) % CASES;
        if (i < REQUESTS)
            pending[i % AT_ONCE] = send_case(&cases[i < CASES ? i : nearby]);
    }
    CHECKF(warm >= 5, "only %d were warm", warm);
}

// LC#7052, LC#6950
static void staggered_requests_equal_their_solo_runs(void) {
    check_staggered(DEMO, "bonsai");
}

static void staggered_requests_equal_their_solo_runs_on_qwen35(void) {
    check_staggered(QWEN35, "qwen3.5");
}

static void staggered_requests_equal_their_solo_runs_with_int8(void) {
    run_solo(DEMO, "bonsai");
    const char *with_int16 = cases[1].solo;
    cache_type = BITRUN_CACHE_INT8;
    check_staggered(DEMO, "bonsai");
    CHECK(strcmp(cases[1].solo, with_int16) != 0);
    for (int i = 0; i < CASES; i++) // alone, a request may draft
        check_equals_solo(send_case(&cases[i]));
    check_staggered(QWEN35, "qwen3.5");
    cache_type = BITRUN_CACHE_INT16;
}

// LC#27148
static void more_conversations_than_places_get_their_solo_answers(void) {
    enum { TALKS = 3, TURNS = 3 };
    const char *solo[TALKS][TURNS];
    for (int shared = 0; shared < 2; shared++) {
        start(QWEN35, "--chat-template qwen3.5 -c 256 -np 2 -t 2");
        const char *history[TALKS] = {"", "", ""};
        for (int i = 0; i < TALKS * TURNS; i++) {
            // In this order, some turns find their conversation's place, and others have lost it.
            int turn = i / TALKS, talk = turn % 2 ? TALKS - 1 - i % TALKS : i % TALKS;
            history[talk] = print("%s{'role':'user','content':'I am %d.'}", history[talk], talk);
            Answer answer = ask(CHAT, PLAIN,
                                print("'messages':[%s],'max_tokens':4,'seed':1,'logprobs':true,"
                                      "'reasoning_effort':'none','cache_prompt':%s",
                                      history[talk], shared ? "true" : "false"));
            history[talk] = print("%s,{'role':'assistant','content':%s},", history[talk],
                                  quoted(answer.content));
            if (!shared)
                solo[talk][turn] = digest(answer);
            CHECK_SAME(digest(answer), solo[talk][turn]);
        }
    }
    CHECK(strcmp(solo[0][TURNS - 1], solo[1][TURNS - 1]) != 0);
}

// ---- Logprobs

static bool is_token(const Json *entry, int id) {
    size_t size;
    const char *text = bitrun_token_text(model, id, &size);
    bool same = count_at(entry, "bytes") == (int)size;
    for (size_t i = 0; same && i < size; i++)
        same = number_at(entry, print("bytes.%zu", i)) == (unsigned char)text[i];
    return same;
}

// Checks an entry against the softmax of the logits, and returns its token.
static int check_logprob(const Json *entry, const float *logits) {
    int count = bitrun_vocabulary_size(model), token = 0;
    double sum = 0;
    for (int id = 0; id < count; id++) {
        sum += exp(logits[id]);
        token = is_token(entry, id) ? id : token;
    }
    CHECKF(fabs(number_at(entry, "logprob") - (logits[token] - log(sum))) < 1e-4, "%s, not %f",
           shown(entry), logits[token] - log(sum));
    return token;
}

static void check_top(const Json *entry, const float *logits) {
    CHECK(count_at(entry, "top_logprobs") == 3);
    for (int rank = 0; rank < 3; rank++) {
        int token = check_logprob(at(entry, print("top_logprobs.%d", rank)), logits), above = 0;
        for (int id = 0; id < bitrun_vocabulary_size(model); id++)
            above += logits[id] > logits[token];
        CHECK(above == rank);
    }
}

// They are the model's own figures, which the temperature does not change.
static void logprobs_are_the_softmax_of_the_logits(void) {
    start(DEMO, "");
    open_library(DEMO, NULL);
    for (int mode = 0; mode < MODES; mode++) {
        Answer answer = ask(CHAT, mode,
                            HI ",'max_tokens':5,'seed':1,'temperature':2,'top_k':0,'min_p':0,"
                               "'logprobs':true,'top_logprobs':3");
        int ids[MOST_IDS];
        int count = bitrun_format_chat(model, &(bitrun_message){"user", "Hi"}, 1, ids, 64, NULL);
        const char *text = "";
        for (int i = 0; i < answer.logprob_count; i++) {
            bitrun_evaluate(context, ids, count, NULL);
            const float *logits = bitrun_logits(context, NULL);
            ids[count++] = check_logprob(answer.logprobs[i], logits);
            check_top(answer.logprobs[i], logits);
            text = joined(text, text_at(answer.logprobs[i], "token"));
        }
        CHECK(answer.logprob_count == 5);
        CHECK_SAME(text, answer.content);
    }
    CHECK(ask(CHAT, PLAIN, HI ",'max_tokens':1").logprob_count == 0);
    close_library();
}

int main(void) {
    RUN_SERVED(staggered_requests_equal_their_solo_runs);
    RUN_SERVED(staggered_requests_equal_their_solo_runs_on_qwen35);
    RUN_SERVED(staggered_requests_equal_their_solo_runs_with_int8);
    RUN_SERVED(more_conversations_than_places_get_their_solo_answers);
    RUN_SERVED(logprobs_are_the_softmax_of_the_logits);
    return failed_tests != 0;
}
#endif
