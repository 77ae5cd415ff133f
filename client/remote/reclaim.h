/* Keeps the daemon from writing the caller's memory once a call is over for the caller.
 *
 * A host region is moved to a new memfd at the same addresses, which leaves the daemon the old pages. Memory
 * on a GPU, or shared with a forked child, cannot move, so the library waits for the daemon instead. */
#ifndef KILN_CLIENT_REMOTE_RECLAIM_H
#define KILN_CLIENT_REMOTE_RECLAIM_H

#include "client/remote/attempt.h"

/* How long a cancelled request has to end by itself, which is cheaper than moving a region. */
enum { CANCEL_GRACE_MS = 100 };

/* Abandons the flight, and returns once the daemon cannot write its outputs. */
void reclaim_abandon(flight *request, int32_t grace_ms, const error *outcome);

/* The same for every call of the client. */
void reclaim_abandon_all(kiln_client *client, const error *outcome);

/* For a connection that is about to be dropped, with whatever requests it carries. */
void reclaim_before_hang_up(kiln_client *client);

/* Waits for the calls in flight that write the region. */
void reclaim_await_writers(kiln_region *region);

/* Before a call starts: leaves to forked children the results that they inherited in the result room. */
bool reclaim_result_room(const kiln_call *call, error *err);

/* After a successful reply: brings over the outputs that were written to pages which a region has left. */
void reclaim_fetch_outputs(const flight *request);

/* Unmaps the pages that regions have left, where no call can have outputs on them any more. */
void reclaim_drop_old_pages(kiln_client *client);

#endif
