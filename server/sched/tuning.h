/* The tuning tables of the daemon's GPU models, and the thread that keeps them across restarts. A problem
 * with the file, or a lack of memory, costs only a warning. */
#ifndef KILN_SERVER_SCHED_TUNING_H
#define KILN_SERVER_SCHED_TUNING_H

#include "engine/tuning_table.h"
#include "server/config/state_folder.h"

#include <semaphore.h>

/* A struct of zeros has no tables, and may be stopped. */
typedef struct tuning {
    tuning_table *tables[MAX_GPUS];
    size_t table_count;

    state_folder folder;
    error last_warning;
    bool has_saver;
    pthread_t saver;
    atomic_bool dirty, stopping;
    sem_t changed; /* posted when either of those is set */
} tuning;

/* Makes a table for each of up to MAX_GPUS models, which may repeat. */
void tuning_start(tuning *self, const config *settings, const char *const *models, size_t count);

/* Returns NULL if the model has no table. */
const op_tuner *tuning_tuner(const tuning *self, const char *model);

/* Saves what has not been saved, and frees the tables. No tuner may still be in use. */
void tuning_stop(tuning *self);

#endif
