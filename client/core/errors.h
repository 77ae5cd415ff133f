/* The message behind kiln_last_error, and the failures that many functions share. */
#ifndef KILN_CLIENT_CORE_ERRORS_H
#define KILN_CLIENT_CORE_ERRORS_H

#include "proto/status.h"

error *thread_error(void);

/* For `return REPORT(...)` from a public function. A macro, so that analysers see the status. */
#define REPORT(code, ...) (error_set(thread_error(), code, __VA_ARGS__), code)
#define REPORT_NULL(arguments) REPORT(KILN_BAD_ARGUMENT, "%s: %s must not be NULL", __func__, arguments)

/* Makes `err` this thread's latest failure, unless it is KILN_OK, and returns its code. */
kiln_status report(const error *err);

void error_no_memory(error *err, const char *purpose);

/* Describes errno after the system call `attempt`. */
void error_from_errno(error *err, const char *attempt);

/* strerror, safe among threads. */
strbuf errno_text(int number);

#endif
