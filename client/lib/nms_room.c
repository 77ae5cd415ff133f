#include "client/lib/nms_room.h"

#include "client/lib/call.h"
#include "client/lib/client.h"
#include "client/lib/region.h"

/* Fewer rows cost less in the reply than their descriptors would. The most keeps the region small. */
enum { FEWEST_ROWS = 2048, MOST_ROWS = 1 << 20, VALUE_BYTES = 4 };

static double capped(double rows, int64_t cap, double times) {
    return cap >= 0 && (double)cap * times < rows ? (double)cap * times : rows;
}

/* In floating point, since nothing has checked the shapes against each other yet. */
static double score_count(const kiln_tensor *scores) {
    double count = 1;
    for (int axis = 0; axis < scores->rank; axis++)
        count *= (double)scores->shape[axis];
    return count;
}

static double most_rows_of_an_image(const kiln_call *call, const kiln_tensor *scores,
                                    const kiln_nms_options *options) {
    double boxes = (double)call->nms.boxes_per_image;
    double columns = score_count(scores) / (boxes * (double)call->nms.images);
    double rows = options->best_class ? boxes : boxes * columns;
    if (!options->classes)
        rows = capped(rows, options->max_per_class, columns);
    return options->padded ? (double)options->max_total : capped(rows, options->max_total, 1);
}

static kiln_status reserve(kiln_client *client, size_t bytes) {
    kiln_region **room = &client->result_room;
    if (*room && (*room)->references > 1)
        return KILN_OVERLOADED;
    if (*room && (*room)->size < bytes) {
        kiln_region_free(*room);
        *room = NULL;
    }
    return *room ? KILN_OK : region_create_dispensable(client, 2 * bytes, room);
}

/* 0 where the reply is the better way. */
static size_t column_bytes_for(double rows) {
    return rows < FEWEST_ROWS || rows > MOST_ROWS ? 0 : (size_t)rows * VALUE_BYTES;
}

static void offer_rows(kiln_call *call, const kiln_nms_options *options, const char *room,
                       size_t column_bytes) {
    static const char *const names[] = {"indices", "classes", "scores", "boxes"};
    for (size_t column = 0; column < (options->return_boxes ? 4 : 3); column++) {
        kiln_tensor place = {.dtype = column < 2 ? KILN_I32 : KILN_F32, .data = room + column * column_bytes};
        if (options->padded)
            place.shape[place.rank++] = call->nms.images;
        place.shape[place.rank++] =
            options->padded ? options->max_total : (int64_t)(column_bytes / VALUE_BYTES);
        if (column == 3)
            place.shape[place.rank++] = call->nms.box_values;
        kiln_set_output(call, names[column], &place);
    }
}

kiln_status nms_room_offer(kiln_call *call, const kiln_tensor *scores, const kiln_nms_options *options) {
    /* A call that uses no region may be going to a daemon that cannot map any. */
    if (call->use_count == 0 || call->client->wire.sharing == SHARING_BY_COPY || call->nms.images < 1 ||
        call->nms.boxes_per_image < 1)
        return KILN_OK;
    size_t column_bytes =
        column_bytes_for(most_rows_of_an_image(call, scores, options) * (double)call->nms.images);
    size_t rows_bytes = column_bytes * (3 + (options->return_boxes ? (size_t)call->nms.box_values : 0));
    size_t parents_bytes = options->return_parents ? column_bytes_for(score_count(scores)) : 0;
    if (rows_bytes + parents_bytes == 0)
        return KILN_OK;
    kiln_status status = reserve(call->client, rows_bytes + parents_bytes);
    if (status != KILN_OK)
        return status == KILN_DEADLINE || status == KILN_NO_DAEMON || status == KILN_DISCONNECTED ? status
                                                                                                  : KILN_OK;
    const char *room = call->client->result_room->data;
    if (rows_bytes > 0)
        offer_rows(call, options, room, column_bytes);
    if (parents_bytes > 0) {
        kiln_tensor place = kiln_tensor_of(room + rows_bytes, KILN_I32, scores->rank, scores->shape);
        kiln_set_output(call, "parents", &place);
    }
    return KILN_OK;
}
