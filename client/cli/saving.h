/* --save: a folder that holds each method's last results, beside whatever else its owner keeps there. */
#ifndef KILN_CLI_SAVING_H
#define KILN_CLI_SAVING_H

#include "client/cli/complain.h"

#include <msgpack.h>

/* Refuses as saving_write would, and changes nothing. */
outcome saving_check(const msgpack_unpacked *result, const char *method, const char *path);

/* Writes each tensor to PATH/NAME.npy, and puts that path in its place. Makes the folder, and removes the
 * results of the same method's earlier run. */
outcome saving_write(msgpack_unpacked *result, const char *method, const char *path);

#endif
