// The splits and small vocabularies, with answers worked out from the definitions; then the real
// vocabularies, where they are at hand, with llama.cpp's answers.
#include "chat/reply.h"
#include "tests/helpers/gguf_builder.h"
#include "tests/helpers/test.h"
#include "text/pretokenizer.h"
#include "tokenizer.h"

static Error error;

// Splits

// `marked` is the text with a bar after each piece.
static void check_split(const char *name, const char *marked) {
    const Pretokenizer *pretokenizer = pretokenizer_find(text_of(name), &error);
    char text[100], got[200] = "";
    size_t size = 0;
    for (const char *c = marked; *c; c++)
        if (*c != '|')
            text[size++] = *c;
    Splitter splitter = {.pretokenizer = pretokenizer, .rest = {text, size}};
    for (size_t length = 0; pretokenizer && splitter.rest.size > 0 && length < sizeof got;) {
        Text piece = splitter_next(&splitter);
        length += (size_t)snprintf(got + length, sizeof got - length, "%.*s|", TEXT_ARGS(piece));
    }
    CHECKF(strcmp(got, marked) == 0, "%s gives \"%s\", not \"%s\"", name, got, marked);
}

static void splits_follow_the_patterns(void) {
    static const char *const in_both[] = {
        "Hello|,| world|!|",
        "I|'m|x|'s|x|'t|x|'re|x|'ve|x|'ll|x|'d|x|",
        "I|'LL|x|'rE|x|'ſ|x|'lx|'r|",
        "a| '|s|''|s|'|",
        "(a|((|a|\ta|\u00A0a|\n|a|\r|a|",
        "a| ...\r\n\n| b|\t|.|",
        "a|  | b|   |",
        "a| \n \r\n| | b|\n\n|\t|",
        "a| | |1|\u3000\u3000|\u3000|!|",
        "naïve| 歪曲|。Да| 🦙🦙|e|\u0301\u0301|",
        "a|\xFF\xFE|b|\xFFz| \xE6\xAD|",
    };
    for (size_t i = 0; i < COUNT(in_both); i++) {
        check_split("llama-bpe", in_both[i]);
        check_split("qwen2", in_both[i]);
    }
    check_split("llama-bpe", "123|456|7|a| |1|.|½²٣|4|");
    check_split("llama3", "123|4|");
    check_split("llama-v3", "123|4|");
    check_split("qwen2", "1|2|3|4|a| |1|.|½|²|٣|");
}

// From here on, the pieces are those that the `tokenizers` package gives.

// ByteLevel; for smollm, Digits(individual_digits) before it.
static void gpt2_and_smollm_splits(void) {
    static const char *const in_all[] = {
        "I|'m| I|'|LL| '|ſ| we|'ve| ''|s|",
        "a| | b| \n\n| c|\t|\t|d| \r\n  |",
        "Hi|,| (|you|)...| $|5| +€≠!|\n|\n|/|a|",
        "naïve| 歪曲|。|Да| 🦙| e|\u0301|",
    };
    for (size_t i = 0; i < COUNT(in_all); i++) {
        check_split("gpt-2", in_all[i]);
        check_split("olmo", in_all[i]);
        check_split("smollm", in_all[i]);
    }
    check_split("gpt-2", "x| 1234| | 5| a|1|.|5| ٣٤|");
    check_split("olmo", "x| 1234|");
    check_split("smollm", "x| |1|2|3|4|  |5| a|1|.|5| |٣|٤|");
}

// Punctuation(contiguous), ByteLevel, Digits(individual_digits).
static void falcon3_split(void) {
    check_split("falcon3", "I|'|m| I|'|LL| |'|ſ| we|'|ve| |''|s|");
    check_split("falcon3", "a| | b| \n\n| c|\t|\t|d| \r\n  |");
    check_split("falcon3", "x| |1|2|3|4| | |5| a|1|.|5| ٣٤|");
    check_split("falcon3", "Hi|,| |(|you|)...| |$|5| |+|€≠|!|\n\n|/|a|");
    check_split("falcon3", "M\xC3|\xBC|ll| \xC2|\xBD| \xD0|\xBC|ир|"); // Müll ½ мир
}

// Punctuation(contiguous), Split with Falcon-E's pattern, ByteLevel without one, Split on [0-9].
static void falcon_e_split(void) {
    static const char *const cases[] = {
        "I|'|m| I|'|LL| |'|ſ| we|'|ve| |''|s|",
        "a| | b| \n\n| c|\t|\td| \r\n|  |",
        "x| |1|2|3|4| | |5| a|1|.|5| |٣|٤|",
        "Hi|,| |(|you|)...| |$|5| |+|€≠|!|\n\n|/|a|",
        "naïve| 歪曲|。|Да| 🦙| e\u0301|",
        "camel|Case| HTMLParser| ABC| ǅx|\tA|",
        "A歪|BC| 歪Ab| a歪|B| \u0301|AB|\n|\u0301|AB|€b| €\n\n|b|",
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        check_split("falcon_e", cases[i]);
        check_split("falcon-e", cases[i]);
    }
}

// Which names share a pattern is taken from llama.cpp.
static void splits_have_other_names(void) {
    check_split("mpt", "I|'|LL| 1234|");
    check_split("jina-v2-code", "I|'|LL| 1234|");
    check_split("starcoder", "I|'|LL| |1|2|3|4|");
    check_split("deepseek-r1-qwen", "I|'LL| |1|2|3|4|");
    check_split("smaug-bpe", "I|'LL| |123|4|");
    CHECK(!pretokenizer_find(text_of("llama"), &error) && !pretokenizer_find(text_of(""), &error));
}

// A small vocabulary. Ids 0 to 255 are the bytes, and those from 256 on are these.

enum {
    AA = 256,
    AAAA,
    AB,
    BC,
    ABC,
    XYZ,
    SPACE_A,
    SPACES,
    E_ACUTE,
    BOS,
    END,
    EOT,
    TAG,
    LONG_TAG,
    WORD,
    IM_END,
    PAD,
    SIZE,
};

static const struct {
    const char *spelling;
    int32_t type;
} added[] = {
    {"aa", 1},  {"aaaa", 1},  {"ab", 1},   {"bc", 1},         {"abc", 1},    {"xyz", 1},
    {"Ġa", 1},  {"ĠĠ", 1},    {"Ã©", 1},   {"<s>", 3},        {"</s>", 3},   {"<|eot_id|>", 3},
    {"<é>", 4}, {"<é>!!", 3}, {"word", 3}, {"<|im_end|>", 4}, {"[PAD7]", 5},
};

