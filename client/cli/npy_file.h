/* .npy files, on disk or in pipes. */
#ifndef KILN_CLI_NPY_FILE_H
#define KILN_CLI_NPY_FILE_H

#include "client/cli/array.h"

/* "-" is standard input. An error leaves the path for the caller to add. */
bool npy_file_load(const char *path, array_need need, array *loaded, error *err);

/* Whether the file was read, under this name or any other. `folder` is a descriptor, or AT_FDCWD. */
bool npy_file_was_loaded(int folder, const char *path);

/* `tensor` is contiguous, and the file new. A failure leaves no part of a file behind. */
bool npy_file_save(const char *path, const layout *tensor, const void *data, error *err);

#endif
