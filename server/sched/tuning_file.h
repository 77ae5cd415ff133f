/* The text of the file that keeps finished searches, which docs/daemon.md describes. */
#ifndef KILN_SERVER_SCHED_TUNING_FILE_H
#define KILN_SERVER_SCHED_TUNING_FILE_H

#include "engine/tuning_table.h"

#include <stdio.h>

enum { TUNING_FORMAT_VERSION = 1 };

typedef struct tuning_record {
    char model[TUNING_MODEL_BYTES];
    tuning_entry entry;
} tuning_record;

/* The oldest first. All zeros is an empty list, and the owner frees `list`. */
typedef struct tuning_records {
    tuning_record *list;
    size_t count, capacity;
} tuning_records;

/* Appends it in place of any with its key, or else of its model's oldest if that has a table's worth. */
bool tuning_records_merge(tuning_records *all, const char *model, const tuning_entry *entry, error *err);

bool tuning_file_parse(FILE *file, tuning_records *all, error *err);
void tuning_file_print(FILE *file, const tuning_records *all);

#endif
