/* A tensor as a command line gives it: a list in brackets, or the path of a .npy file. */
#ifndef KILN_CLI_TENSOR_SOURCE_H
#define KILN_CLI_TENSOR_SOURCE_H

#include "client/cli/array.h"
#include "client/cli/complain.h"

/* Whether a word that could also be a number or a string means a tensor. */
bool tensor_source_is_meant(const char *word);

/* Reads a list or a file. Messages call the argument `name`. */
outcome tensor_source_read(const char *name, const char *source, array_need need, array *tensor);

/* The same for a path, whatever it looks like. */
outcome tensor_source_read_file(const char *name, const char *path, array_need need, array *tensor);

#endif
