#ifndef KILN_SERVER_LOG_H
#define KILN_SERVER_LOG_H

/* One line on standard error. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
