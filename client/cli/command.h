/* The subcommands. A new one is a file that defines a `command`, and a line in main.c. */
#ifndef KILN_CLI_COMMAND_H
#define KILN_CLI_COMMAND_H

#include "client/cli/options.h"

enum { MAX_OPTION_GROUPS = 7 };

typedef struct command {
    const char *name;
    const char *summary;
    const char *synopsis; /* what follows the name */
    const char *description;
    const char *examples;
    const option_group *groups[MAX_OPTION_GROUPS + 1];
    outcome (*run)(const command_line *line);
} command;

extern const command nms_command, call_command, info_command, stats_command, tune_command, health_command,
    bench_command;

#endif
