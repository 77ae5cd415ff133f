/* Tells clients what the operators take and give, so that no client restates it. */
#ifndef KILN_SERVER_RPC_SCHEMA_H
#define KILN_SERVER_RPC_SCHEMA_H

#include "server/rpc/invocation.h"

/* Writes the key `operators` of `info`, and its value. */
void schema_write_operators(writer *out);

/* The method `plan` validates a call and gives its results' shapes, without running it. */
method_handler method_plan;

#endif
