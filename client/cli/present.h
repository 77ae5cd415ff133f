/* What --save and --json do with a finished call. */
#ifndef KILN_CLI_PRESENT_H
#define KILN_CLI_PRESENT_H

#include "client/cli/options.h"

#include <kiln/kiln.h>

/* Refuses where saving would, and writes nothing. */
outcome present_check(const command_line *line, const char *method, kiln_call *call);

/* Saves the tensors if asked to, and prints nothing. */
outcome present_files(const command_line *line, const char *method, kiln_call *call);

/* The same, and prints the result, with the path of each tensor that it saved in that tensor's place. */
outcome present_call(const command_line *line, const char *method, kiln_call *call);

#endif
