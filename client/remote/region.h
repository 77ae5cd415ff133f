/* Memory shared with the daemon. A connection learns of it when the first call needs it. */
#ifndef KILN_CLIENT_REMOTE_REGION_H
#define KILN_CLIENT_REMOTE_REGION_H

#include "client/core/list.h"
#include "proto/status.h"

#include <kiln/kiln.h>

typedef struct cuda_allocation {
    char handle[KILN_CUDA_HANDLE_BYTES];
    char device[KILN_CUDA_UUID_BYTES];
} cuda_allocation;

struct kiln_region {
    kiln_client *client;
    list link;         /* among the client's regions, while new tensors may lie in it */
    size_t references; /* its owner, and each use by a call */
    char *data;
    size_t size;
    bool on_gpu; /* then `data` is only ever compared and offset */

    /* One of these is kept for the next daemon. */
    int memfd; /* -1 on the GPU */
    cuda_allocation allocation;

    uint64_t id;
    uint64_t mapped_on;    /* the number of the connection where `id` holds */
    uint64_t requested_on; /* that of the connection where it has been asked for again */

    uint64_t moved_at;   /* the client's count of moves when it got its present pages; 0 for its first */
    unsigned forks_seen; /* forks_made() when it got them */

    int uses_in_flight;   /* abandoned requests, and those that map it, included */
    bool withdrawn;       /* by kiln_region_unmap */
    kiln_call *unmapping; /* once the daemon has been told */
};

void region_release(kiln_region *region);

/* The newest region in which these bytes begin, or NULL. */
kiln_region *region_holding(const kiln_client *client, const void *data, uint64_t bytes);

/* Has it mapped on the present connection, unless that is done or under way. */
bool region_ensure_mapping(kiln_region *region, error *err);

/* Looks at a request to map it before that is sent, and clears `ready` if it has to wait. False if it is not
 * to be sent at all; `outcome`, which may be KILN_OK, then ends it. */
bool region_review_request(kiln_region *region, bool *ready, error *outcome);

/* kiln_region_create for a region that the caller can do without, so an overloaded daemon is asked once. */
kiln_status region_create_dispensable(kiln_client *client, size_t size, kiln_region **region);

/* Whether a call that uses it may be sent. */
bool region_is_ready(const kiln_region *region);

/* Has the daemon unmap it, once the requests that were sent have ended. The next call maps it anew. */
void region_forget_mapping(kiln_region *region);

#endif
