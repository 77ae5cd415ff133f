/* An adaptive mutex spins before it sleeps, which suits a lock that is held only for moments. */
#ifndef KILN_ENGINE_BRIEF_LOCK_H
#define KILN_ENGINE_BRIEF_LOCK_H

#include <pthread.h>

static inline void brief_lock_init(pthread_mutex_t *lock) {
    pthread_mutexattr_t adaptive;
    pthread_mutexattr_init(&adaptive);
    pthread_mutexattr_settype(&adaptive, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(lock, &adaptive);
    pthread_mutexattr_destroy(&adaptive);
}

#endif
