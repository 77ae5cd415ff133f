/* Writes the MessagePack-RPC envelope of a reply. */
#ifndef KILN_SERVER_NET_REPLY_H
#define KILN_SERVER_NET_REPLY_H

#include "proto/status.h"
#include "proto/writer.h"

/* The caller then writes `fields` keys, each with its value. */
void reply_begin_result(writer *out, uint64_t id, size_t fields);

void reply_error(writer *out, uint64_t id, const error *err);

#endif
