// A generation that is an assistant's reply, or has a schema or tools. This sorts its tokens into
// reasoning, answer and calls, and gives each to its callback. Plain text never comes here.
#include "reply.h"

#include "engine/context.h"

enum { THINKING_TOKEN_LIMIT = 16384 }; // replaces the core's default limit

// A token on its way to the callbacks.
typedef struct {
    Pick pick;
    ReplyPart part;
    bool is_in_value; // of the schema, where stop strings do not apply
} HeldToken;

struct ChatReply {
    bool thinks; // if not, a think block is text like any other
    Reasoning reasoning;
    Constraint *constraint;   // NULL if there is no schema and no tools
    HeldToken held[MAX_HELD]; // the tokens that may yet prove to begin a call
    int held_count;
    char released[3 * MAX_HELD_BYTES + STREAM_ROOM]; // their text, with the next token's
};

int bitrun_is_reasoning(const bitrun_context *c) {
    const ChatReply *reply = c->generation.reply;
    return reply && reply->thinks && reply->reasoning.phase == PHASE_THINKING;
}

// ---- Beginning

// Leaves *constraint alone if the options ask for none.
static bool compile_constraint(Constraint **constraint, const bitrun_model *model,
                               const bitrun_options *o, Error *error) {
    return !(o->json_schema || o->tools || o->tool_required) ||
           (*constraint = constraint_new(model->tokenizer, model->chat_model->format, o, error));
}

bool chat_reply_check(const bitrun_model *model, const bitrun_options *options, Error *error) {
    Constraint *constraint = NULL;
    bool ok = compile_constraint(&constraint, model, options, error);
    constraint_free(constraint);
    return ok;
}

// Sets *reply, unless the text is plain. A constraint finds its place by reading the reply's
// tokens.
static bool new_reply(ChatReply **reply, const bitrun_context *c, const int *ids, int count,
                      bool resumes, const bitrun_options *o, Error *error) {
    const Tokenizer *tokenizer = c->owner->tokenizer;
    Constraint *constraint = NULL;
    if (!compile_constraint(&constraint, c->owner, o, error))
        return false;
    int unread = constraint ? o->reply_tokens : 0;
    Reasoning reasoning = {.tokenizer = tokenizer};
    if (!resumes || unread > 0)
        reasoning = reasoning_at_end(tokenizer, ids, count - unread);
    else if (c->generation.reply)
        reasoning = c->generation.reply->reasoning;
    if (!constraint && reasoning.phase == PHASE_NO_REPLY)
        return true;
    bool fits = unread == 0 ||
                constraint_resume(constraint, &reasoning, ids + count - unread, unread, error);
    *reply = fits ? calloc(1, sizeof **reply) : NULL;
    if (!*reply) {
        constraint_free(constraint);
        return fits && out_of_memory(error);
    }
    (*reply)->reasoning = reasoning;
    (*reply)->constraint = constraint;
    return true;
}

// A call that resumes another with the same schema and tools goes on inside its value or call.
bool chat_reply_begin(GenerationStart *start, const bitrun_context *c, const int *ids, int count,
                      bool resumes, const bitrun_options *o, Error *error) {
    ChatReply *last = resumes ? c->generation.reply : NULL;
    if (last && last->constraint && constraint_has_options(last->constraint, o))
        start->reply = last;
    else if (!new_reply(&start->reply, c, ids, count, resumes, o, error))
        return false;
    ChatReply *reply = start->reply;
    if (!reply)
        return true;
    reply->thinks = chat_is_to_think(c->owner->chat_model, o);
    start->has_ended = reply->constraint && constraint_is_complete(reply->constraint);
    if (reply->reasoning.phase != PHASE_NO_REPLY) {
        start->sampling = c->owner->chat_model->sampling[reply->thinks];
        start->token_limit = reply->thinks ? THINKING_TOKEN_LIMIT : start->token_limit;
    }
    return true;
}

void chat_reply_free(ChatReply *reply) {
    constraint_free(reply->constraint);
    free(reply);
}

// ---- Handing text over

// A marker that began no call is text, also in a vocabulary that has it as a control token.
static bool is_hidden(const bitrun_context *c, int id) {
    const Tokenizer *tokenizer = c->owner->tokenizer;
    return tokenizer_is_control(tokenizer, id) &&
           !(c->generation.reply->constraint && is_call_marker(tokenizer_text(tokenizer, id)));
}

// These two pass a token through the stream, and return what can be shown.
static Text stream_answer(bitrun_context *c, const HeldToken *held) {
    Generation *g = &c->generation;
    int id = held->pick.token.id;
    deliver_logprobs(g, &held->pick);
    Text bytes = tokenizer_text(c->owner->tokenizer, id);
    if (held->is_in_value) // which has no control tokens
        return stream_push_without_stops(&g->stream, bytes);
    return is_hidden(c, id) && !g->options.special ? stream_push_control(&g->stream, bytes)
                                                   : stream_push(&g->stream, bytes);
}

static Text stream_reasoning(bitrun_context *c, const HeldToken *held) {
    Stream *stream = &c->generation.stream;
    int id = held->pick.token.id;
    bool hidden = held->part == PART_MARKUP || is_hidden(c, id);
    Text text = stream_push_without_stops(stream, hidden ? text_of("")
                                                         : tokenizer_text(c->owner->tokenizer, id));
    if (held->part == PART_MARKUP)
        stream->partial_size = 0; // an unfinished character must not reach into the answer
    return text;
}

