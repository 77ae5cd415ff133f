/* The settings on standard output. */
#ifndef KILN_SERVER_CONFIG_PRINT_H
#define KILN_SERVER_CONFIG_PRINT_H

#include "server/config/table.h"

void config_print_help(void);

/* As a file that gives the same settings, with a comment on where each came from. */
void config_print_settings(const config *settings, const setting_origin *origins);

#endif
