#include "client/cli/help.h"

#include <stdio.h>

enum { HELP_COLUMN = 28 };

void help_print_overview(const command *const *commands) {
    puts("Usage: kiln COMMAND [ARGUMENT]...\n"
         "Calls a running kilnd.\n");
    for (; *commands; commands++)
        printf("  %-7s%s\n", (*commands)->name, (*commands)->summary);
    puts("\n`kiln COMMAND --help` describes a command, and `kiln --version` gives the version.\n"
         "The exit status is 1 for a failure, and 2 for a mistake on the command line.\n"
         "\n"
         "Example:\n"
         "  kiln nms boxes.npy scores.npy --iou 0.5");
}

static void print_option(const option *row) {
    int width =
        row->placeholder ? printf("  --%s %s", row->name, row->placeholder) : printf("  --%s", row->name);
    if (width + 2 > HELP_COLUMN) {
        putchar('\n');
        width = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - width, "", row->help);
}

void help_print_command(const command *chosen) {
    printf("Usage: kiln %s %s\n%s\n", chosen->name, chosen->synopsis, chosen->description);
    for (const option_group *const *group = chosen->groups; *group; group++) {
        printf("\n%s:\n", (*group)->title);
        for (const option *row = (*group)->options; row->name; row++)
            print_option(row);
    }
    printf("\nExample:\n%s\n", chosen->examples);
}
