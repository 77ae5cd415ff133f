/* NumPy's .npy format, versions 1 to 3. The parser does no I/O, and checks every byte that it uses. */
#ifndef KILN_CLI_NPY_H
#define KILN_CLI_NPY_H

#include "client/cli/array.h"

/* `found` points into `bytes`. The error's code is KILN_PENDING where more bytes could cure it. */
bool npy_parse(const unsigned char *bytes, size_t length, stored_array *found, error *err);

enum { NPY_HEADER_CAPACITY = 256 };

/* Writes a contiguous tensor's header, and gives its length. NumPy has no bf16, so its bits are saved. */
size_t npy_write_header(const layout *tensor, char header[NPY_HEADER_CAPACITY]);

#endif