// What goes into the file. A NULL text, a count of 0 or an id of ABSENT leaves its key out.
enum {
    ABSENT = -99,
};
typedef struct {
    const char *architecture, *model, *pre;
    const char *tokens[SIZE], *merges[9];
    int32_t types[SIZE];
    float scores[SIZE];
    size_t token_count, type_count, merge_count, score_count;
    const int32_t *integer_scores;
    const char *ends_key; // holds `ends`: one as a number, several as an array
    int32_t ends[4];
    size_t end_count;
    int64_t bos, eos, eot, add_bos, add_space;
} Vocabulary;

static const char *spelling_of(int byte) {
    static char spellings[256][3];
    spell_byte(spellings[byte], byte);
    return spellings[byte];
}

static Vocabulary small(const char *pre) {
    Vocabulary vocabulary = {
        .architecture = "llama",
        .model = "gpt2",
        .pre = pre,
        .merges = {"b c", "a a", "a b", "ab c", "aa aa", "Ġ a", "Ġ Ġ", "Ã ©", "b c"},
        .token_count = SIZE,
        .type_count = SIZE,
        .merge_count = 9,
        .bos = BOS,
        .eos = END,
        .eot = ABSENT,
        .add_bos = ABSENT,
        .add_space = ABSENT,
    };
    for (int id = 0; id < SIZE; id++) {
        vocabulary.tokens[id] = id < 256 ? spelling_of(id) : added[id - 256].spelling;
        vocabulary.types[id] = id < 256 ? 1 : added[id - 256].type;
    }
    return vocabulary;
}

// Frees the file, so that a sanitizer sees it if the tokenizer keeps a pointer into it.
static Tokenizer *open_file(Bytes file) {
    Gguf gguf;
    Tokenizer *tokenizer = NULL;
    if (CHECK(gguf_of_bytes(&gguf, file.data, file.size, &error)))
        tokenizer = tokenizer_open(&gguf, chat_markup_of, &error);
    gguf_close(&gguf);
    free(file.data);
    return tokenizer;
}

static void add_text(Builder *builder, const char *name, const char *value) {
    if (value)
        builder_text(builder, name, value);
}

static void add_int(Builder *builder, const char *name, GgufType type, int64_t value) {
    if (value != ABSENT)
        builder_int(builder, name, type, value);
}

static void add_array(Builder *builder, const char *name, GgufType type, const void *values,
                      size_t count) {
    if (count > 0)
        builder_array(builder, name, type, values, count);
}

static Tokenizer *try_open(const Vocabulary *v) {
    Builder builder = {0};
    add_text(&builder, "general.architecture", v->architecture);
    add_text(&builder, "tokenizer.ggml.model", v->model);
    add_text(&builder, "tokenizer.ggml.pre", v->pre);
    add_array(&builder, "tokenizer.ggml.tokens", GGUF_STRING, v->tokens, v->token_count);
    add_array(&builder, "tokenizer.ggml.token_type", GGUF_I32, v->types, v->type_count);
    add_array(&builder, "tokenizer.ggml.merges", GGUF_STRING, v->merges, v->merge_count);
    add_array(&builder, "tokenizer.ggml.scores", GGUF_F32, v->scores, v->score_count);
    if (v->integer_scores)
        add_array(&builder, "tokenizer.ggml.scores", GGUF_I32, v->integer_scores, v->token_count);
    if (v->end_count == 1)
        add_int(&builder, v->ends_key, GGUF_U32, v->ends[0]);
    else
        add_array(&builder, v->ends_key, GGUF_I32, v->ends, v->end_count);
    add_int(&builder, "tokenizer.ggml.add_space_prefix", GGUF_BOOL, v->add_space);
    add_int(&builder, "tokenizer.ggml.bos_token_id", GGUF_U32, v->bos);
    add_int(&builder, "tokenizer.ggml.eos_token_id", GGUF_I64, v->eos);
    add_int(&builder, "tokenizer.ggml.eot_token_id", GGUF_U32, v->eot);
    add_int(&builder, "tokenizer.ggml.add_bos_token", GGUF_BOOL, v->add_bos);
    return open_file(builder_finish(&builder));
}

// For a vocabulary that must open: no later check would mean anything without it.
static Tokenizer *must(Tokenizer *tokenizer) {
    if (!tokenizer) {
        printf("FAIL tokenizer_open: %s\n", error.message);
        exit(1);
    }
    return tokenizer;
}

static Tokenizer *open_small(const char *pre) {
    Vocabulary vocabulary = small(pre);
    return must(try_open(&vocabulary));
}

static bool encodes_as(const Tokenizer *tokenizer, Text text, bool specials, const int *ids,
                       size_t count) {
    Tokens tokens = {0};
    bool ok = tokenizer_encode(tokenizer, text, specials, &tokens, &error) && tokens.count == count;
    for (size_t i = 0; ok && i < count; i++)
        ok = tokens.ids[i] == ids[i];
    free(tokens.ids);
    return ok && tokenizer_fewest(tokenizer, text) <= count;
}

#define CHECK_IDS(tokenizer, string, specials, ...)                                                \
    CHECKF(encodes_as(tokenizer, text_of(string), specials, (int[]){__VA_ARGS__},                  \
                      COUNT(((int[]){__VA_ARGS__}))),                                              \
           "ids of \"%s\"", string)

// Returns the number of tokens.
static size_t check_round_trip(const Tokenizer *tokenizer, Text text, bool specials) {
    Tokens tokens = {0};
    bool ok = tokenizer_encode(tokenizer, text, specials, &tokens, &error);
    size_t at = 0;
    for (size_t i = 0; ok && i < tokens.count; i++) {
        Text part = tokenizer_text(tokenizer, tokens.ids[i]);
        ok = part.size <= text.size - at && memcmp(text.data + at, part.data, part.size) == 0;
        at += part.size;
    }
    CHECKF(tokenizer_fewest(tokenizer, text) <= tokens.count, "the bound for %zu bytes", text.size);
    CHECKF(ok && at == text.size, "a text of %zu bytes differs near byte %zu", text.size, at);
    free(tokens.ids);
    return tokens.count;
}

static void check_random_round_trips(const Tokenizer *tokenizer) {
    static const char *const parts[] = {"a", "b",       "c",          " ",       "\n",
                                        "'", "1",       "é",          "🦙",    "<é>",
                                        "!", "<think>", "<|eot_id|>", "\xE6\xAD"};
    for (int round = 0; round < 1000; round++) {
        Bytes text = {0};
        for (int i = 0; i <= round % 50; i++) {
            const char *part = parts[random_bits() % COUNT(parts)];
            if (random_bits() % 2)
                bytes_add(&text, part, strlen(part));
            else
                bytes_uint(&text, random_bits(), 1);
        }
        check_round_trip(tokenizer, (Text){(char *)text.data, text.size}, random_bits() % 2);
        free(text.data);
    }
}

