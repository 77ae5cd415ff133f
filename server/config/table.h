/* The one list of settings, from which the flags, the help and the file's keys all follow. */
#ifndef KILN_SERVER_CONFIG_TABLE_H
#define KILN_SERVER_CONFIG_TABLE_H

#include "server/config/config.h"

typedef enum setting_kind {
    SETTING_PATH,
    SETTING_FOLDER,
    SETTING_DEVICES,
    SETTING_BACKEND,
    SETTING_CPU_LEVEL,
    SETTING_LOG_LEVEL,
    SETTING_NUMBER,
    SETTING_BYTES,
    SETTING_MS,
    SETTING_US,
} setting_kind;

typedef struct setting {
    const char *name; /* as in its flag */
    setting_kind kind;
    size_t offset; /* in `config` */
    uint64_t least, most;
    const char *help;
    const char *automatic; /* where the default depends on the host: how; "auto" then asks for it */
    const char *heading;   /* of the group in the help that starts here */
} setting;

enum { SETTING_COUNT = 29 };

extern const setting config_table[];

/* Where a value came from. All zero for a default. */
typedef struct setting_origin {
    bool flag;
    unsigned line;
} setting_origin;

/* In any case, with dashes or underscores. NULL if there is none. */
const setting *setting_named(const char *name);

/* The one that a misspelt name probably meant, or NULL. */
const setting *setting_nearest(const char *name);

bool setting_names_match(const char *typed, const char *name);

#endif
