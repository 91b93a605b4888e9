// The part of pthreads that base/pool.c uses, which wasi-libc lacks. threads.c has the code.
#ifndef WEB_PTHREAD_H
#define WEB_PTHREAD_H

#include <stdatomic.h>

// wasi-libc declares pthreads' types in other headers, so these take other names.
#define pthread_t WebThread
#define pthread_mutex_t WebMutex
#define pthread_cond_t WebCondition

typedef struct Helper *WebThread;
typedef atomic_int WebMutex;     // 1 while it is locked
typedef atomic_int WebCondition; // counts the broadcasts

int pthread_create(pthread_t *thread, const void *attributes, void *(*start)(void *),
                   void *argument);
int pthread_join(pthread_t thread, void **result);
void pthread_mutex_lock(pthread_mutex_t *mutex);
void pthread_mutex_unlock(pthread_mutex_t *mutex);
void pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
void pthread_cond_broadcast(pthread_cond_t *condition);

#define pthread_mutex_init(mutex, attributes) atomic_init(mutex, 0)
#define pthread_cond_init(condition, attributes) atomic_init(condition, 0)
#define pthread_mutex_destroy(mutex) (void)(mutex)
#define pthread_cond_destroy(condition) (void)(condition)

#endif