static void merges_go_by_rank_then_from_the_left(void) {
    Tokenizer *tokenizer = open_small("qwen2");
    CHECK(encodes_as(tokenizer, text_of(""), true, NULL, 0));
    CHECK_IDS(tokenizer, "aaa", false, AA, 'a');
    CHECK_IDS(tokenizer, "aaaaaaa", false, AAAA, AA, 'a');
    CHECK_IDS(tokenizer, "aab", false, AA, 'b');
    CHECK_IDS(tokenizer, "abab", false, AB, AB);
    // "b c" is first, however often it is repeated; and "a bc" is no merge, though "abc" is a
    // token.
    CHECK_IDS(tokenizer, "abc", false, 'a', BC);
    CHECK_IDS(tokenizer, "xyz", false, 'x', 'y', 'z');
    CHECK_IDS(tokenizer, " aa", false, ' ', AA);
    CHECK_IDS(tokenizer, "é   a  a", false, E_ACUTE, SPACES, SPACE_A, ' ', SPACE_A);
    tokenizer_close(tokenizer);
}

static void llama_takes_whole_pieces_that_are_tokens(void) {
    Tokenizer *tokenizer = open_small("llama-bpe");
    CHECK_IDS(tokenizer, "abc\nxyz\nxyzabc", false, ABC, '\n', XYZ, '\n', 'x', 'y', 'z', 'a', BC);
    tokenizer_close(tokenizer);
}

static void special_tokens(void) {
    Tokenizer *tokenizer = open_small("llama-bpe");
    CHECK_IDS(tokenizer, "<s>a<s></s>a", true, BOS, 'a', BOS, END, 'a');
    CHECK_IDS(tokenizer, "<s>", false, '<', 's', '>');
    CHECK_IDS(tokenizer, "<<s><s", true, '<', BOS, '<', 's');
    CHECK_IDS(tokenizer, "<é>!!<é>!", true, LONG_TAG, TAG, '!');
    CHECK_IDS(tokenizer, "<é>!!", false, TAG, '!', '!');
    CHECK_IDS(tokenizer, "a  <é>", false, 'a', SPACES, TAG);
    // Nor may a control token slip in as a whole piece.
    CHECK_IDS(tokenizer, "word", false, 'w', 'o', 'r', 'd');
    CHECK_IDS(tokenizer, "aworda", true, 'a', WORD, 'a');
    tokenizer_close(tokenizer);
}

// SentencePiece could reach a normal token by merging, and Llama 3's split could take it whole.
static void markers_of_any_type_stay_out_of_plain_text(void) {
    for (int type = 1; type <= 6; type++) {
        Vocabulary vocabulary = small("llama-bpe");
        vocabulary.types[IM_END] = vocabulary.types[TAG] = vocabulary.types[END] = type;
        vocabulary.tokens[TAG] = "<tool_call>";
        vocabulary.tokens[END] = "<>>"; // one piece, and an end only by its key
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        Text text = text_of("<|im_end|> \n<>>\t<tool_call>");
        Tokens tokens = {0};
        CHECK(tokenizer_encode_message(tokenizer, text, false, &tokens, &error));
        CHECKF(tokens.count == text.size, "type %d", type);
        CHECK_IDS(tokenizer, "<>>", false, '<', '>', '>');
        CHECK_IDS(tokenizer, "<|im_end|><>><tool_call>", true, IM_END, END, TAG);
        free(tokens.ids);
        tokenizer_close(tokenizer);
    }
}

static void encoding_appends(void) {
    Tokenizer *tokenizer = open_small("qwen2");
    Tokens tokens = {0};
    CHECK(tokens_push(&tokens, BOS, &error));
    CHECK(tokenizer_encode(tokenizer, text_of("ab"), false, &tokens, &error));
    CHECK(tokens.count == 2 && tokens.ids[0] == BOS && tokens.ids[1] == AB);
    free(tokens.ids);
    tokenizer_close(tokenizer);
}

static void ids_and_texts(void) {
    Tokenizer *tokenizer = open_small("qwen2");
    CHECK(tokenizer_size(tokenizer) == SIZE);
    for (int byte = 0; byte < 256; byte++) {
        Text text = tokenizer_text(tokenizer, byte);
        CHECKF(text.size == 1 && (uint8_t)text.data[0] == byte, "byte %d", byte);
    }
    CHECK(text_is(tokenizer_text(tokenizer, SPACE_A), " a"));
    CHECK(text_is(tokenizer_text(tokenizer, TAG), "<é>"));
    CHECK(tokenizer_find(tokenizer, text_of(" a")) == SPACE_A);
    CHECK(tokenizer_find(tokenizer, text_of("<|eot_id|>")) == EOT);
    CHECK(tokenizer_find(tokenizer, text_of("<s>a")) == -1);
    CHECK(tokenizer_find(tokenizer, text_of("")) == -1);
    for (int id = -1; id <= SIZE; id++) {
        bool shown = (id >= 0 && id <= E_ACUTE) || id == TAG || id == IM_END;
        CHECKF(tokenizer_is_control(tokenizer, id) == !shown, "id %d", id);
        bool stops = id == END || id == EOT || id == IM_END;
        CHECKF(tokenizer_is_end(tokenizer, id) == stops, "id %d", id);
    }
    CHECK(tokenizer_text(tokenizer, -1).size == 0 && tokenizer_text(tokenizer, SIZE).size == 0);
    tokenizer_close(tokenizer);
}

static void stop_tokens(void) {
    static const char *const texts[] = {
        "<|eom_id|>",   "<|end_of_text|>", "<|im_end|>",   "<|endoftext|>",
        "</s>",         "<|end|>",         "<EOT>",        "<end_of_turn>",
        "<|file_sep|>", ">>UNUSED_0<<",    ">>UNUSED_1<<", "<｜end▁of▁sentence｜>"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        Vocabulary vocabulary = small("qwen2");
        vocabulary.tokens[END] = "<end>";
        vocabulary.tokens[EOT] = texts[i];
        vocabulary.eos = ABSENT;
        vocabulary.eot = WORD;
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        CHECKF(tokenizer_is_end(tokenizer, EOT), "%s", texts[i]);
        CHECK(tokenizer_is_end(tokenizer, WORD) && !tokenizer_is_end(tokenizer, END));
        tokenizer_close(tokenizer);
    }
    Vocabulary vocabulary = small("qwen2"); // Qwen has </s> as a normal token
    vocabulary.types[END] = 1;
    vocabulary.eos = ABSENT;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK(!tokenizer_is_end(tokenizer, END));
    tokenizer_close(tokenizer);
}

