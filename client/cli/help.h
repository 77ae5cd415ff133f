/* Prints --help on standard output. */
#ifndef KILN_CLI_HELP_H
#define KILN_CLI_HELP_H

#include "client/cli/command.h"

/* `commands` ends with NULL. */
void help_print_overview(const command *const *commands);

void help_print_command(const command *chosen);

#endif
