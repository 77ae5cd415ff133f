/* A client: its connection, and the queues that its calls pass through. */
#ifndef KILN_CLIENT_CORE_CLIENT_H
#define KILN_CLIENT_CORE_CLIENT_H

#include "client/remote/forks.h"
#include "client/remote/id_table.h"
#include "client/remote/inbox.h"
#include "client/remote/notifier.h"
#include "proto/address.h"
#include "proto/polling.h"

typedef enum connection_state {
    CONNECTION_DOWN,     /* dialled again when a call needs it */
    CONNECTION_GREETING, /* dialled, and no daemon has answered yet */
    CONNECTION_READY,
    CONNECTION_DRAINING, /* takes no new call, and is dropped after its last reply */
} connection_state;

/* Whether descriptors reach the daemon. The first region.map on a connection tells. */
typedef enum sharing { SHARING_UNKNOWN, SHARING_ASKED, SHARING_DIRECT, SHARING_BY_COPY } sharing;

/* What is forgotten when the socket closes. */
typedef struct connection {
    connection_state state;
    int socket;
    inbox in;
    bool unwritable;
    sharing sharing;
    bool has_shared;    /* a host region has been mapped, which settles `sharing` */
    int64_t daemon_pid; /* from a daemon with a GPU, once it has mapped a region; otherwise 0 */
    uint64_t dialled_at;
    bool served;          /* it has given some call its final answer, or used up one of its tries */
    bool refused_message; /* a refusal, and no crash, may be why it closes */
} connection;

struct kiln_client {
    size_t references; /* its owner, and each call and region */
    bool closed;
    unsigned fork_depth;
    kiln_options options;
    address daemon;

    connection wire;
    uint64_t connection_number; /* changes when the socket closes, which outdates every region's id */
    uint64_t dial_at;
    uint64_t dial_pause;
    uint64_t resume_at; /* 0, or the end of a pause in sending calls */
    uint64_t overload_pause;
    polling polls;
    bool copies_regions; /* on the latest connection that has told */

    /* Each flight is in one of these. */
    list urgent; /* the library's own */
    list queued;
    list held; /* waits for a region, or for the connection to drain */
    list sent; /* at least in part; also in `ids` */

    flight *writing;  /* the one that is sent in part */
    size_t held_back; /* submissions since the last attempt to send */
    id_table ids;
    size_t calls_in_flight;
    list finished; /* calls that have not been reported */
    list regions;
    size_t host_region_count;
    fork_probe children; /* open while there are host regions */
    uint64_t moves;      /* of regions to new pages; see reclaim.h */
    list old_pages;
    kiln_region *result_room; /* see nms_room.h */
    bool handles_gpu_memory;  /* so any pointer that it is given may be the GPU's */
    notifier events;
};

void client_release(kiln_client *client);

/* Whether this process is a fork of the one that made the client. */
bool client_is_inherited(const kiln_client *client);

bool client_is_usable(const kiln_client *client, error *err);

#endif