static void every_end_key_is_read(void) {
    static const char *const names[] = {"eos_token_ids", "eos_token_id", "eom_token_id",
                                        "fim_sep_token_id"};
    for (size_t i = 0; i < 2 * COUNT(names); i++) {
        Vocabulary vocabulary = small("qwen2");
        vocabulary.eos = ABSENT;
        vocabulary.ends_key = KEY("tokenizer.ggml", names[i / 2]);
        memcpy(vocabulary.ends, (int32_t[]){WORD, -1, SIZE, XYZ}, sizeof vocabulary.ends);
        vocabulary.end_count = i % 2 ? 4 : 1;
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        CHECKF(tokenizer_is_end(tokenizer, WORD), "%s", vocabulary.ends_key);
        CHECK(tokenizer_is_end(tokenizer, XYZ) == i % 2 && !tokenizer_is_end(tokenizer, AB));
        tokenizer_close(tokenizer);
    }
}

static void an_end_marker_is_judged_by_its_vocabulary(void) {
    Vocabulary vocabulary = small("qwen2");
    vocabulary.types[IM_END] = 1;
    vocabulary.tokens[WORD] = "<|end|>";
    vocabulary.tokens[LONG_TAG] = "<|return|>";
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK(tokenizer_is_end(tokenizer, IM_END) && tokenizer_is_end(tokenizer, LONG_TAG));
    CHECK(!tokenizer_is_end(tokenizer, WORD));
    tokenizer_close(tokenizer);
}

static void a_new_turn_interrupts_only_an_open_one(void) {
    enum { START = WORD, USER = TAG, ASSISTANT = LONG_TAG };
    Vocabulary vocabulary = small("qwen2");
    vocabulary.tokens[START] = "<|im_start|>";
    vocabulary.tokens[USER] = "<|user|>";
    vocabulary.tokens[ASSISTANT] = "<|assistant|>";
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    const int chatml[] = {'a', START, 'b', IM_END, '\n', START, 'c'};
    for (int count = 0; count <= (int)COUNT(chatml); count++) {
        bool open = count == 2 || count == 3 || count >= 6;
        CHECKF(chat_interrupts(tokenizer, chatml, count, START) == open, "after %d", count);
        CHECK(!chat_interrupts(tokenizer, chatml, count, 'a'));
    }
    const int falcon3[] = {USER, 'a', ASSISTANT, 'b'};
    CHECK(!chat_interrupts(tokenizer, falcon3, 2, ASSISTANT));
    CHECK(chat_interrupts(tokenizer, falcon3, 4, USER));
    CHECK(!tokenizer_is_end(tokenizer, START));
    tokenizer_close(tokenizer);
}

static int bos_of(const char *pre, int64_t add_bos) {
    Vocabulary vocabulary = small(pre);
    vocabulary.add_bos = add_bos;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    int bos = tokenizer_bos(tokenizer);
    tokenizer_close(tokenizer);
    return bos;
}

static void bos_follows_the_file_or_else_the_split(void) {
    CHECK(bos_of("llama-bpe", ABSENT) == BOS);
    CHECK(bos_of("llama-bpe", false) == -1);
    CHECK(bos_of("qwen2", ABSENT) == -1);
    CHECK(bos_of("qwen2", true) == BOS);
    CHECK(bos_of("falcon3", ABSENT) == -1 && bos_of("falcon_e", ABSENT) == -1);
}

static void bitnet_files_need_not_name_the_split(void) {
    static const char *const architectures[] = {"bitnet-b1.58", "bitnet-25"};
    for (size_t i = 0; i < COUNT(architectures); i++) {
        Vocabulary vocabulary = small(NULL);
        vocabulary.architecture = architectures[i];
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        CHECK_IDS(tokenizer, "xyz", false, XYZ);
        CHECK(tokenizer_bos(tokenizer) == BOS);
        tokenizer_close(tokenizer);
    }
}

static void missing_types_follow_from_keys_and_spelling(void) {
    Vocabulary vocabulary = small("qwen2");
    vocabulary.type_count = 0;
    vocabulary.tokens[TAG] = "<think>";
    vocabulary.tokens[LONG_TAG] = "<|other|>";
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "<s>ab<|im_end|><|other|></s>", true, BOS, AB, IM_END, LONG_TAG, END);
    CHECK_IDS(tokenizer, "<s><think>", false, '<', 's', '>', TAG);
    CHECK(tokenizer_is_control(tokenizer, EOT) && tokenizer_is_end(tokenizer, EOT));
    CHECK(tokenizer_is_control(tokenizer, PAD) && !tokenizer_is_control(tokenizer, TAG));
    CHECK(!tokenizer_is_control(tokenizer, WORD));
    tokenizer_close(tokenizer);
}

static void check_no_token(const Tokenizer *tokenizer, const char *text, const char *words) {
    Tokens tokens = {0};
    CHECK(!tokenizer_encode(tokenizer, text_of(text), false, &tokens, &error));
    CHECKF(strstr(error.message, words), "expected \"%s\", got \"%s\"", words, error.message);
    free(tokens.ids);
}

static void a_byte_without_a_token_is_an_error_only_in_a_text(void) {
    Vocabulary vocabulary = small("smollm");
    vocabulary.tokens[4] = "other";
    vocabulary.types['q'] = 3;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "ab", false, AB);
    check_no_token(tokenizer, "ab\4", "the byte 0x04, for which the model has no token");
    check_no_token(tokenizer, "q", "byte 0x71");
    tokenizer_close(tokenizer);
}

// Converters differ in how they spell these two, and in the type.
static void falcon3_newline_and_tab_are_ordinary(void) {
    for (int form = 0; form < 4; form++) {
        Vocabulary vocabulary = small("falcon3");
        vocabulary.types['\n'] = vocabulary.types['\t'] = form % 2 ? 3 : 4;
        vocabulary.tokens['\n'] = form / 2 ? "\n" : "Ċ";
        vocabulary.tokens['\t'] = form / 2 ? "\t" : "ĉ";
        vocabulary.tokens[XYZ] = "ĊĊ";
        vocabulary.merges[8] = "Ċ Ċ";
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        CHECK_IDS(tokenizer, "a\tb\n\n\n", false, 'a', '\t', 'b', XYZ, '\n');
        CHECK_IDS(tokenizer, "Ċ", true, 0xC4, 0x8A);
        check_round_trip(tokenizer, text_of("\ta\n"), true);
        CHECK(!tokenizer_is_control(tokenizer, '\n') && !tokenizer_is_control(tokenizer, '\t'));
        tokenizer_close(tokenizer);
    }
}

