// The parts behind models.h: the list of published models, and how one is downloaded and verified.
#ifndef MODELS_INTERNAL_H
#define MODELS_INTERNAL_H

#include "apps/common/os/os.h"
#include "sha256.h"

// ---- catalog.c: models.txt, which lists the published models, and the folders that hold them

// One line of models.txt, or a file that the user has named by its place.
typedef struct {
    char name[512]; // its path in the download folder, without .gguf
    char url[MAX_PATH_BYTES], sha256[SHA256_DIGITS + 1], licence[64];
    uint64_t bytes, memory; // the file's size, and the bytes of memory that the model needs
    bool is_unlisted;       // its size and hash come from the server, which may give neither
} Listing;

static inline int size_without_ending(const char *name) {
    int size = (int)strlen(name), bare = size - (int)strlen(".gguf");
    return bare > 0 && strcmp(name + bare, ".gguf") == 0 ? bare : size;
}

// Start it zeroed, and free(listings) when done.
typedef struct {
    char path[MAX_PATH_BYTES];
    Listing *listings;
    int count;
} Catalog;

// Reads the file that BITRUN_MODEL_LIST names, or else a models.txt that came with the program.
// Without either, it takes the list that is built in.
bool catalog_read(Catalog *catalog, Error *error);
// Wherever a name is given, it may end with .gguf. Returns NULL if it is not listed.
const Listing *catalog_find(const Catalog *catalog, const char *name);

// The folder that downloads go to: BITRUN_MODELS, or one in the user's cache. It may not exist yet.
bool download_folder(char folder[MAX_PATH_BYTES], Error *error);
enum { MODEL_FOLDERS = 3 };
// Folder 0 is that one, and the others have the models that came with the program.
bool model_folder(int index, char folder[MAX_PATH_BYTES]);
// Looks for NAME.gguf in each of them.
bool find_model_file(const char *name, char path[MAX_PATH_BYTES]);

// ---- local.c: the files that are here

typedef struct {
    char *path, *name; // the name is as in a Listing
    uint64_t bytes;
    bool is_part; // of an unfinished download
} LocalFile;

// Start it zeroed.
typedef struct {
    LocalFile *files;
    size_t count;
} LocalFiles;

// Adds the models and parts below a folder, and sorts all by name, with whole files before parts.
// Links to folders are not followed, so no path leads out of it.
bool local_files_add(LocalFiles *local, const char *folder, Error *error);
void local_files_free(LocalFiles *local);
// Removes the folders between `folder` and a file's path, as far as they are empty.
void remove_empty_folders(const char *folder, const char *path);

// ---- source.c: names and URLs

// Whether it is an http or https URL that can be an argument of curl.
bool is_url(const char *text);
// Whether the URL begins with `base` and a slash.
bool is_below(const char *url, const char *base);
// Whether nobody can read a request on its way: it uses https, or stays on this machine.
bool is_private_channel(const char *url);
// Whether it is a relative path that stays below its folder on every system, and is no flag.
bool is_safe_name(const char *name);
// Fills in the name and URL for OWNER/REPO/FILE.gguf or a URL. `hub` is from hub_address.
bool parse_source(const char *text, const char *hub, Listing *listing, Error *error);

// ---- headers.c

// What is missing or malformed is empty or 0.
typedef struct {
    char linked_sha256[SHA256_DIGITS + 1]; // of the file to which the hub redirects
    char etag_sha256[SHA256_DIGITS + 1];   // an ETag that has the form of one
    char version[SHA256_DIGITS + 1];       // a hash of the ETag, or else of the date
    uint64_t linked_size, size;
    char error_code[32];
} Headers;

Headers parse_headers(const char *text);

// ---- curl.c: one transfer by the curl program, which follows the user's proxy settings

// Takes the next bytes of the body. Returns false to end the transfer.
typedef bool Receiver(void *user, const char *bytes, size_t size);

typedef struct {
    int status;                    // curl's exit status, or CHILD_NOT_FOUND
    int http;                      // the last HTTP status, or 0 if there was none
    char host[256];                // that curl asked last, after any redirects
    char location[MAX_PATH_BYTES]; // of a redirect that was not followed
} Transfer;

enum {
    CURL_BAD_OPTIONS = 2,
    CURL_CANNOT_RESUME = 33,
};

typedef struct {
    const char *url;
    const char *token; // NULL or empty for none. With one, no redirect is followed
    uint64_t start;    // the first byte that is wanted
    bool is_head;      // gives the headers in place of the body, and follows no redirect
} CurlRequest;

// The body of an HTTP error goes to `receive` too.
bool curl_run(CurlRequest request, Receiver *receive, void *user, Transfer *transfer, Error *error);
// Whether the same request may succeed in a few seconds.
bool is_transient(const Transfer *transfer);

// ---- hub.c: Hugging Face's hub, its token, and what a server says of a file

#define HUB "https://huggingface.co"

// HF_ENDPOINT, or else HUB, without a slash at its end.
void hub_address(char hub[MAX_PATH_BYTES]);
// Gives the user's token if the URL is on the hub and its channel is private; else "".
bool token_for(const char *url, char token[MAX_PATH_BYTES], Error *error);

// What a server does not say is empty or 0.
typedef struct {
    char url[MAX_PATH_BYTES]; // where the bytes are. It may be signed, so it is never shown
    const char *token;        // to send there
    char sha256[SHA256_DIGITS + 1], version[SHA256_DIGITS + 1];
    uint64_t bytes;
    Transfer transfer; // of the last request
    char error_code[32];
} RemoteFile;

// Follows redirects with HEAD requests. The token is dropped at the first that leaves the hub.
bool find_remote_file(const char *url, const char *token, RemoteFile *file, Error *error);
// If the hub has refused the file, this says what to do about it. Else it returns NULL.
const char *explain_refusal(const RemoteFile *file);

// ---- download.c

// The bytes collect in FOLDER/NAME.gguf.part, where a later call resumes, and lose that ending only
// if their size and sha256 are right. A model that differs is an error, and is kept as
// FOLDER/NAME.unverified.gguf. A second download of the same file waits for the first.
//
// For an unlisted file the server is asked first, and nothing that differs is kept. If it gives no
// hash, the part is NAME.gguf.VERSION.part, so that the bytes of two versions are never joined.
bool download(Listing listing, const char *folder, Error *error);

#endif
