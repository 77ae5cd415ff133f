/* The daemon's log on standard error, for journald or a terminal. Any thread may write to it. */
#ifndef KILN_SERVER_OBSERVE_LOG_H
#define KILN_SERVER_OBSERVE_LOG_H

#include "server/config/config.h"

/* Lines of lower priority are dropped from here on. */
void log_set_level(log_level level);

/* Writes exactly one line, whatever the arguments hold. */
void log_line(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