// A small SentencePiece vocabulary: 256 byte tokens, then these. Without special tokens, the ids
// are also those that the `sentencepiece` package gives.

enum {
    S_UNK = 256,
    S_BOS,
    S_END,
    S_SPACE,
    S_A,
    S_B,
    S_C,
    S_E_ACUTE,
    S_AB,
    S_BC,
    S_ABC,
    S_AA,
    S_CA,
    S_SPACE_A,
    S_A_SPACE_A,
    S_E_ACUTE_A,
    S_SIZE
};

static Vocabulary small_sentencepiece(void) {
    static const struct {
        const char *spelling;
        float score;
    } pieces[] = {
        {"<unk>", 0}, {"<s>", 0}, {"</s>", 0}, {"▁", -9},     {"a", -9},   {"b", -9},
        {"c", -9},    {"é", -9},  {"ab", -2},  {"bc", -1.5f}, {"abc", -8}, {"aa", 1},
        {"ca", 2},    {"▁a", -3}, {"a▁a", -4}, {"éa", 0},
    };
    static char names[256][7];
    Vocabulary vocabulary = small("default");
    vocabulary.model = "llama";
    vocabulary.token_count = vocabulary.type_count = vocabulary.score_count = S_SIZE;
    vocabulary.merge_count = 0;
    vocabulary.bos = vocabulary.eos = ABSENT;
    for (int id = 0; id < 256; id++) {
        snprintf(names[id], sizeof names[id], "<0x%02X>", id);
        vocabulary.tokens[id] = names[id];
        vocabulary.types[id] = 6;
    }
    for (int id = 256; id < S_SIZE; id++) {
        vocabulary.tokens[id] = pieces[id - 256].spelling;
        vocabulary.scores[id] = pieces[id - 256].score;
        vocabulary.types[id] = id == S_UNK ? 2 : id <= S_END ? 3 : 1;
    }
    return vocabulary;
}

static void sentencepiece_goes_by_score_then_from_the_left(void) {
    Vocabulary vocabulary = small_sentencepiece();
    vocabulary.add_space = false;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "abc", false, S_ABC);
    CHECK_IDS(tokenizer, " abc", false, S_SPACE_A, S_BC);
    CHECK_IDS(tokenizer, "aaa", false, S_AA, S_A);
    CHECK_IDS(tokenizer, "caa", false, S_CA, S_A);
    CHECK_IDS(tokenizer, "bca", false, S_B, S_CA);
    CHECK_IDS(tokenizer, "éaa", false, S_E_ACUTE, S_AA);
    CHECK_IDS(tokenizer, "éab", false, S_E_ACUTE_A, S_B);
    CHECK_IDS(tokenizer, "a a", false, S_A_SPACE_A);
    CHECK_IDS(tokenizer, "a▁a", false, S_A_SPACE_A);
    CHECK_IDS(tokenizer, "è\nz", false, 0xC3, 0xA8, '\n', 'z');
    CHECK_IDS(tokenizer, "<0x41>", false, '<', '0', 'x', '4', '1', '>');
    check_random_round_trips(tokenizer);
    tokenizer_close(tokenizer);
}

static void sentencepiece_spaces_and_special_tokens(void) {
    Vocabulary vocabulary = small_sentencepiece();
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK(encodes_as(tokenizer, text_of(""), true, NULL, 0));
    CHECK_IDS(tokenizer, " a", false, S_SPACE, S_SPACE_A);
    CHECK_IDS(tokenizer, "<s>a</s><unk>b", true, S_BOS, S_SPACE_A, S_END, S_UNK, S_SPACE, S_B);
    CHECK_IDS(tokenizer, "<unk>", false, S_SPACE, '<', 'u', 'n', 'k', '>');
    CHECK(text_is(tokenizer_text(tokenizer, S_A_SPACE_A), "a a"));
    CHECK(text_is(tokenizer_text(tokenizer, 'a'), "a") && !tokenizer_is_control(tokenizer, 'a'));
    CHECK(tokenizer_is_control(tokenizer, S_UNK));
    CHECK(tokenizer_bos(tokenizer) == S_BOS && tokenizer_is_end(tokenizer, S_END));
    tokenizer_close(tokenizer);
}

static void sentencepiece_types_follow_from_the_spelling(void) {
    for (int has_types = 0; has_types < 2; has_types++) {
        Vocabulary vocabulary = small_sentencepiece();
        for (int id = 0; id < S_SIZE; id++)
            vocabulary.types[id] = 1;
        vocabulary.type_count = has_types ? S_SIZE : 0;
        vocabulary.tokens[S_AB] = "</";
        vocabulary.tokens[S_BC] = "s>";
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        CHECK_IDS(tokenizer, "a\n</s>", true, S_SPACE_A, '\n', S_END);
        CHECK_IDS(tokenizer, "</s>", false, S_SPACE, S_AB, S_BC);
        CHECK(tokenizer_bos(tokenizer) == S_BOS && tokenizer_is_end(tokenizer, S_END));
        CHECK(has_types || tokenizer_is_control(tokenizer, S_UNK));
        tokenizer_close(tokenizer);
    }
}

static void sentencepiece_scores_may_be_integers_or_absent(void) {
    Vocabulary vocabulary = small_sentencepiece();
    vocabulary.add_space = false;
    vocabulary.score_count = 0;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "bca", false, S_BC, S_A);
    tokenizer_close(tokenizer);
    vocabulary.integer_scores = (int32_t[S_SIZE]){[S_BC] = -2, [S_CA] = -1};
    tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "bca", false, S_B, S_CA);
    tokenizer_close(tokenizer);
}

// Makes one change to a good vocabulary, after which `text` must still have these ids.
#define CHECK_HARMLESS(change, text, ...)                                                          \
    do {                                                                                           \
        Vocabulary vocabulary = small("qwen2");                                                    \
        vocabulary.change;                                                                         \
        Tokenizer *tokenizer = must(try_open(&vocabulary));                                        \
        CHECK_IDS(tokenizer, text, false, __VA_ARGS__);                                            \
        tokenizer_close(tokenizer);                                                                \
    } while (0)

