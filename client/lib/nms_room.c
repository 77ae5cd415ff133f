#include "client/lib/nms_room.h"

#include "client/lib/call.h"
#include "client/lib/client.h"
#include "client/lib/region.h"

/* Fewer rows cost less in the reply than their descriptors would. The most keeps the region small. */
enum { FEWEST_ROWS = 4096, MOST_ROWS = 1 << 20, VALUE_BYTES = 4, BOX_VALUES = 4 };

static double capped(double rows, int64_t cap, double times) {
    return cap >= 0 && (double)cap * times < rows ? (double)cap * times : rows;
}

/* In floating point, since nothing has checked the shapes against each other yet. */
static double most_rows_of_an_image(const kiln_call *call, const kiln_tensor *scores,
                                    const kiln_nms_options *options) {
    double boxes = (double)call->nms.boxes_per_image, columns = 1;
    for (int axis = 0; axis < scores->rank; axis++)
        columns *= (double)scores->shape[axis];
    columns /= boxes * (double)call->nms.images;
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

kiln_status nms_room_offer(kiln_call *call, const kiln_tensor *scores, const kiln_nms_options *options) {
    static const char *const names[] = {"indices", "classes", "scores", "boxes"};
    /* A call that uses no region may be going to a daemon that cannot map any. */
    if (call->use_count == 0 || call->client->wire.sharing == SHARING_BY_COPY || call->nms.images < 1 ||
        call->nms.boxes_per_image < 1)
        return KILN_OK;
    double each = most_rows_of_an_image(call, scores, options), all = each * (double)call->nms.images;
    if (all < FEWEST_ROWS || all > MOST_ROWS)
        return KILN_OK;
    size_t column_bytes = (size_t)all * VALUE_BYTES, columns = options->return_boxes ? 4 : 3;
    kiln_status status = reserve(call->client, column_bytes * (options->return_boxes ? 3 + BOX_VALUES : 3));
    if (status != KILN_OK)
        return status == KILN_DEADLINE || status == KILN_NO_DAEMON || status == KILN_DISCONNECTED ? status
                                                                                                  : KILN_OK;
    const char *room = call->client->result_room->data;
    for (size_t column = 0; column < columns; column++) {
        kiln_tensor place = {.dtype = column < 2 ? KILN_I32 : KILN_F32, .data = room + column * column_bytes};
        if (options->padded)
            place.shape[place.rank++] = call->nms.images;
        place.shape[place.rank++] = (int64_t)(options->padded ? each : all);
        if (column == 3)
            place.shape[place.rank++] = BOX_VALUES;
        kiln_set_output(call, names[column], &place);
    }
    return KILN_OK;
}
