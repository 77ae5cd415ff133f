/* A connection's regions, and their lives: one goes when it has been unmapped, or its connection has closed,
 * and its last request has ended. For the loop's thread. */
#ifndef KILN_SERVER_RPC_MAPPINGS_H
#define KILN_SERVER_RPC_MAPPINGS_H

#include "engine/region.h"
#include "server/rpc/dispatch.h"

bool method_map(invocation *asked, error *err);
bool method_map_cuda(invocation *asked, error *err);
bool method_unmap(invocation *asked, error *err);

/* As a region_finder's function, with a connection as its context. */
region *mappings_find(void *owner, uint64_t id);

/* Both take NULL too. */
void mappings_hold(region *shared);
void mappings_release(region *shared);

void mappings_drop_all(connection *owner);

#endif
