/* The file that keeps profiled entries. After a line with its format version, each line holds a GPU model, a
 * key, and each tactic's name and time in microseconds, all joined by tabs. */
#ifndef KILN_SERVER_SCHED_TUNING_FILE_H
#define KILN_SERVER_SCHED_TUNING_FILE_H

#include "engine/tuning_table.h"

#include <stdio.h>

enum { TUNING_FORMAT_VERSION = 1 };

typedef struct tuning_record {
    char model[TUNING_MODEL_BYTES];
    tuning_entry entry;
} tuning_record;

/* Records are listed from the oldest on. A struct of zeros is an empty list, and the owner frees `list`. */
typedef struct tuning_records {
    tuning_record *list;
    size_t count, capacity;
} tuning_records;

/* Appends an entry. It removes the model's record with the same key, or else its oldest if it has
 * TUNING_CAPACITY of them. */
bool tuning_records_merge(tuning_records *all, const char *model, const tuning_entry *entry, error *err);

bool tuning_file_parse(FILE *file, tuning_records *all, error *err);
void tuning_file_print(FILE *file, const tuning_records *all);

#endif
