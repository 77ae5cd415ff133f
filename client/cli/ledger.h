/* The record of the files that --save has written to a folder. Only those may be replaced or removed. */
#ifndef KILN_CLI_LEDGER_H
#define KILN_CLI_LEDGER_H

#include "proto/layout.h"

#include <limits.h>

#define LEDGER_FILE ".kiln-results"

enum { LEDGER_MAX_ENTRIES = 64, LEDGER_METHOD_BYTES = 64 };

typedef struct ledger_entry {
    char name[NAME_MAX + 1]; /* without its folder */
    char method[LEDGER_METHOD_BYTES];
    uint64_t checksum;
} ledger_entry;

typedef struct ledger {
    ledger_entry entries[LEDGER_MAX_ENTRIES];
    size_t count;
} ledger;

/* `folder` is a descriptor. Leaves out each file that is gone, or has changed since it was recorded. */
void ledger_read(int folder, ledger *found);

/* NULL for a file that is not recorded. */
const ledger_entry *ledger_find(const ledger *record, const char *name);

/* These two set errno where they fail. The first records the file as it is now. */
bool ledger_add(int folder, ledger *record, const char *method, const char *name);
bool ledger_write(int folder, const ledger *record);

#endif
