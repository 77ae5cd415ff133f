/* Converts one setting's value from text, and back to it. */
#ifndef KILN_SERVER_CONFIG_VALUE_H
#define KILN_SERVER_CONFIG_VALUE_H

#include "proto/status.h"
#include "server/config/table.h"

typedef struct setting_text {
    char text[CONFIG_TEXT_BYTES + 2];
} setting_text;

/* Stores the value in `settings`. A failure's message says what was found and what was expected; the caller
 * adds where. */
bool setting_read(const setting *which, const char *text, config *settings, error *err);

/* Whether `text` leaves the value to the host, and so counts as not given. */
bool setting_is_automatic(const setting *which, const char *text);

/* Whether `text` is "none", for a setting that names a folder. */
bool setting_is_none(const setting *which, const char *text);

/* Returns the value as a file would hold it. */
setting_text setting_show(const setting *which, const config *settings);

/* Returns "MIN to MAX" for a quantity, and an empty string for other kinds. */
strbuf setting_range(const setting *which);

/* A path with any of these is quoted in a file, since they may have been meant as something else. */
#define QUOTED_IN_PATHS " \t#;,=$\\\"'"

#endif
