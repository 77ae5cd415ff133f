/* Prints any result on standard output. Tensors are nested lists. */
#ifndef KILN_CLI_PRINT_H
#define KILN_CLI_PRINT_H

#include <msgpack.h>

/* Prints one line. JSON has no number for an infinity or a NaN, so those are strings. */
void print_json(const msgpack_object *result);

/* Prints a line for each value, named by its path: "limits.max_regions". */
void print_text(const msgpack_object *result);

#endif
