/* A tensor typed on the command line: [0.9, 0.8], or [[0, 0, 10, 10], [1, 1, 11, 11]]. */
#ifndef KILN_CLI_LIST_LITERAL_H
#define KILN_CLI_LIST_LITERAL_H

#include "client/cli/array.h"

/* Values become f64 and labels i64. With NEED_EITHER, a list written with only integers is labels. */
bool list_literal_parse(const char *text, array_need need, array *parsed, error *err);

#endif
