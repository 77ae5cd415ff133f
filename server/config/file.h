/* Reads the daemon's settings from its INI file. */
#ifndef KILN_SERVER_CONFIG_FILE_H
#define KILN_SERVER_CONFIG_FILE_H

#include "proto/status.h"
#include "server/config/table.h"

enum { CONFIG_FORMAT_VERSION = 1, CONFIG_FILE_BYTES = 1 << 20 };

/* Applies a file of `length` bytes, which may hold anything, over `settings`, which a failure leaves as they
 * were. A message starts with "NAME:LINE: ". `origins` is NULL, or has SETTING_COUNT entries and gets the
 * line of each setting. */
bool config_file_parse(config *settings, setting_origin *origins, const char *name, const char *bytes,
                       size_t length, error *err);

/* Does the same for the file at `path`. With `optional`, a file that does not exist counts as empty. */
bool config_file_read(config *settings, setting_origin *origins, const char *path, bool optional, error *err);

/* Returns the end of a path, short enough to leave room in a message. */
strbuf config_file_label(const char *path);

#endif
