#include "server/log.h"

#include <stdarg.h>
#include <stdio.h>

static log_level least_shown = LOG_LEVEL_INFO;

void log_set_level(log_level least) {
    least_shown = least;
}

void log_line(log_level level, const char *format, ...) {
    if (level > least_shown)
        return;
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "kilnd: %s\n", line);
}