static void deliver_part(Generation *g, ReplyPart part, Text text) {
    if (part != PART_ANSWER && g->options.reasoning_callback)
        deliver_text(g, g->options.reasoning_callback, text);
    else
        deliver_text(g, g->callback, part == PART_ANSWER ? text : text_of(""));
}

// Shows all the held tokens but the last `kept`, in one call of a callback. Without `always`, that
// call is left out if there is no text.
static void release_held(bitrun_context *c, int kept, bool always) {
    Generation *g = &c->generation;
    ChatReply *reply = g->reply;
    if (reply->held_count == 0)
        return;
    int count = MAX(reply->held_count - kept, 0);
    // The held tokens are all answer or all reasoning, apart from markup among them.
    ReplyPart part = reply->held[0].part;
    size_t size = 0;
    for (const HeldToken *held = reply->held; held < reply->held + count && !g->stream.stopped;
         held++) {
        Text text = part == PART_ANSWER ? stream_answer(c, held) : stream_reasoning(c, held);
        memcpy(reply->released + size, text.data, text.size);
        size += text.size;
    }
    reply->held_count -= count;
    memmove(reply->held, reply->held + count, reply->held_count * sizeof *reply->held);
    if (always || size > 0)
        deliver_part(g, part, (Text){reply->released, size});
    if (g->stream.stopped)
        g->reason = BITRUN_STOP_STRING;
}

static bool deliver_call(Generation *g, Error *error) {
    Buffer name = {0}, arguments = {0};
    bool ok = constraint_read_call(g->reply->constraint, &name, &arguments, error);
    if (ok && g->options.tool_callback &&
        g->options.tool_callback(g->user, written(&name).data, written(&arguments).data))
        g->reason = BITRUN_CANCELLED;
    free(name.data);
    free(arguments.data);
    return ok;
}

// ---- Accepting a token

static bool is_constrained(const ChatReply *reply) {
    return reply->constraint && constraint_is_binding(reply->constraint);
}

static void end_reply(bitrun_context *c, Text last) {
    Generation *g = &c->generation;
    release_held(c, 0, false);
    if (g->stream.stopped)
        return;
    if (bitrun_is_reasoning(c))
        g->stream.partial_size = 0; // an unfinished character of the thinking is not an answer
    end_text(g, last);
}

// A whole CALL_OPEN stays held, as the start of a call that was cut off.
void chat_reply_cut_off(bitrun_context *c) {
    const Constraint *constraint = c->generation.reply->constraint;
    if (constraint && !constraint_holds_marker(constraint))
        release_held(c, 0, false);
}

static bool accept_part(bitrun_context *c, int id, ReplyPart part, Error *error) {
    Generation *g = &c->generation;
    Constraint *constraint = g->reply->constraint;
    Taken taken =
        constraint ? constraint_take(constraint, &g->reply->reasoning, part, id) : TAKEN_TEXT;
    if (taken == TAKEN_TEXT || taken == TAKEN_VALUE) {
        Pick pick = part == PART_ANSWER ? measure_pick(c, id) : (Pick){.token = {.id = id}};
        g->reply->held[g->reply->held_count++] = (HeldToken){pick, part, taken == TAKEN_VALUE};
        release_held(c, constraint ? constraint_held(constraint) : 0, true);
    } else {
        // A call ends the text before it, so nothing is held back for a stop string or a character.
        g->reply->held_count = 0;
        g->stream.partial_size = 0;
        deliver_text(g, g->callback, stream_flush(&g->stream));
    }
    if (taken == TAKEN_CALL_END && !deliver_call(g, error))
        return false;
    if (constraint && constraint_is_complete(constraint))
        end_reply(c, text_of(""));
    return true;
}

bool chat_reply_accept(bitrun_context *c, int id, Error *error) {
    const Tokenizer *tokenizer = c->owner->tokenizer;
    ChatReply *reply = c->generation.reply;
    if (is_constrained(reply) ? tokenizer_is_end(tokenizer, id) : ends_text(c, id)) {
        // Hide the end token under a schema: `12<|im_end|>` would not parse.
        bool is_shown = c->generation.options.special && !is_constrained(reply);
        end_reply(c, is_shown ? tokenizer_text(tokenizer, id) : text_of(""));
        return true;
    }
    append_token(c, id);
    ReplyPart part = reasoning_advance(&reply->reasoning, id);
    if (!accept_part(c, id, reply->thinks ? part : PART_ANSWER, error))
        return false;
    stop_at_limits(c);
    return true;
}

// ---- Steering the next pick

static bool is_allowed(void *user, int id) {
    ChatReply *reply = user;
    return constraint_allows(reply->constraint, reply->thinks ? &reply->reasoning : NULL, id);
}

bool chat_reply_steer(bitrun_context *c) {
    Generation *g = &c->generation;
    ChatReply *reply = g->reply;
    bool masks = reply->constraint && constraint_masks(reply->constraint);
    c->sampler.mask = (Mask){masks ? is_allowed : NULL, reply};
    g->mask_error = is_constrained(reply) ? "the model lacks a token that the schema needs next, "
                                            "or the logit biases ban it"
                                          : NULL;
    // With held tokens, the thinking may be about to end in a call, so its budget waits.
    if (!reply->thinks || (reply->constraint && constraint_held(reply->constraint) > 0))
        return false;
    int forced = reasoning_forced_token(&reply->reasoning, g->options.reasoning_budget,
                                        g->stream.partial_size > 0);
    // Only a tool call can make this fail, and a forced token is never part of one.
    return forced >= 0 && chat_reply_accept(c, forced, &(Error){""});
}
