/* The Python literal in a .npy header: {'descr': '<f4', 'fortran_order': False, 'shape': (300, 4), } */
#ifndef KILN_CLI_NPY_DICTIONARY_H
#define KILN_CLI_NPY_DICTIONARY_H

#include "client/cli/array.h"

/* Fills in everything but the data. `text` needs no terminator. */
bool npy_dictionary_parse(const char *text, size_t length, stored_array *found, error *err);

#endif
