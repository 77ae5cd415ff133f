/* The folder whose files outlive the daemon. Several daemons may share it. */
#ifndef KILN_SERVER_CONFIG_STATE_FOLDER_H
#define KILN_SERVER_CONFIG_STATE_FOLDER_H

#include "proto/status.h"
#include "server/config/config.h"

#include <stdio.h>

#define STATE_FOLDER_NONE "none"

typedef struct state_folder {
    char path[CONFIG_TEXT_BYTES]; /* empty where nothing is kept */
} state_folder;

/* Finds the folder from the settings and the environment, without touching any file. */
state_folder state_folder_of(const config *settings);

/* Opens a file for reading. If there is no such file, it succeeds and sets `*file` to NULL. */
bool state_folder_open(const state_folder *self, const char *name, FILE **file, error *err);

/* Makes the folder and locks it, waiting up to half a second for other daemons. Returns a descriptor whose
 * closing unlocks it, or -1. */
int state_folder_lock(const state_folder *self, error *err);

/* Replaces a file, while the caller holds the lock. Readers see the old file or the new one, even after a
 * crash. */
bool state_folder_replace(const state_folder *self, const char *name,
                          void (*print)(FILE *file, const void *content), const void *content, error *err);

#endif
