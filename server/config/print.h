/* Prints the help and the settings on standard output. */
#ifndef KILN_SERVER_CONFIG_PRINT_H
#define KILN_SERVER_CONFIG_PRINT_H

#include "server/config/table.h"

void config_print_help(void);

/* Prints the settings as a file that would give them again, with a comment on where each came from. */
void config_print_settings(const config *settings, const setting_origin *origins);

#endif