static void odd_ids_and_types_are_harmless(void) {
    CHECK_HARMLESS(bos = SIZE, "ab", AB);
    CHECK_HARMLESS(eos = -1, "ab", AB);
    CHECK_HARMLESS(eos = (int64_t)1 << 32, "ab", AB);
    CHECK_HARMLESS(eot = SIZE, "ab", AB);
    CHECK_HARMLESS(types[AB] = 0, "ab", AB);
    CHECK_HARMLESS(types[AB] = 259, "ab", AB);
    CHECK_HARMLESS(tokens[XYZ] = "  ", "  ", SPACES); // the same bytes, unspelled
    CHECK_HARMLESS(token_count = SIZE - 1, "ab", AB);
}

static void merges_that_cannot_apply_are_skipped(void) {
    char huge[2000] = "";
    memset(huge, 'a', sizeof huge - 1);
    huge[1000] = ' ';
    const char *merges[] = {"ab", "", " ab", "x y", "xy z", "x yz", huge};
    for (size_t i = 0; i < COUNT(merges); i++)
        CHECK_HARMLESS(merges[2] = merges[i], "abxyzaa", 'a', 'b', 'x', 'y', 'z', AA);
    CHECK_HARMLESS(types[E_ACUTE] = 3, "é", 0xC3, 0xA9);
    CHECK_HARMLESS(types[AB] = 4, "abc", AB, 'c');
}

static void a_merge_can_make_a_user_defined_token(void) {
    Vocabulary vocabulary = small("qwen2");
    vocabulary.types[SPACES] = 4;
    Tokenizer *tokenizer = must(try_open(&vocabulary));
    CHECK_IDS(tokenizer, "a  ", false, 'a', SPACES);
    check_round_trip(tokenizer, text_of("ĠĠa  "), false);
    tokenizer_close(tokenizer);
}

// Makes one change to a good vocabulary. The error must contain `words`.
#define CHECK_REFUSED(change, words)                                                               \
    do {                                                                                           \
        Vocabulary vocabulary = small("llama-bpe");                                                \
        vocabulary.change;                                                                         \
        check_refused(&vocabulary, words);                                                         \
    } while (0)

static void check_refused(const Vocabulary *vocabulary, const char *words) {
    Tokenizer *tokenizer = try_open(vocabulary);
    CHECKF(!tokenizer && strstr(error.message, words), "expected \"%s\", got \"%s\"", words,
           tokenizer ? "no error" : error.message);
    tokenizer_close(tokenizer);
}

static void bad_vocabularies_are_refused(void) {
    char huge[1026] = "";
    memset(huge, 'a', sizeof huge - 1);
    CHECK_REFUSED(model = NULL, "tokenizer.ggml.model is missing");
    CHECK_REFUSED(model = "bert", "\"bert\" is not supported");
    CHECK_REFUSED(pre = NULL, "tokenizer.ggml.pre is missing");
    CHECK_REFUSED(pre = "tekken", "\"tekken\" is not supported, only llama-bpe, ");
    CHECK_REFUSED(pre = "default", "smollm, falcon3, falcon_e, and their other names");
    CHECK_REFUSED(token_count = 0, "tokenizer.ggml.tokens is missing");
    CHECK_REFUSED(merge_count = 0, "tokenizer.ggml.merges is missing");
    CHECK_REFUSED(type_count = 5, "273 tokens but 5 token types");
    CHECK_REFUSED(tokens[XYZ] = huge, "token 261 has 1025 bytes");
    CHECK_REFUSED(bos = ABSENT, "bos_token_id is missing");
    CHECK_REFUSED(bos = SIZE, "bos_token_id is missing or names none");
    Vocabulary foreign = small("qwen2");
    for (size_t i = 0; i < 5; i++)
        foreign.merges[i] = "x y";
    check_refused(&foreign, "5 of the 9 merges make no token");
    Vocabulary few_scores = small_sentencepiece();
    few_scores.score_count--;
    check_refused(&few_scores, "a 32-bit float or an integer for each token");
}

static const char *const splits[] = {"llama-bpe", "gpt-2", "smollm", "falcon3", "falcon_e"};

static void any_bytes_come_back(void) {
    for (size_t i = 0; i < COUNT(splits); i++) {
        Tokenizer *tokenizer = open_small(splits[i]);
        check_random_round_trips(tokenizer);
        tokenizer_close(tokenizer);
    }
}

static size_t check_long_round_trip(const Tokenizer *tokenizer, const char *unit, size_t times) {
    Bytes text = {0};
    for (size_t i = 0; i < times; i++)
        bytes_add(&text, unit, strlen(unit));
    size_t count = check_round_trip(tokenizer, (Text){(char *)text.data, text.size}, true);
    free(text.data);
    return count;
}

// Each text has a million bytes or so, on which a quadratic algorithm takes some 10^11 steps.
static void long_runs_finish(void) {
    static const struct {
        const char *unit;
        size_t tokens; // for every four units
    } runs[] = {
        {"a", 1},     {" ", 2},   {"7", 4},        {".", 4},          {"\n", 4},
        {"🦙", 16}, {" \t", 8}, {" \t\r\n", 16}, {"<|eot_id|", 36}, {"<é>", 4},
    };
    Tokenizer *tokenizer = open_small("llama-bpe");
    for (size_t i = 0; i < COUNT(runs); i++) {
        size_t fours = 250000 / strlen(runs[i].unit);
        size_t count = check_long_round_trip(tokenizer, runs[i].unit, 4 * fours);
        CHECKF(count == fours * runs[i].tokens, "run %zu gives %zu tokens", i, count);
    }
    tokenizer_close(tokenizer);
}

// A stage that looked again at the rest of its text for each piece would take 10^10 steps.
static void long_runs_finish_in_stages_and_in_sentencepiece(void) {
    static const char *const units[] = {"a", "A", " ", "7", ".", "🦙", "a ", "Aa", "A歪", "ü"};
    for (size_t i = 0; i < COUNT(splits); i++) {
        Vocabulary vocabulary = i > 0 ? small(splits[i]) : small_sentencepiece();
        vocabulary.add_space = false;
        Tokenizer *tokenizer = must(try_open(&vocabulary));
        for (size_t j = 0; j < COUNT(units); j++)
            check_long_round_trip(tokenizer, units[j], 200000 / strlen(units[j]));
        tokenizer_close(tokenizer);
    }
}

