/* --save: a folder that holds each method's last results, beside whatever else its owner keeps there. */
#ifndef KILN_CLI_SAVING_H
#define KILN_CLI_SAVING_H

#include "client/cli/session.h"

/* Refuses as saving_write would, and changes nothing. */
outcome saving_check(const command_line *line, const exchange *done);

/* With --save PATH, writes each tensor to PATH/NAME.npy, and puts that path in its place. It makes the
 * folder, and removes the results of the same method's earlier run. */
outcome saving_write(const command_line *line, exchange *done);

#endif
