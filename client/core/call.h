/* A call: its encoded request, which is kept so that it can be sent again, and its latest outcome. */
#ifndef KILN_CLIENT_CORE_CALL_H
#define KILN_CLIENT_CORE_CALL_H

#include "client/core/list.h"
#include "client/core/reply.h"
#include "proto/layout.h"
#include "proto/writer.h"

#include <kiln/kiln.h>

/* A request is these two parts end to end, so that parameters and outputs can be set in any order. */
typedef enum part_kind { PART_PARAMETERS, PART_OUTPUTS, PART_COUNT } part_kind;

typedef struct request_part {
    writer encoded;
    size_t count_at; /* where its map's size lies */
    size_t entries;
} request_part;

/* A tensor that the request passes by reference. */
typedef struct region_use {
    kiln_region *region;
    part_kind part;
    size_t name_length;
    size_t value_at;  /* where its descriptor begins in that part, which is where its name ends */
    size_t id_at;     /* where the region's id lies, which ends the descriptor */
    uint64_t sent_id; /* the id at the latest sending, by which the reply names the region */
    uint64_t offset;
    layout layout;
} region_use;

/* Memory outside every region, to which a result is copied from the reply. */
typedef struct destination {
    const char *name;
    layout layout;
    char *data;
} destination;

/* What kiln_nms_call asked for, to hold the reply to. */
typedef struct nms_request {
    bool known;
    bool return_boxes;
    bool return_parents;
    int64_t box_values;
    int64_t images;
    int64_t boxes_per_image;
} nms_request;

typedef enum call_state { CALL_NEW, CALL_IN_FLIGHT, CALL_FINISHED } call_state;

struct kiln_call {
    kiln_client *client;
    size_t references; /* its owner, and each flight */
    call_state state;
    struct flight *flight; /* while CALL_IN_FLIGHT */
    list finished_link;
    void *context;

    request_part parts[PART_COUNT];
    region_use *uses;
    size_t use_count;
    destination *destinations;
    size_t destination_count;
    kiln_region *region_to_map; /* whose memfd, if it has one, goes with the request */

    /* The library's own call: it goes ahead of the others, has no owner and ends with its connection. */
    bool internal;
    bool dispensable; /* not worth waiting for an overloaded daemon */
    /* Sees each final reply, even after the owner has gone, and may change the outcome. */
    void (*on_reply)(kiln_call *call, const reply *answer, error *outcome);

    reply answer;
    nms_request nms;
    kiln_detections detections;
    error setter_failure;
    error outcome;
};

/* NULL without memory. */
kiln_call *call_new(kiln_client *client, const char *method);
void call_release(kiln_call *call);

/* Writes an entry's key, and returns the writer for its value. NULL after a failure, which is kept. */
writer *call_begin_entry(kiln_call *call, part_kind part, const char *name);

/* Whether every setter has succeeded. */
bool call_is_well_formed(const kiln_call *call, error *err);

/* Fills in what changes from one sending to the next: the id, the sizes of the maps and the regions' ids. */
void call_stamp(kiln_call *call, uint32_t id);

/* Gives a new id to a copy of the request. */
void call_stamp_id(writer *request, uint32_t id);

bool call_uses_region(const kiln_call *call, const kiln_region *region);

/* Whether `data` lies in one of the call's CUDA regions, where this process cannot read it. */
bool call_finds_on_gpu(const kiln_call *call, const void *data);

/* Such a call destroys its input, so it must not run twice. */
bool call_output_overlaps_input(const kiln_call *call);

#endif
