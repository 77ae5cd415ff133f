/* Maps and unmaps regions in the daemon. A connection learns of a region when the first call needs it. */
#ifndef KILN_CLIENT_REMOTE_MAPPING_H
#define KILN_CLIENT_REMOTE_MAPPING_H

#include "client/remote/state.h"

/* The size of a region that is mapped only to learn whether the daemon is behind a proxy. */
enum { PROBE_BYTES = 1 };

bool mapping_knows_sharing(const remote_client *client);

/* Whether a call that uses the region may be sent. */
bool mapping_is_ready(const remote_region *region);

/* These return NULL without memory. */
remote_call *mapping_new_map_call(remote_region *region);
remote_call *mapping_new_unmap_call(remote_client *client, uint64_t id);

/* Has the region mapped on the present connection, unless that is done or under way. */
bool mapping_ensure(remote_region *region, error *err);

/* Checks a request to map the region before it is sent, and clears `ready` if it has to wait. Returns false
 * if the request must not be sent; it then ends with `outcome`, which may be KILN_OK. */
bool mapping_review_request(remote_region *region, bool *ready, error *outcome);

/* Queues a request for each of the connection's pending unmaps. */
void mapping_queue_unmaps(remote_client *client);

#endif
