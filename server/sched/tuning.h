/* The tuning tables of the daemon's GPU models, and the thread that keeps them across restarts. Trouble with
 * the file, or a want of memory, costs only a warning. */
#ifndef KILN_SERVER_SCHED_TUNING_H
#define KILN_SERVER_SCHED_TUNING_H

#include "engine/tuning_table.h"
#include "server/config/state_folder.h"

#include <pthread.h>

/* All zeros has no tables, and may be stopped. */
typedef struct tuning {
    tuning_table *tables[MAX_GPUS];
    size_t table_count;

    state_folder folder;
    error last_trouble;
    bool has_saver;
    pthread_t saver;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_news, stopping;
} tuning;

/* Up to MAX_GPUS models, which may repeat. */
void tuning_start(tuning *self, const config *settings, const char *const *models, size_t count);

/* NULL if the model has no table. */
const op_tuner *tuning_tuner(const tuning *self, const char *model);

/* Once no tuner is in use. Saves what has not been saved. */
void tuning_stop(tuning *self);

#endif
