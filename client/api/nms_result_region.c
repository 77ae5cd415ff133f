#include "client/api/nms_result_region.h"

#include "client/core/call.h"
#include "client/core/client.h"
#include "client/remote/region.h"

/* Fewer rows cost less in the reply than their descriptors would. The most keeps the region small. */
enum { MIN_ROWS = 2048, MAX_ROWS = 1 << 20 };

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

static double max_rows_of_an_image(const kiln_call *call, const kiln_tensor *scores,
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

/* 0 where the reply is the better way. An even number keeps every column aligned. */
static size_t rows_worth_room(double rows) {
    return rows < MIN_ROWS || rows > MAX_ROWS ? 0 : ((size_t)rows + 1) / 2 * 2;
}

typedef struct column {
    const char *name;
    kiln_dtype dtype;
    int64_t width; /* values in a row; 0 where the column is not wanted */
} column;

enum { COLUMNS = 4 };

static size_t bytes_of(const column *values, size_t rows) {
    return rows * (size_t)values->width * dtype_size(values->dtype);
}

static void offer_rows(kiln_call *call, const kiln_nms_options *options, const column columns[COLUMNS],
                       const char *room, size_t rows) {
    for (const column *values = columns; values < columns + COLUMNS && values->width > 0; values++) {
        kiln_tensor place = {.dtype = values->dtype, .data = room};
        if (options->padded)
            place.shape[place.rank++] = call->nms.images;
        place.shape[place.rank++] = options->padded ? options->max_total : (int64_t)rows;
        if (values->width > 1)
            place.shape[place.rank++] = values->width;
        kiln_set_output(call, values->name, &place);
        room += bytes_of(values, rows);
    }
}

static bool is_f64(const kiln_tensor *tensor) {
    return tensor && tensor->dtype == KILN_F64;
}

kiln_status nms_room_offer(kiln_call *call, const kiln_tensor *boxes, const kiln_tensor *scores,
                           const kiln_nms_options *options) {
    /* A call that uses no region may be going to a daemon that cannot map any. */
    if (call->use_count == 0 || call->client->wire.sharing == SHARING_BY_COPY || call->nms.images < 1 ||
        call->nms.boxes_per_image < 1)
        return KILN_OK;
    const column columns[COLUMNS] = {
        {"indices", KILN_I32, 1},
        {"classes", KILN_I32, 1},
        {"scores", is_f64(scores) || is_f64(options->objectness) ? KILN_F64 : KILN_F32, 1},
        {"boxes", is_f64(boxes) ? KILN_F64 : KILN_F32, options->return_boxes ? call->nms.box_values : 0}};
    size_t rows = rows_worth_room(max_rows_of_an_image(call, scores, options) * (double)call->nms.images),
           rows_bytes = 0;
    for (int i = 0; i < COLUMNS; i++)
        rows_bytes += bytes_of(&columns[i], rows);
    size_t parents_bytes =
        options->return_parents ? rows_worth_room(score_count(scores)) * sizeof(int32_t) : 0;
    if (rows_bytes + parents_bytes == 0)
        return KILN_OK;
    kiln_status status = reserve(call->client, rows_bytes + parents_bytes);
    if (status != KILN_OK)
        return status == KILN_DEADLINE || status == KILN_NO_DAEMON || status == KILN_DISCONNECTED ? status
                                                                                                  : KILN_OK;
    const char *room = call->client->result_room->data;
    if (rows_bytes > 0)
        offer_rows(call, options, columns, room, rows);
    if (parents_bytes > 0) {
        kiln_tensor place = kiln_tensor_of(room + rows_bytes, KILN_I32, scores->rank, scores->shape);
        kiln_set_output(call, "parents", &place);
    }
    return KILN_OK;
}
