/* One setting's value, from text and back to it. */
#ifndef KILN_SERVER_CONFIG_VALUE_H
#define KILN_SERVER_CONFIG_VALUE_H

#include "server/config/table.h"

typedef struct setting_text {
    char text[CONFIG_TEXT_BYTES + 2];
} setting_text;

/* The message says what was found and what was expected; the caller adds where. */
bool setting_read(const setting *which, const char *text, config *settings, error *err);

/* Whether `text` leaves the value to the host, and so counts as not given. */
bool setting_is_automatic(const setting *which, const char *text);

/* Whether `text` is the word for no folder. */
bool setting_keeps_nothing(const setting *which, const char *text);

/* As a file would hold it. */
setting_text setting_show(const setting *which, const config *settings);

/* A path with any of these is quoted in a file, since they may have been meant as something else. */
#define QUOTED_IN_PATHS " \t#;,=$\\\"'"

#endif
