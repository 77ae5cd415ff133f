/* One GPU model's searches for the fastest way, behind an op_tuner. Safe across threads. */
#ifndef KILN_ENGINE_TUNING_TABLE_H
#define KILN_ENGINE_TUNING_TABLE_H

#include "kernels/op.h"

enum {
    TUNING_PROFILING_RUNS = 3,
    TUNING_CAPACITY = 1024,
    TUNING_TACTIC_BYTES = 32,
    TUNING_MODEL_BYTES = 256
};

typedef struct tuning_tactic {
    char name[TUNING_TACTIC_BYTES];
    unsigned begun, reported; /* trials */
    double least_us;          /* once one is reported */
} tuning_tactic;

typedef struct tuning_entry {
    char key[OP_TUNING_KEY_BYTES];
    unsigned tactic_count;
    tuning_tactic tactics[OP_MAX_TACTICS];
} tuning_entry;

bool tuning_entry_has_ended(const tuning_entry *entry);

/* The fastest so far, or the first if none has been timed. */
unsigned tuning_entry_best(const tuning_entry *entry);

/* Once it is full, a new key takes the place of the one that has been unused for longest. */
typedef struct tuning_table tuning_table;

/* `on_end` is called on the thread that ends a search. NULL without memory. */
tuning_table *tuning_table_create(const char *model, void (*on_end)(void *context), void *context);
void tuning_table_destroy(tuning_table *self);

const char *tuning_table_model(const tuning_table *self);
const op_tuner *tuning_table_tuner(const tuning_table *self);

void tuning_table_put(tuning_table *self, const tuning_entry *entry);

/* Into room for TUNING_CAPACITY. Returns how many there are. */
size_t tuning_table_copy(tuning_table *self, tuning_entry *entries);

#endif
