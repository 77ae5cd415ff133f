/* The record of the files that --save has written to a folder. Only those may be replaced or removed. */
#ifndef KILN_CLI_MANIFEST_H
#define KILN_CLI_MANIFEST_H

#include "proto/layout.h"

#include <limits.h>

#define MANIFEST_FILE ".kiln-results"

enum { MANIFEST_MAX_ENTRIES = 64, MANIFEST_METHOD_BYTES = 64 };

typedef struct manifest_entry {
    char name[NAME_MAX + 1]; /* without its folder */
    char method[MANIFEST_METHOD_BYTES];
    uint64_t checksum;
} manifest_entry;

typedef struct manifest {
    manifest_entry entries[MANIFEST_MAX_ENTRIES];
    size_t count;
} manifest;

/* `folder` is a descriptor. Leaves out each file that is gone, or has changed since it was recorded. */
void manifest_read(int folder, manifest *found);

/* Gives NULL for a file that is not recorded. */
const manifest_entry *manifest_find(const manifest *record, const char *name);

/* These two set errno where they fail. The first records the file as it is now. */
bool manifest_add(int folder, manifest *record, const char *method, const char *name);
bool manifest_write(int folder, const manifest *record);

#endif
