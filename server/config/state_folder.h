/* The folder of what outlives the daemon. Several daemons may share it. */
#ifndef KILN_SERVER_CONFIG_STATE_FOLDER_H
#define KILN_SERVER_CONFIG_STATE_FOLDER_H

#include "server/config/config.h"

#include <stdio.h>

#define STATE_FOLDER_NONE "none"

typedef struct state_folder {
    char path[CONFIG_TEXT_BYTES]; /* empty where nothing is kept */
} state_folder;

/* Touches no file. */
state_folder state_folder_of(const config *settings);

/* Succeeds with NULL if there is no such file. */
bool state_folder_open(const state_folder *self, const char *name, FILE **file, error *err);

/* Makes the folder, and waits a moment for other daemons. Closing the descriptor unlocks; -1 on failure. */
int state_folder_lock(const state_folder *self, error *err);

/* Under the lock. Readers see the old file or the new one, even after a crash. */
bool state_folder_replace(const state_folder *self, const char *name,
                          void (*print)(FILE *file, const void *content), const void *content, error *err);

#endif
