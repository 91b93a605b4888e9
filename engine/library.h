// What a bitrun_model holds. library.c opens it, and tokens.c tokenizes with it.
#ifndef LIBRARY_H
#define LIBRARY_H

#include "chat_hooks.h"
#include "forward/transformer.h"
#include "memory.h"
#include "sampling/shortlist.h"

// Somewhere to write a message that the caller does not want.
#define OR_UNSEEN(error) ((error) ? (error) : &(Error){""})

enum { DEFAULT_BATCH = 128 };

struct bitrun_model {
    Model model;
    Tokenizer *tokenizer;
    const ChatHooks *hooks; // NULL without chat/
    ChatModel *chat_model;  // NULL without chat/
    Budget budget;

    // These are set when the weights are loaded.
    const Kernels *kernels, *wanted_kernels;
    Error memory_warning; // empty unless the weights have to be paged from the file
    Error draft_warning;  // empty unless the file's draft layer had to be left out
    Shortlist shortlist;
    Sampling sampling; // what the file recommends
    int pooled_token;  // an embedding model appends it to a text, and gives its final hidden state
    bool mean_pooling; // it gives the mean of all final hidden states instead
    char layers[12], context_length[12], embedding_size[12]; // as text, for bitrun_model_info
};

// ---- library.c

// Fills in the fields that the caller's header lacks.
bool read_options(bitrun_options *all, const bitrun_options *given, Error *error);
// The number of threads that the option asks for, or 0 if that is too many.
int count_threads(int option, Error *error);

bool check_has_weights(const bitrun_model *model, Error *error);
// Fails for an embedding model, whose LM head was never trained.
bool check_writes_text(const bitrun_model *model, Error *error);

// The two halves of bitrun_open, after the file is opened into model->model.file. load_weights uses
// the wanted kernels only if they pass the self-test.
bool load_vocabulary(bitrun_model *model, const char *chat_format, Error *error);
bool load_weights(bitrun_model *model, const Kernels *wanted, const bitrun_options *options,
                  Error *error);
// load_weights without its checks of the machine and of the budget. With
// model->model.weights.counts_only, it fills in the budget and loads no matrix.
bool prepare_weights(bitrun_model *model, Pool *pool, const bitrun_options *options, Error *error);
// Puts the path before the message, and makes the error the model's unless it has a kind.
void blame_model(const char *path, Error *error);
// Sets the model's chat format: the one that is named, or for NULL the one that is recognised.
bool load_chat_format(bitrun_model *model, const char *name, Error *error);

// ---- tokens.c

// Returns the number of tokens, or -1 if that does not fit an int.
int count_for_caller(Tokens tokens, Error *error);

#endif
