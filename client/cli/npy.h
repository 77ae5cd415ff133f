/* NumPy's .npy format, versions 1 to 3. No I/O, and no trust in the bytes. */
#ifndef KILN_CLI_NPY_H
#define KILN_CLI_NPY_H

#include "client/cli/array.h"

/* `found` points into `bytes`. The error's code is KILN_PENDING where more bytes could cure it. */
bool npy_parse(const unsigned char *bytes, size_t length, stored_array *found, error *err);

enum { NPY_HEADER_ROOM = 256 };

/* What precedes a contiguous tensor's data, and its length. NumPy has no bf16, which is saved as its bits. */
size_t npy_write_header(const layout *tensor, char header[NPY_HEADER_ROOM]);

#endif