// In a word whose pairs of letters all differ, with each later pair merged first, the last pair
// decides how the first is merged. So no window that is shorter than the word gives its ids.
static void a_merge_can_depend_on_the_far_end_of_a_word(void) {
    enum { PAIRS = 26 * 26 * 2, PADDING = 14 * 1024 - 99, LETTERS = 52 };
    static char word[PADDING + 2 * PAIRS + 2], pairs[2 * PAIRS][3], merge_texts[2 * PAIRS][4];
    static const char *tokens[256 + 2 * PAIRS], *merges[2 * PAIRS];
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    // A de Bruijn sequence has each pair once. The padding is of the one pair that is left out.
    size_t size = PADDING;
    memset(word, 'a', size);
    for (int i = 0; i < LETTERS; i++)
        for (int j = i; j < LETTERS; j++) {
            word[size++] = letters[i];
            if (j > i)
                word[size++] = letters[j];
        }
    int count = 0;
    for (size_t at = size - 2; at > PADDING; at--, count++) {
        snprintf(pairs[count], sizeof pairs[0], "%.2s", word + at);
        snprintf(merge_texts[count], sizeof merge_texts[0], "%c %c", word[at], word[at + 1]);
        tokens[256 + count] = pairs[count];
        merges[count] = merge_texts[count];
    }
    for (int id = 0; id < 256; id++)
        tokens[id] = spelling_of(id);
    Builder builder = {0};
    add_text(&builder, "tokenizer.ggml.model", "gpt2");
    add_text(&builder, "tokenizer.ggml.pre", "qwen2");
    add_array(&builder, "tokenizer.ggml.tokens", GGUF_STRING, tokens, 256 + count);
    add_array(&builder, "tokenizer.ggml.merges", GGUF_STRING, merges, count);
    Tokenizer *tokenizer = must(open_file(builder_finish(&builder)));
    for (size_t start = 0; start < 2000; start += 199) {
        Tokens got = {0};
        CHECK(tokenizer_encode(tokenizer, (Text){word + start, size - start}, false, &got, &error));
        bool same = got.count == size - start - (count + 1) / 2;
        for (int i = 0; same && 2 * i < count; i++)
            same = got.ids[got.count - 1 - i] == 256 + 2 * i;
        CHECKF(same, "from byte %zu", start);
        free(got.ids);
    }
    tokenizer_close(tokenizer);
}

// The real vocabularies

