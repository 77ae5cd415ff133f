/* Exit statuses, and the messages that go with them. A function that returns one has printed its message. */
#ifndef KILN_CLI_COMPLAIN_H
#define KILN_CLI_COMPLAIN_H

#include <kiln/types.h>

typedef enum outcome { SUCCEEDED = 0, FAILED = 1, MISUSED = 2, INTERRUPTED = 130 } outcome;

void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Macros, so that analysers see what they give. */
#define FAILURE(...) (complain(__VA_ARGS__), FAILED)
#define MISUSE(...) (complain(__VA_ARGS__), MISUSED)

/* For a failure of libkiln's or the daemon's. Adds what a user of this command can do about it. */
void complain_of_call(kiln_status status, const char *message);

#define CALL_FAILURE(status) (complain_of_call(status, kiln_last_error()), FAILED)

#endif
