// Threads on Workers that share the module's memory. A Worker starts only while its parent is idle,
// so module.js starts them all first, as helpers that wait for pthread_create. wasi-libc has no
// locks, so only the first thread may allocate; the pool's tasks never do.
#include "web.h"

#include "base/platform.h"

#include <errno.h>
#include <pthread.h>
#include <stdalign.h>

enum { STACK_BYTES = 1 << 20 };

typedef struct Helper {
    alignas(16) uint8_t stack[STACK_BYTES];
    atomic_int is_busy;
    void *(*start)(void *);
    void *argument;
    struct Helper *next;
} Helper;

static Helper *helpers;
static atomic_bool is_helper_lost;

// Inside a loop, node 20's baseline compiler loses the pointer across this instruction.
__attribute__((noinline)) static void wait_once(atomic_int *word, int value) {
    __builtin_wasm_memory_atomic_wait32((int *)word, value, -1);
}

static void wait_while(atomic_int *word, int value) {
    while (atomic_load(word) == value)
        wait_once(word, value);
}

static void wake_all(atomic_int *word) {
    __builtin_wasm_memory_atomic_notify((int *)word, UINT32_MAX);
}

static void set_and_wake(atomic_int *word, int value) {
    atomic_store(word, value);
    wake_all(word);
}

// Returns the top of a new helper's stack, or NULL. Its Worker must set __stack_pointer to that,
// and then pass it to run_helper.
void *EXPORT(add_helper)(void) {
    Helper *helper = calloc(1, sizeof *helper);
    if (!helper)
        return NULL;
    helper->next = helpers;
    helpers = helper;
    return helper->stack + STACK_BYTES;
}

void EXPORT(run_helper)(uint8_t *stack_top) {
    for (Helper *helper = (Helper *)(stack_top - STACK_BYTES);;) {
        wait_while(&helper->is_busy, 0);
        helper->start(helper->argument);
        set_and_wake(&helper->is_busy, 0);
    }
}

// JavaScript calls this in a helper that has trapped, whose task will never finish.
void EXPORT(lose_helper)(void) {
    atomic_store(&is_helper_lost, true);
}

// A Worker cannot yield, and its shortest sleep is longer than most of the pool's loops. This takes
// about as long as a system's yield, so an idle thread still goes to sleep within a millisecond.
void cpu_yield(void) {
    for (int i = 0; i < 400; i++)
        if (atomic_load(&is_helper_lost))
            abort();
}

int pthread_create(pthread_t *thread, const void *attributes, void *(*start)(void *),
                   void *argument) {
    (void)attributes;
    Helper *helper = helpers;
    while (helper && atomic_load(&helper->is_busy))
        helper = helper->next;
    if (!helper)
        return EAGAIN;
    helper->start = start;
    helper->argument = argument;
    set_and_wake(&helper->is_busy, 1);
    *thread = helper;
    return 0;
}

int pthread_join(pthread_t thread, void **result) {
    (void)result;
    wait_while(&thread->is_busy, 1);
    return 0;
}

void pthread_mutex_lock(pthread_mutex_t *mutex) {
    while (atomic_exchange(mutex, 1))
        wait_while(mutex, 1);
}

void pthread_mutex_unlock(pthread_mutex_t *mutex) {
    set_and_wake(mutex, 0);
}

void pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex) {
    int seen = atomic_load(condition);
    pthread_mutex_unlock(mutex);
    wait_while(condition, seen);
    pthread_mutex_lock(mutex);
}

void pthread_cond_broadcast(pthread_cond_t *condition) {
    atomic_fetch_add(condition, 1);
    wake_all(condition);
}
