/* Parses, merges and prints the records of the tuning file. */
#include "server/sched/tuning_file.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SIGNATURE "kiln-tuning "

enum { LINE_BYTES = 4096, MAX_RECORDS = 64 * TUNING_CAPACITY };

static bool append(tuning_records *all, const tuning_record *record, error *err) {
    if (all->count == MAX_RECORDS)
        return FAIL(err, KILN_TOO_LARGE, "found more than %d entries", MAX_RECORDS);
    if (all->count == all->capacity) {
        size_t capacity = all->capacity ? 2 * all->capacity : 64;
        tuning_record *list = realloc(all->list, capacity * sizeof *list);
        if (!list)
            return FAIL(err, KILN_OUT_OF_MEMORY, "out of memory");
        all->list = list;
        all->capacity = capacity;
    }
    all->list[all->count++] = *record;
    return true;
}

/* Returns the index of the record that a new one replaces, or all->count if there is none. */
static size_t replaced_by(const tuning_records *all, const char *model, const char *key) {
    size_t oldest = 0, of_model = 0;
    for (size_t i = 0; i < all->count; i++) {
        if (strcmp(all->list[i].model, model) != 0)
            continue;
        if (strcmp(all->list[i].entry.key, key) == 0)
            return i;
        if (of_model++ == 0)
            oldest = i;
    }
    return of_model < TUNING_CAPACITY ? all->count : oldest;
}

bool tuning_records_merge(tuning_records *all, const char *model, const tuning_entry *entry, error *err) {
    size_t replaced = replaced_by(all, model, entry->key);
    if (replaced < all->count) {
        all->count--;
        memmove(&all->list[replaced], &all->list[replaced + 1], (all->count - replaced) * sizeof *all->list);
    }
    tuning_record record = {.entry = *entry};
    snprintf(record.model, sizeof record.model, "%s", model);
    return append(all, &record, err);
}

static bool take_text(char **rest, char *text, size_t capacity) {
    const char *field = strsep(rest, "\t");
    if (!field || !*field || strlen(field) >= capacity)
        return false;
    for (const char *at = field; *at; at++)
        if (*at < ' ' || *at > '~')
            return false;
    memcpy(text, field, strlen(field) + 1);
    return true;
}

static bool take_tactic(char **rest, tuning_tactic *tactic) {
    char number[32], *end;
    if (!take_text(rest, tactic->name, sizeof tactic->name) || !take_text(rest, number, sizeof number))
        return false;
    tactic->begun = tactic->reported = TUNING_PROFILING_RUNS;
    tactic->least_us = strtod(number, &end);
    return !*end && isfinite(tactic->least_us) && tactic->least_us >= 0;
}

static bool parse_record(char *line, tuning_record *record) {
    tuning_entry *entry = &record->entry;
    char *end = strchr(line, '\n');
    if (!end)
        return false;
    *end = '\0';
    if (!take_text(&line, record->model, sizeof record->model) ||
        !take_text(&line, entry->key, sizeof entry->key))
        return false;
    while (line)
        if (entry->tactic_count == OP_MAX_TACTICS ||
            !take_tactic(&line, &entry->tactics[entry->tactic_count++]))
            return false;
    return entry->tactic_count > 0;
}

static bool check_header(const char *line, error *err) {
    char *end = NULL;
    long version =
        strncmp(line, SIGNATURE, strlen(SIGNATURE)) == 0 ? strtol(line + strlen(SIGNATURE), &end, 10) : 0;
    if (version > TUNING_FORMAT_VERSION)
        return FAIL(err, KILN_UNSUPPORTED, "it has format version %ld, and this kilnd reads up to %d",
                    version, TUNING_FORMAT_VERSION);
    return (version > 0 && *end == '\n') || FAIL(err, KILN_BAD_ARGUMENT, "line 1 is damaged");
}

bool tuning_file_parse(FILE *file, tuning_records *all, error *err) {
    char line[LINE_BYTES];
    if (!check_header(fgets(line, sizeof line, file) ? line : "", err))
        return false;
    for (unsigned number = 2; fgets(line, sizeof line, file); number++) {
        tuning_record record = {0};
        if (!parse_record(line, &record))
            return FAIL(err, KILN_BAD_ARGUMENT, "line %u is damaged", number);
        if (!append(all, &record, err))
            return false;
    }
    return !ferror(file) || FAIL(err, KILN_SYSTEM, "%s", strerror(errno));
}

void tuning_file_print(FILE *file, const tuning_records *all) {
    fprintf(file, SIGNATURE "%d\n", TUNING_FORMAT_VERSION);
    for (size_t i = 0; i < all->count; i++) {
        const tuning_entry *entry = &all->list[i].entry;
        fprintf(file, "%s\t%s", all->list[i].model, entry->key);
        for (const tuning_tactic *tactic = entry->tactics; tactic < entry->tactics + entry->tactic_count;
             tactic++)
            fprintf(file, "\t%s\t%.12g", tactic->name, tactic->least_us);
        fputc('\n', file);
    }
}
