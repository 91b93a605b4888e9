// Several choices in one request, their seeds, and the scoring of prompts.
#include "tests/helpers/serve.h"
#ifndef _WIN32

#include "bitrun.h"
#include "tests/helpers/answers.h"
#include "tests/helpers/scripted_model.h"

#include <math.h>

#define SAMPLED "'max_tokens':12,'temperature':1.5"

static void each_choice_is_what_its_seed_gives_alone(void) {
    static const char *const prompts[] = {"ROMEO:", "To be, or"};
    start(DEMO, "-c 64");
    const Json *json = post(TEXT, "{'prompt':['ROMEO:','To be, or'],'n':3," SAMPLED "}").json;
    CHECK(count_at(json, "choices") == 6);
    int index = 0, prompt_tokens = 0, tokens = 0;
    for (const Json *choice = at(json, "choices.0"); choice; choice = choice->next, index++) {
        double seed = number_at(choice, "seed");
        CHECK(number_at(choice, "index") == index && seed == number_at(json, "seed") + index % 3);
        Answer alone =
            ask(TEXT, PLAIN, print("'prompt':'%s','seed':%.0f," SAMPLED, prompts[index / 3], seed));
        CHECK_SAME(text_at(choice, "text"), alone.content);
        prompt_tokens += index % 3 == 0 ? alone.prompt_tokens : 0;
        tokens += alone.tokens;
    }
    CHECK(strcmp(text_at(json, "choices.0.text"), text_at(json, "choices.1.text")) != 0);
    CHECK(number_at(json, "usage.prompt_tokens") == prompt_tokens);
    CHECK(number_at(json, "usage.completion_tokens") == tokens);
}

static void a_stream_has_every_choice(void) {
    start_greeter("");
    Client *client = submit(CHAT, "{" HI ",'n':5,'stream':true}");
    CHECK(read_head(client).status == 200);
    const char *texts[5] = {"", "", "", "", ""};
    for (const char *data; (data = read_event(client)) && strcmp(data, "[DONE]") != 0;) {
        const Json *choice = at(parse(data), "choices.0");
        size_t index = (size_t)fabs(number_at(choice, "index")) % COUNT(texts);
        texts[index] = print("%s%s%s%s", texts[index], text_at(choice, "delta.role"),
                             text_at(choice, "delta.content"), text_at(choice, "finish_reason"));
    }
    for (size_t i = 0; i < COUNT(texts); i++)
        CHECK_SAME(texts[i], "assistant" HELLO "stop");
    hang_up(client);
}

static void more_choices_than_the_queue_holds_are_served(void) {
    start_greeter("-np 3");
    CHECK_AT(post(CHAT, "{" HI ",'n':128}").json, "choices.127.message.content", "'" HELLO "'");
    CHECK_ERROR(post(CHAT, "{" HI ",'n':129}"), 400, "n must");
    CHECK_ERROR(post(TEXT, "{'prompt':['a','b'],'n':65}"), 400, "128");
    CHECK_ERROR(post(TEXT, "{'prompt':['a','']}"), 400, "prompt[1]");
    CHECK_ERROR(post(TEXT, print("{'prompt':'%s','echo':true,'n':128}", repeated("a", 10000))), 400,
                "together");
    CHECK_ERROR(post("/completion", "{'prompt':['a','b']}"), 400, "list of prompts");
}

// These choices would run for hours. In each round, the last one's have been given up.
static void many_choices_leave_a_slot_free(void) {
    start_greeter("-np 3 -c 1000000");
    for (int round = 0; round < 3; round++) {
        Client *client = submit(CHAT, "{" HI ",'n':100,'ignore_eos':true,'stream':true}");
        CHECK(read_head(client).status == 200 && read_event(client) && read_event(client));
        CHECK_SAME(ask(CHAT, PLAIN, HI).content, HELLO);
        hang_up(client);
    }
}

// ---- Scoring

static const int ids[] = {40, 41, 70, 90, 33, 50};

static int keep_logprob(void *logprobs, int position, const float *logits) {
    double *kept = logprobs, sum = 0;
    for (int id = 0; id < (int)kept[0]; id++) // the first holds the vocabulary's size
        sum += exp(logits[id]);
    if (position + 1 < (int)COUNT(ids))
        kept[position + 1] = logits[ids[position + 1]] - log(sum);
    return 0;
}

// This is the request of lm-eval.
static void an_echo_scores_the_prompts(void) {
    bitrun_model *model = bitrun_open(DEMO, NULL, NULL);
    bitrun_context *context = bitrun_context_new(model, NULL, NULL);
    double expected[COUNT(ids)] = {bitrun_vocabulary_size(model)};
    CHECK(bitrun_evaluate_logits(context, ids, COUNT(ids), 0, keep_logprob, expected, NULL) == 0);
    bitrun_context_free(context);
    bitrun_close(model);
    start(DEMO, "-c 64 -b 4");
    for (int tokens = 0; tokens < 2; tokens++) {
        const Json *json = post(TEXT, print("{'prompt':[[40,41,70,90,33,50],[40,41,70],[40]],"
                                            "'echo':true,'logprobs':1,'temperature':0,"
                                            "'max_tokens':%d}",
                                            tokens))
                               .json;
        for (int choice = 0; choice < 3; choice++) {
            int count = (int[]){6, 3, 1}[choice];
            const Json *all = at(json, print("choices.%d.logprobs", choice));
            CHECK(count_at(all, "token_logprobs") == count + tokens);
            CHECK(json_is(at(all, "token_logprobs.0"), JSON_NULL));
            for (int i = 1; i < count; i++)
                CHECK(fabs(number_at(all, print("token_logprobs.%d", i)) - expected[i]) < 1e-4 &&
                      json_is(at(all, print("top_logprobs.%d", i)), JSON_OBJECT));
        }
    }
}

static void an_echo_begins_with_the_prompt(void) {
    start_greeter("");
    for (int mode = 0; mode < MODES; mode++) {
        CHECK_SAME(ask(TEXT, mode, "'prompt':'é:','echo':true").content, "é:" HELLO);
        CHECK_SAME(ask(TEXT, mode, "'prompt':[65,66],'echo':true,'max_tokens':0").content, "AB");
    }
    const Json *json = post(TEXT, "{'prompt':'é:','echo':true,'logprobs':0}").json;
    CHECK_AT(json, "choices.0.logprobs.text_offset", "[0, 1, 1, 2, 7, 8, 14, 15]");
    CHECK_AT(json, "choices.0.logprobs.tokens.7", "''"); // the end token
}

int main(void) {
    RUN_SERVED(each_choice_is_what_its_seed_gives_alone);
    RUN_SERVED(a_stream_has_every_choice);
    RUN_SERVED(more_choices_than_the_queue_holds_are_served);
    RUN_SERVED(many_choices_leave_a_slot_free);
    RUN_SERVED(an_echo_scores_the_prompts);
    RUN_SERVED(an_echo_begins_with_the_prompt);
    return failed_tests != 0;
}
#endif
