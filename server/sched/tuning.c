/* Loads the tuning tables at start, and saves their finished entries from a thread of its own. */
#include "server/sched/tuning.h"

#include "proto/clock.h"
#include "server/observe/log.h"
#include "server/sched/tuning_file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_NAME "tuning"

/* A network's layers finish profiling together, so the saver waits this long to write them all at once. */
enum { SAVE_DELAY_S = 1 };

static tuning_table *table_of(const tuning *self, const char *model) {
    for (size_t i = 0; i < self->table_count; i++)
        if (strcmp(self->tables[i]->model, model) == 0)
            return self->tables[i];
    return NULL;
}

const op_tuner *tuning_tuner(const tuning *self, const char *model) {
    const tuning_table *table = table_of(self, model);
    return table ? &table->tuner : NULL;
}

static void warn_once(tuning *self, const error *problem) {
    if (strcmp(problem->message, self->last_warning.message) != 0)
        log_line(LOG_LEVEL_WARNING, "%s/" FILE_NAME ": %s; it is left as it is, and searches are not kept",
                 self->folder.path, problem->message);
    self->last_warning = *problem;
}

static bool read_records(const tuning *self, tuning_records *all, error *err) {
    FILE *file;
    if (!state_folder_open(&self->folder, FILE_NAME, &file, err))
        return false;
    if (!file)
        return true;
    bool parsed = tuning_file_parse(file, all, err);
    fclose(file);
    return parsed;
}

static void load(tuning *self) {
    tuning_records all = {0};
    error err;
    if (read_records(self, &all, &err)) {
        for (size_t i = 0; i < all.count; i++) {
            tuning_table *table = table_of(self, all.list[i].model);
            if (table)
                tuning_table_put(table, &all.list[i].entry);
        }
    } else {
        warn_once(self, &err);
    }
    free(all.list);
}

static bool merge_profiled(tuning_table *table, tuning_records *all, error *err) {
    tuning_entry *entries = malloc(TUNING_CAPACITY * sizeof *entries);
    if (!entries)
        return FAIL(err, KILN_OUT_OF_MEMORY, "out of memory");
    bool merged = true;
    for (size_t i = 0, count = tuning_table_copy(table, entries); merged && i < count; i++)
        if (tuning_entry_has_ended(&entries[i]))
            merged = tuning_records_merge(all, table->model, &entries[i], err);
    free(entries);
    return merged;
}

static void print_records(FILE *file, const void *all) {
    tuning_file_print(file, all);
}

/* The file is read again under the lock, for what other daemons have written since. */
static bool save(tuning *self) {
    tuning_records all = {0};
    error err;
    int lock = state_folder_lock(&self->folder, &err);
    bool saved = lock >= 0 && read_records(self, &all, &err);
    for (size_t i = 0; saved && i < self->table_count; i++)
        saved = merge_profiled(self->tables[i], &all, &err);
    saved = saved && state_folder_replace(&self->folder, FILE_NAME, print_records, &all, &err);
    if (lock >= 0)
        close(lock);
    free(all.list);
    if (saved)
        self->last_warning = (error){0};
    else
        warn_once(self, &err);
    return saved;
}

static void *run_saver(void *argument) {
    tuning *self = argument;
    pthread_setname_np(pthread_self(), "kiln-state");
    for (bool stopping = false, unsaved = false; !stopping;) {
        TEMP_FAILURE_RETRY(sem_wait(&self->changed));
        struct timespec until = timespec_of(now_ns() + SAVE_DELAY_S * SECOND_NS);
        while (!(stopping = self->stopping) &&
               (sem_clockwait(&self->changed, CLOCK_MONOTONIC, &until) == 0 || errno == EINTR))
            continue;
        if (atomic_exchange(&self->dirty, false) || unsaved)
            unsaved = !save(self);
    }
    return NULL;
}

static void mark_dirty(void *context) {
    tuning *self = context;
    self->dirty = true;
    sem_post(&self->changed);
}

void tuning_start(tuning *self, const config *settings, const char *const *models, size_t count) {
    *self = (tuning){.folder = state_folder_of(settings)};
    sem_init(&self->changed, 0, 0);
    for (size_t i = 0; i < count; i++) {
        if (table_of(self, models[i]))
            continue;
        tuning_table *table = tuning_table_create(models[i], mark_dirty, self);
        if (table)
            self->tables[self->table_count++] = table;
        else
            log_line(LOG_LEVEL_WARNING, "there is no memory to tune the %s", models[i]);
    }
    if (*self->folder.path) {
        load(self);
        self->has_saver = pthread_create(&self->saver, NULL, run_saver, self) == 0;
        if (!self->has_saver)
            warn_once(self, &(error){.message = "no thread can be started to write it"});
    }
}

void tuning_stop(tuning *self) {
    if (self->has_saver) {
        self->stopping = true;
        sem_post(&self->changed);
        pthread_join(self->saver, NULL);
    }
    for (size_t i = 0; i < self->table_count; i++)
        free(self->tables[i]);
    *self = (tuning){0};
}
