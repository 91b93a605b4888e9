// The fields of the APIs of OpenAI, Anthropic, llama-server and vLLM that change the result, and
// that bitrun cannot obey. Ignoring one would give a reply that looks right and is not.
//
// Fields that change no reply are not listed, and are ignored: `user`, `store`, `prediction`,
// `id_slot`, and the settings of a feature that is off, such as `mirostat_tau`. So is `verbosity`,
// a hint for OpenAI's own models that openai-agents sends by default.
#include "routes.h"

typedef enum {
    OFF,       // false, 0, or an empty string, list or object is accepted
    NEVER,     // any value asks for the feature
    EQUAL,     // only the neutral value is accepted
    NOT_ABOVE, // the neutral value and lower numbers are accepted
} Acceptance;

static const struct {
    const char *name;
    unsigned uses;
    Acceptance rule;
    const char *neutral; // as write_json writes it; a number is compared as a number
} fields[] = {
    // OpenAI
    {"n", FOR_ONE_TEXT, EQUAL, "1"},
    {"best_of", FOR_GENERATION, EQUAL, "1"},
    {"echo", FOR_NO_ECHO, OFF, NULL},
    {"suffix", FOR_GENERATION, OFF, NULL},
    {"modalities", FOR_GENERATION, EQUAL, "[\"text\"]"},
    {"audio", FOR_GENERATION, OFF, NULL},
    {"moderation", FOR_GENERATION, OFF, NULL},
    {"web_search_options", FOR_GENERATION, NEVER, NULL},

    // OpenAI's Responses API
    {"background", FOR_RESPONSES, OFF, NULL},
    {"context_management", FOR_RESPONSES, OFF, NULL},
    {"truncation", FOR_RESPONSES, EQUAL, "\"disabled\""},
    {"prompt_cache_options.prewarm", FOR_RESPONSES, OFF, NULL},
    {"reasoning.context", FOR_RESPONSES, EQUAL, "\"auto\""},
    {"top_logprobs", FOR_RESPONSES | FOR_MESSAGES, OFF, NULL},

    // Anthropic
    {"container", FOR_MESSAGES, OFF, NULL},
    {"mcp_servers", FOR_MESSAGES, OFF, NULL},

    // llama-server
    {"n_cmpl", FOR_GENERATION, EQUAL, "1"},
    {"n_indent", FOR_GENERATION, OFF, NULL},
    {"t_max_predict_ms", FOR_GENERATION, NOT_ABOVE, "0"},
    {"typical_p", FOR_GENERATION, EQUAL, "1"},
    {"tfs_z", FOR_GENERATION, EQUAL, "1"},
    {"top_n_sigma", FOR_GENERATION, NOT_ABOVE, "0"},
    {"adaptive_target", FOR_GENERATION, NOT_ABOVE, "-0.01"},
    {"min_keep", FOR_GENERATION, NOT_ABOVE, "1"},
    {"xtc_probability", FOR_GENERATION, OFF, NULL},
    {"dynatemp_range", FOR_GENERATION, OFF, NULL},
    {"dry_multiplier", FOR_GENERATION, OFF, NULL},
    {"mirostat", FOR_GENERATION, OFF, NULL},
    {"grammar", FOR_GENERATION, OFF, NULL},
    {"lora", FOR_GENERATION | FOR_EMBEDDING, OFF, NULL},
    {"n_probs", FOR_GENERATION, OFF, NULL},
    {"post_sampling_probs", FOR_GENERATION, OFF, NULL},
    {"return_tokens", FOR_GENERATION, OFF, NULL},
    {"response_fields", FOR_GENERATION, OFF, NULL},
    {"system_prompt", FOR_GENERATION, OFF, NULL},
    {"image_data", FOR_GENERATION, OFF, NULL},
    {"generation_prompt", FOR_GENERATION, OFF, NULL},
    {"chat_parser", FOR_GENERATION, OFF, NULL},
    {"parse_tool_calls", FOR_CHAT_PROMPT, EQUAL, "true"},
    {"reasoning_budget_message", FOR_GENERATION, OFF, NULL},
    {"reasoning_budget_start_tag", FOR_GENERATION, OFF, NULL},
    {"reasoning_budget_end_tag", FOR_GENERATION, OFF, NULL},
    {"reasoning_budget_end_tags", FOR_GENERATION, OFF, NULL},
    {"reasoning_budget_tokens", FOR_PLAIN_PROMPT, NOT_ABOVE, "-1"},
    {"thinking_budget_tokens", FOR_PLAIN_PROMPT, NOT_ABOVE, "-1"},
    {"logprobs", FOR_ONE_TEXT, OFF, NULL},
    {"embd_normalize", FOR_EMBEDDING, EQUAL, "2"},
    {"with_pieces", FOR_TOKENIZING, OFF, NULL},

    // vLLM
    {"use_beam_search", FOR_GENERATION, OFF, NULL},
    {"min_tokens", FOR_GENERATION, OFF, NULL},
    {"allowed_token_ids", FOR_GENERATION, OFF, NULL},
    {"bad_words", FOR_GENERATION, OFF, NULL},
    {"logits_processors", FOR_GENERATION, OFF, NULL},
    {"repetition_detection", FOR_GENERATION, OFF, NULL},
    {"watermarking", FOR_GENERATION, OFF, NULL},
    {"vllm_xargs", FOR_GENERATION, OFF, NULL},
    {"include_stop_str_in_output", FOR_GENERATION, OFF, NULL},
    {"skip_special_tokens", FOR_GENERATION, EQUAL, "true"},
    {"truncate_prompt_tokens", FOR_GENERATION | FOR_EMBEDDING, NEVER, NULL},
    {"prompt_embeds", FOR_GENERATION, OFF, NULL},
    {"prompt_logprobs", FOR_GENERATION, NEVER, NULL},
    {"logprob_token_ids", FOR_GENERATION, OFF, NULL},
    {"return_token_ids", FOR_GENERATION, OFF, NULL},
    {"return_tokens_as_token_ids", FOR_GENERATION, OFF, NULL},
    {"return_token_offsets", FOR_GENERATION, OFF, NULL},
    {"return_prompt_text", FOR_GENERATION, OFF, NULL},
    {"guided_regex", FOR_GENERATION, OFF, NULL},
    {"guided_choice", FOR_GENERATION, OFF, NULL},
    {"guided_grammar", FOR_GENERATION, OFF, NULL},
    {"guided_whitespace_pattern", FOR_GENERATION, NEVER, NULL},
    {"structural_tag", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.regex", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.choice", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.grammar", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.structural_tag", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.whitespace_pattern", FOR_GENERATION, NEVER, NULL},
    {"structured_outputs.disable_any_whitespace", FOR_GENERATION, OFF, NULL},
    {"structured_outputs.disable_additional_properties", FOR_GENERATION, OFF, NULL},
    {"thinking_token_budget", FOR_PLAIN_PROMPT, NOT_ABOVE, "-1"},
    {"chat_template", FOR_CHAT_PROMPT, OFF, NULL},
    {"documents", FOR_CHAT_PROMPT, OFF, NULL},
    {"add_special_tokens", FOR_CHAT_PROMPT, OFF, NULL},
    {"add_special_tokens", FOR_EMBEDDING, EQUAL, "true"},
    {"messages", FOR_EMBEDDING, OFF, NULL},
    {"normalize", FOR_EMBEDDING, EQUAL, "true"},
    {"use_activation", FOR_EMBEDDING, EQUAL, "true"},
    {"padding", FOR_EMBEDDING, EQUAL, "\"do_not_pad\""},
    {"embed_dtype", FOR_EMBEDDING, EQUAL, "\"float32\""},
    {"endianness", FOR_EMBEDDING, EQUAL, "\"native\""},
    {"return_token_strs", FOR_TOKENIZING, OFF, NULL},
};

static bool is_neutral(const Json *json, Acceptance rule, const char *neutral) {
    bool is_empty = !json->boolean && json->text.size == 0 && json->count == 0;
    if (!neutral)
        return rule == OFF && (json->type == JSON_NUMBER ? json->number == 0 : is_empty);
    char *end;
    double number = strtod(neutral, &end);
    if (json->type == JSON_NUMBER && !*end)
        return json->number == number || (rule == NOT_ABOVE && json->number < number);
    Buffer out = {0};
    write_json(&out, json);
    bool is_equal = text_is(written(&out), neutral);
    free(out.data);
    return is_equal;
}

// Clients that send llama-server's whole list keep its order. Samplers that bitrun lacks may stand
// anywhere in it, since their own fields must turn them off. A string has a letter for each.
static bool check_samplers(Request *r) {
    static const char *const order[] = {"penalties", "top_k", "top_p", "min_p", "temperature"};
    static const char letters[] = "ekpmt";
    const Json *list = find_field(r, "samplers");
    size_t found = 0;
    bool is_in_order = true;
    for (const Json *sampler = list ? list->first : NULL; sampler; sampler = sampler->next)
        for (size_t i = 0; i < COUNT(order); i++)
            if (is_word(sampler, order[i]))
                is_in_order &= i == found++;
    for (const char *at = json_is(list, JSON_STRING) ? list->text.data : ""; *at; at++)
        for (size_t i = 0; i < COUNT(order); i++)
            if (*at == letters[i])
                is_in_order &= i == found++;
    return !list || (is_in_order && found == COUNT(order)) ||
           FAIL_FIELD(
               r, "samplers",
               "samplers must list penalties, top_k, top_p, min_p and temperature, in this order");
}

// Recipes for vLLM often name the model's own end tokens, at which it stops anyway.
static bool check_stop_tokens(Request *r) {
    const char *name = "stop_token_ids";
    const Json *list;
    int ignores_end = r->service->settings->library.ignore_eos;
    if (!read_field(r, name, JSON_ARRAY, &list) || !read_boolean(r, "ignore_eos", &ignores_end))
        return false;
    for (const Json *id = first_item(list); id; id = id->next) {
        if (!check_type(r, id, name, JSON_NUMBER) || !check_token_id(r, id->number, name))
            return false;
        if (ignores_end ||
            !(bitrun_token_flags(r->service->model, (int)id->number) & BITRUN_TOKEN_ENDS_TEXT))
            return FAIL_FIELD(r, name, "%s is supported only for tokens that end the text anyway",
                              name);
    }
    return true;
}

bool refuse_unsupported(Request *r, unsigned uses) {
    for (size_t i = 0; i < COUNT(fields); i++) {
        const char *name = fields[i].name, *neutral = fields[i].neutral;
        const Json *json = fields[i].uses & uses ? find_field(r, name) : NULL;
        if (!json || is_neutral(json, fields[i].rule, neutral))
            continue;
        if (!neutral)
            return FAIL_FIELD(r, name, "%s is not supported", name);
        return FAIL_FIELD(r, name, "%s %s %s is not supported", name,
                          fields[i].rule == EQUAL ? "other than" : "above", neutral);
    }
    return !(uses & FOR_GENERATION) || (check_samplers(r) && check_stop_tokens(r));
}
