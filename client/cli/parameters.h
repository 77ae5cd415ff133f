/* A request's parameters, gathered before there is a connection to send them on. */
#ifndef KILN_CLI_PARAMETERS_H
#define KILN_CLI_PARAMETERS_H

#include "client/cli/array.h"
#include "client/cli/options.h"

typedef enum parameter_kind {
    PARAMETER_BOOL,
    PARAMETER_INTEGER,
    PARAMETER_PAIR,
    PARAMETER_REAL,
    PARAMETER_STRING,
    PARAMETER_TENSOR
} parameter_kind;

enum { MAX_PARAMETERS = 64, PARAMETER_NAME_BYTES = 64 };

typedef struct parameter {
    char name[PARAMETER_NAME_BYTES];
    parameter_kind kind;
    union {
        int64_t integer; /* a bool too */
        int64_t pair[2];
        double real;
        const char *string; /* borrowed */
        array tensor;
    };
} parameter;

/* An empty list is all zeros. */
typedef struct parameters {
    parameter items[MAX_PARAMETERS];
    size_t count;
} parameters;

/* Takes a tensor over, even if it fails. The name in `value` is ignored. */
outcome parameters_add(parameters *list, const char *name, parameter value);

/* Adds a tensor from a list if `source` is in brackets, else from the file that it names. */
outcome parameters_add_tensor(parameters *list, const char *name, const char *source, array_need need);

/* Adds a parameter for each option of the group that was given and sets one. */
outcome parameters_add_options(parameters *list, const command_line *line, const option_group *group);

const parameter *parameters_find(const parameters *list, const char *name);

/* Gives NULL unless the parameter is there and is a tensor. */
array *parameters_tensor(const parameters *list, const char *name);

void parameters_free(parameters *list);

#endif
