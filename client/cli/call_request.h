/* The types that `kiln call` gives the tensors of the methods that it knows. */
#ifndef KILN_CLI_CALL_REQUEST_H
#define KILN_CLI_CALL_REQUEST_H

#include "client/cli/parameters.h"

/* What a tensor parameter has to be converted to. */
array_need call_request_need(const char *method, const char *name);

/* Applies the rules that depend on more than one parameter. */
outcome call_request_finish(const char *method, parameters *request);

#endif