// The data is NULL if there is no such file. Otherwise a zero byte follows it.
static Bytes read_shared(const char *name, const char *extension) {
    char path[100], block[1 << 16];
    snprintf(path, sizeof path, "../shared/vocab/%s.%s", name, extension);
    Bytes bytes = {0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return bytes;
    while (!feof(file) && !ferror(file))
        bytes_add(&bytes, block, fread(block, 1, sizeof block, file));
    fclose(file);
    bytes_add(&bytes, NULL, 1);
    bytes.size--;
    return bytes;
}

static Tokenizer *open_real(const char *name) {
    Bytes file = read_shared(name, "gguf");
    if (file.data)
        return must(open_file(file));
    skip("the real vocabularies are not here");
    return NULL;
}

// Reads one line of ids and moves *line past it.
static Tokens read_ids(char **line) {
    Tokens ids = {0};
    while (**line == ' ' || (**line >= '0' && **line <= '9')) {
        if (**line == ' ')
            ++*line;
        else
            CHECK(tokens_push(&ids, (int)strtol(*line, line, 10), &error));
    }
    *line += **line == '\n';
    return ids;
}

// llama.cpp's test vectors: each text ends in a separator and has one line of ids.
static void check_vectors(const Tokenizer *tokenizer, const char *name) {
    static const char separator[] = "\n__ggml_vocab_test__\n";
    Bytes texts = read_shared(name, "inp"), answers = read_shared(name, "out");
    char *text = (char *)texts.data, *line = (char *)answers.data;
    int count = 0;
    for (char *end; text && line && (end = strstr(text, separator)); count++) {
        Tokens expected = read_ids(&line);
        CHECKF(encodes_as(tokenizer, (Text){text, (size_t)(end - text)}, false, expected.ids,
                          expected.count),
               "%s vector %d", name, count);
        free(expected.ids);
        text = end + strlen(separator);
    }
    CHECKF(count >= 40 && !*text && !*line, "only %d %s vectors were read", count, name);
    free(texts.data);
    free(answers.data);
}

static void llama3_vocabulary(void) {
    Tokenizer *tokenizer = open_real("llama3");
    if (!tokenizer)
        return;
    check_vectors(tokenizer, "llama3");
    check_random_round_trips(tokenizer);
    CHECK_IDS(tokenizer, "Hello, world!", false, 9906, 11, 1917, 0);
    CHECK_IDS(tokenizer, " Hello World!", false, 22691, 4435, 0);
    CHECK_IDS(tokenizer, "3333333", false, 8765, 8765, 18);
    CHECK_IDS(tokenizer, "    Hello\n    Hello", false, 262, 22691, 198, 262, 22691);
    CHECK_IDS(tokenizer, " this is 🦙.cpp", false, 420, 374, 11410, 99, 247, 13, 11055);
    CHECK_IDS(tokenizer, "1 + 1 =", false, 16, 489, 220, 16, 284);
    CHECK_IDS(tokenizer, "The capital of France is", false, 791, 6864, 315, 9822, 374);
    CHECK_IDS(tokenizer, "User: Hi<|eot_id|>Assistant: ", true, 1502, 25, 21694, 128009, 72803, 25,
              220);
    CHECK(text_is(tokenizer_text(tokenizer, 15722), "\xE6\xAD"));
    CHECK(text_is(tokenizer_text(tokenizer, 103), "\xAA"));
    CHECK(tokenizer_bos(tokenizer) == 128000);
    CHECK(tokenizer_is_end(tokenizer, 128001) && tokenizer_is_end(tokenizer, 128009));
    tokenizer_close(tokenizer);
}

static void qwen3_vocabulary(void) {
    Tokenizer *tokenizer = open_real("qwen3");
    if (!tokenizer)
        return;
    check_vectors(tokenizer, "qwen3");
    check_random_round_trips(tokenizer);
    CHECK_IDS(tokenizer, "Hello, world!", false, 9707, 11, 1879, 0);
    CHECK_IDS(tokenizer, " Hello World!", false, 21927, 4337, 0);
    CHECK_IDS(tokenizer, "3333333", false, 18, 18, 18, 18, 18, 18, 18);
    CHECK_IDS(tokenizer, "    Hello\n    Hello", false, 262, 21927, 198, 262, 21927);
    CHECK_IDS(tokenizer, " this is 🦙.cpp", false, 419, 374, 11162, 99, 247, 13, 10821);
    CHECK_IDS(tokenizer, "<|im_start|><|im_end|>", true, 151644, 151645);
    CHECK_IDS(tokenizer, "<think></think>", false, 151667, 151668);
    CHECK(tokenizer_bos(tokenizer) == -1);
    CHECK(tokenizer_is_end(tokenizer, 151643) && tokenizer_is_end(tokenizer, 151645));
    tokenizer_close(tokenizer);
}

static void qwen35_vocabulary(void) {
    Tokenizer *tokenizer = open_real("qwen35");
    if (!tokenizer)
        return;
    check_vectors(tokenizer, "qwen35");
    check_random_round_trips(tokenizer);
    CHECK_IDS(tokenizer, "Hello, world!", false, 9419, 11, 1814, 0);
    CHECK_IDS(tokenizer, " Hello World!", false, 21251, 4196, 0);
    CHECK_IDS(tokenizer, "3333333", false, 18, 18, 18, 18, 18, 18, 18);
    CHECK_IDS(tokenizer, "    Hello\n    Hello", false, 262, 21251, 198, 262, 21251);
    CHECK_IDS(tokenizer, " this is 🦙.cpp", false, 411, 369, 10838, 99, 247, 13, 10504);
    CHECK_IDS(tokenizer, "नमस्ते", false, 58069, 84237, 150104, 153348);
    CHECK_IDS(tokenizer, "The capital of Japan is", false, 760, 6511, 314, 6124, 369);
    CHECK_IDS(tokenizer, "新加坡", false, 95882, 95984, 98091); // no merge gives its own token
    CHECK(tokenizer_bos(tokenizer) == -1 && tokenizer_is_end(tokenizer, 248046));
    tokenizer_close(tokenizer);
}

static void gpt2_vocabulary(void) {
    Tokenizer *tokenizer = open_real("gpt2");
    if (!tokenizer)
        return;
    check_vectors(tokenizer, "gpt2");
    check_random_round_trips(tokenizer);
    CHECK(tokenizer_bos(tokenizer) == -1 && tokenizer_is_end(tokenizer, 50256));
    tokenizer_close(tokenizer);
}

static void llama2_vocabulary(void) {
    Tokenizer *tokenizer = open_real("llama2-spm");
    if (!tokenizer)
        return;
    check_vectors(tokenizer, "llama2-spm");
    CHECK(text_is(tokenizer_text(tokenizer, 15043), " Hello"));
    CHECK(text_is(tokenizer_text(tokenizer, 13), "\n"));
    CHECK(text_is(tokenizer_text(tokenizer, 243), "\xF0"));
    CHECK(tokenizer_bos(tokenizer) == 1 && tokenizer_is_end(tokenizer, 2));
    tokenizer_close(tokenizer);
}

// Changes the key's first letter, so that it is not found.
static void hide_key(Bytes file, const char *name) {
    for (size_t at = 0; at + strlen(name) <= file.size; at++)
        if (memcmp(file.data + at, name, strlen(name)) == 0)
            file.data[at] = '_';
}

static void real_vocabularies_without_types(void) {
    static const char *const names[] = {"llama2-spm", "llama3", "qwen3"};
    for (size_t i = 0; i < COUNT(names); i++) {
        Tokenizer *whole = open_real(names[i]);
        if (!whole)
            return;
        Bytes file = read_shared(names[i], "gguf");
        hide_key(file, "tokenizer.ggml.token_type");
        hide_key(file, "tokenizer.ggml.scores");
        Tokenizer *tokenizer = must(open_file(file));
        check_vectors(tokenizer, names[i]);
        int wrong = 0;
        for (int id = 0; id < tokenizer_size(whole); id++)
            wrong += tokenizer_is_end(tokenizer, id) != tokenizer_is_end(whole, id) ||
                     tokenizer_is_control(tokenizer, id) != tokenizer_is_control(whole, id);
        CHECKF(wrong == 0, "%d tokens of %s", wrong, names[i]);
        tokenizer_close(tokenizer);
        tokenizer_close(whole);
    }
}

// Words of 1 MB, of which eight must be known not to fit a context of 262,144 tokens.
static void real_vocabularies_bound_huge_words(void) {
    static const char *const names[] = {"llama2-spm", "llama3", "qwen35"};
    static char word[1 << 20];
    for (size_t i = 0; i < COUNT(names); i++) {
        Tokenizer *tokenizer = open_real(names[i]);
        if (!tokenizer)
            return;
        for (unsigned letters = 1; letters <= 26; letters += 5) {
            for (size_t at = 0; at < sizeof word; at++)
                word[at] = (char)('a' + random_bits() % letters);
            size_t fewest = tokenizer_fewest(tokenizer, (Text){word, sizeof word});
            CHECKF(fewest > 262144 / 8, "%s has %zu for %u letters", names[i], fewest, letters);
        }
        tokenizer_close(tokenizer);
    }
}

int main(void) {
    RUN(splits_follow_the_patterns);
    RUN(gpt2_and_smollm_splits);
    RUN(falcon3_split);
    RUN(falcon_e_split);
    RUN(splits_have_other_names);
    RUN(merges_go_by_rank_then_from_the_left);
    RUN(llama_takes_whole_pieces_that_are_tokens);
    RUN(special_tokens);
    RUN(markers_of_any_type_stay_out_of_plain_text);
    RUN(encoding_appends);
    RUN(ids_and_texts);
    RUN(stop_tokens);
    RUN(every_end_key_is_read);
    RUN(an_end_marker_is_judged_by_its_vocabulary);
    RUN(a_new_turn_interrupts_only_an_open_one);
    RUN(bos_follows_the_file_or_else_the_split);
    RUN(bitnet_files_need_not_name_the_split);
    RUN(missing_types_follow_from_keys_and_spelling);
    RUN(a_byte_without_a_token_is_an_error_only_in_a_text);
    RUN(falcon3_newline_and_tab_are_ordinary);
    RUN(sentencepiece_goes_by_score_then_from_the_left);
    RUN(sentencepiece_spaces_and_special_tokens);
    RUN(sentencepiece_types_follow_from_the_spelling);
    RUN(sentencepiece_scores_may_be_integers_or_absent);
    RUN(odd_ids_and_types_are_harmless);
    RUN(merges_that_cannot_apply_are_skipped);
    RUN(a_merge_can_make_a_user_defined_token);
    RUN(bad_vocabularies_are_refused);
    RUN(any_bytes_come_back);
    RUN(long_runs_finish);
    RUN(long_runs_finish_in_stages_and_in_sentencepiece);
    RUN(a_merge_can_depend_on_the_far_end_of_a_word);
    RUN(llama3_vocabulary);
    RUN(qwen3_vocabulary);
    RUN(qwen35_vocabulary);
    RUN(gpt2_vocabulary);
    RUN(llama2_vocabulary);
    RUN(real_vocabularies_without_types);
    RUN(real_vocabularies_bound_huge_words);
    return failed_tests != 0;
}
