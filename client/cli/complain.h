/* Exit statuses, and the messages that go with them. A function that returns one has printed its message. */
#ifndef KILN_CLI_COMPLAIN_H
#define KILN_CLI_COMPLAIN_H

#include <err.h>
#include <kiln/types.h>

typedef enum outcome { SUCCEEDED = 0, FAILED = 1, MISUSED = 2, INTERRUPTED = 130 } outcome;

/* These are macros, so that static analysers see the outcome. */
#define FAILURE(...) (warnx(__VA_ARGS__), FAILED)
#define MISUSE(...) (warnx(__VA_ARGS__), MISUSED)

/* Prints a failure of libkiln or the daemon, and what a user of this command can do about it. */
void complain_of_call(kiln_status status, const char *message);

#define CALL_FAILURE(status) (complain_of_call(status, kiln_last_error()), FAILED)

#endif
