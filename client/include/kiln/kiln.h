/* libkiln: the C client of kilnd. docs/api/c.md is the guide. With kiln/embedded.h, the same calls run inside
 * this process instead, with other rules for threads, fork and memory, which docs/api/embedded.md gives.
 *
 * A function that can fail returns a kiln_status, and kiln_last_error() then says what happened and what to
 * do. The library never exits, prints or raises SIGPIPE, and starts no thread. A client, with its calls and
 * regions, belongs to one thread at a time; make one client for each thread, and a new one after fork().
 *
 * Structs that begin with `struct_size` may grow. Start them from their _INIT macro, and a program built
 * today runs against later versions of the library. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <kiln/types.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_API __attribute__((visibility("default")))

/* A time-out that never ends. */
#define KILN_FOREVER (-1)

typedef struct kiln_client kiln_client;
typedef struct kiln_region kiln_region;
typedef struct kiln_call kiln_call;

KILN_API const char *kiln_version(void);

/* The protocol's name for a status, such as "bad_argument". */
KILN_API const char *kiln_status_name(kiln_status status);

/* The message of this thread's latest failure. */
KILN_API const char *kiln_last_error(void);

/* ---- Clients ---- */

typedef struct kiln_options {
    size_t struct_size;
    const char *socket_path; /* NULL: $KILN_SOCKET, else this user's daemon, else the system's */
    int32_t timeout_ms;      /* limits each blocking function that takes no time-out as an argument */
    int32_t connect_ms;      /* how long kiln_connect waits for a daemon that is not up yet */
    int32_t reconnect_ms;    /* how long calls wait for a daemon that is away or overloaded; 0: not at all */
    int32_t spin_us;         /* how long a wait polls before it sleeps; 0 saves CPU and adds latency */
} kiln_options;

#define KILN_OPTIONS_INIT \
    { sizeof(kiln_options), NULL, 60000, 0, 5000, 500 }

/* Connects to the daemon. `options` may be NULL. */
KILN_API kiln_status kiln_connect(const kiln_options *options, kiln_client **client);

/* Calls and regions may outlive their client: calls in flight end as KILN_DISCONNECTED, results and memory
 * stay readable, and each is still freed by its own function. Their outputs are made safe as by
 * kiln_call_free. */
KILN_API void kiln_close(kiln_client *client);

/* ---- Regions: memory shared with the daemon, so that tensors are not copied ---- */

/* Makes a region of host memory, which starts as zeros. The library maps it again after the daemon restarts.
 * A forked child shares it. */
KILN_API kiln_status kiln_region_create(kiln_client *client, size_t size, kiln_region **region);

/* Behind a proxy, memory cannot be shared. Host regions then work by copying: inputs are read when the
 * request is sent, and outputs are written once it has succeeded. CUDA regions are KILN_UNSUPPORTED. */
typedef enum kiln_region_mode { KILN_REGIONS_SHARED = 0, KILN_REGIONS_COPIED = 1 } kiln_region_mode;

/* Gives the mode of the present connection; the next one may differ. It blocks like kiln_run unless a region
 * has been mapped on this connection. */
KILN_API kiln_status kiln_region_mode_of(kiln_client *client, kiln_region_mode *mode);

#define KILN_CUDA_HANDLE_BYTES 64
#define KILN_CUDA_UUID_BYTES 16

/* Makes a region of one of this process's CUDA allocations, which stays the caller's. `handle` points to its
 * cudaIpcMemHandle_t, `device` to its GPU's cudaUUID_t, and `base` is the address that cudaMalloc gave. The
 * daemon tells its size. Allocate a multiple of 2 MiB, since the daemon reads other allocations more slowly.
 * Finish your own GPU work on it before each call that uses it. */
KILN_API kiln_status kiln_region_map_cuda(kiln_client *client, const void *handle, const void *device,
                                          void *base, kiln_region **region);

KILN_API void *kiln_region_data(const kiln_region *region);
KILN_API size_t kiln_region_size(const kiln_region *region);

/* Waits for the calls in flight that use the region, and then for the daemon to let go of it, so that a CUDA
 * allocation can be freed. KILN_PENDING after `timeout_ms`: call it again. No call that uses the region can
 * be submitted afterwards, and it still needs kiln_region_free. */
KILN_API kiln_status kiln_region_unmap(kiln_region *region, int32_t timeout_ms);

/* Frees a region, and blocks only for calls in flight that write a CUDA region. The daemon's mapping and the
 * host memory remain until the calls that use the region are freed. */
KILN_API void kiln_region_free(kiln_region *region);

/* ---- Tensors ---- */

/* A tensor describes memory and owns none. Where `data` lies in one of the client's regions it is passed by
 * reference; other memory is copied into the request. */
typedef struct kiln_tensor {
    kiln_dtype dtype;
    int32_t rank;
    int64_t shape[KILN_MAX_RANK];
    int64_t strides[KILN_MAX_RANK]; /* in elements; read only if `strided` */
    bool strided;                   /* false: contiguous and row-major */
    const void *data;
} kiln_tensor;

/* Keeps GCC from warning about memory for a result that has not been initialised. */
#if __GNUC__ >= 11 && !defined(__clang__)
#define KILN_UNREAD(argument) __attribute__((access(none, argument)))
#else
#define KILN_UNREAD(argument)
#endif

/* Describes a contiguous tensor. */
KILN_UNREAD(1)
KILN_API kiln_tensor kiln_tensor_of(const void *data, kiln_dtype dtype, int32_t rank, const int64_t *shape);

/* ---- The generic call ----
 *
 * Make a call, set its parameters, run or submit it, read its result, and free it. A setter's failure is
 * kept and returned by kiln_submit or kiln_run. A finished call may be submitted again, which ends the life
 * of its last result.
 *
 * An operator's parameter "timeout_ms", an int or a float, is also the call's deadline in this process. It
 * counts from each kiln_submit or kiln_run, and the call then ends as KILN_DEADLINE even if the daemon is
 * silent. A call that writes a region can end later, for the reasons given at kiln_call_free. */

KILN_API kiln_status kiln_call_create(kiln_client *client, const char *method, kiln_call **call);

/* Cancels a call that is still in flight, and the daemon writes none of its outputs afterwards. If those are
 * in a host region, this can take 100 ms and a copy of the region. If they are on a GPU, or in a region that
 * a forked child shares, it waits until the daemon has ended the request or died. */
KILN_API void kiln_call_free(kiln_call *call);

KILN_API void kiln_set_bool(kiln_call *call, const char *name, bool value);
KILN_API void kiln_set_int(kiln_call *call, const char *name, int64_t value);
KILN_API void kiln_set_int_pair(kiln_call *call, const char *name, int64_t first, int64_t second);
KILN_API void kiln_set_float(kiln_call *call, const char *name, double value);
KILN_API void kiln_set_string(kiln_call *call, const char *name, const char *value);
KILN_API void kiln_set_bytes(kiln_call *call, const char *name, const void *bytes, size_t length);
KILN_API void kiln_set_tensor(kiln_call *call, const char *name, const kiln_tensor *tensor);

/* Has the result `name` written to `tensor`, which lies in a region, in place of the reply. */
KILN_API void kiln_set_output(kiln_call *call, const char *name, const kiln_tensor *tensor);

/* Submits and waits, until the call's deadline and for at most the client's timeout_ms. Past either the call
 * is cancelled, and ends as KILN_DEADLINE. Its outputs are then safe, as after kiln_call_free. */
KILN_API kiln_status kiln_run(kiln_call *call);

/* These read a result by name. Dots reach into maps and arrays: "limits.max_message_bytes", "backends.0".
 * What they point to lives until the call is freed or submitted again. Tensor data is aligned; for an output
 * in a CUDA region it is a device pointer. */
KILN_API kiln_status kiln_result_tensor(kiln_call *call, const char *name, kiln_tensor *tensor);
KILN_API kiln_status kiln_result_int(kiln_call *call, const char *name, int64_t *value);
KILN_API kiln_status kiln_result_string(kiln_call *call, const char *name, const char **value);

/* The whole result as MessagePack, for what the functions above do not reach. */
KILN_API kiln_status kiln_result_msgpack(kiln_call *call, const void **bytes, size_t *length);

/* ---- Many calls in flight ---- */

/* Starts a call without blocking. With 64 or more calls in flight, the library may delay sending it until
 * the caller has collected the finished ones. */
KILN_API kiln_status kiln_submit(kiln_call *call);

/* Returns the call's own status, or KILN_PENDING if it is still in flight after `timeout_ms`. */
KILN_API kiln_status kiln_wait(kiln_call *call, int32_t timeout_ms);

/* Asks the daemon to drop the call, and does not block. The call ends with its result or KILN_CANCELLED, or
 * at its deadline. */
KILN_API void kiln_cancel(kiln_call *call);

/* Hands out each finished call once, unless kiln_wait has reported it; kiln_wait(*call, 0) gives its status.
 * Returns KILN_PENDING if none finishes within `timeout_ms`, and at once if none is in flight. */
KILN_API kiln_status kiln_next(kiln_client *client, int32_t timeout_ms, kiln_call **call);

/* A descriptor for the caller's event loop, the same across reconnections, or -1 on failure. Whenever it is
 * readable, call kiln_next with a time-out of 0 until it returns KILN_PENDING. */
KILN_API int kiln_fd(kiln_client *client);

/* The context is any pointer of the caller's, by which it can recognise a call that kiln_next hands out. */
KILN_API void kiln_call_set_context(kiln_call *call, void *context);
KILN_API void *kiln_call_context(const kiln_call *call);

/* ---- Non-maximum suppression: see docs/operators/nms.md ---- */

typedef enum kiln_box_format {
    KILN_XYXY = 0,
    KILN_XYWH = 1,
    KILN_CXCYWH = 2,
    KILN_CXCYWHA = 3 /* rotated: the fifth value is the width axis's angle, in radians */
} kiln_box_format;

typedef enum kiln_result_format {
    KILN_RESULT_AS_GIVEN = 0,
    KILN_RESULT_XYXY = 1,
    KILN_RESULT_XYWH = 2,
    KILN_RESULT_CXCYWH = 3,
    KILN_RESULT_CXCYWHA = 4
} kiln_result_format;

typedef enum kiln_overlap {
    KILN_OVERLAP_IOU = 0,
    KILN_OVERLAP_IOS = 1,
    KILN_OVERLAP_DIOU = 2,
    KILN_OVERLAP_PROBIOU = 3 /* of rotated boxes */
} kiln_overlap;

typedef enum kiln_rule { KILN_RULE_GREEDY = 0, KILN_RULE_FAST = 1 } kiln_rule;

typedef enum kiln_soft { KILN_SOFT_NONE = 0, KILN_SOFT_LINEAR = 1, KILN_SOFT_GAUSSIAN = 2 } kiln_soft;

typedef enum kiln_backend { KILN_BACKEND_AUTO = 0, KILN_BACKEND_CPU = 1, KILN_BACKEND_CUDA = 2 } kiln_backend;

/* As max_per_class or max_total, this sets no cap. */
#define KILN_NO_LIMIT (-1)

/* With this score threshold, every score but NaN is a candidate, or for Soft-NMS every one above 0.001. */
#define KILN_NO_THRESHOLD (-__builtin_inf())

typedef struct kiln_nms_options {
    size_t struct_size;
    double iou_threshold;
    double score_threshold;
    int64_t max_per_class;
    int64_t max_total;
    const kiln_tensor *classes;          /* with one score per box: its class */
    const kiln_tensor *objectness;       /* multiplies each box's scores */
    const kiln_tensor *score_thresholds; /* one per class, in place of score_threshold */
    kiln_box_format box_format;
    kiln_backend backend;
    bool best_class;
    bool class_agnostic;
    bool return_boxes;
    bool padded;
    kiln_overlap overlap;
    double sigma; /* of KILN_SOFT_GAUSSIAN; 0: the default, 0.5 */
    kiln_soft soft;
    bool return_parents;
    bool reserved[3];
    int32_t timeout_ms; /* the call's deadline; here 0, like KILN_FOREVER, sets none */
    kiln_rule rule;

    /* The steps around suppression. Each is left out where its field is 0 or NULL. */
    int64_t top_k;             /* only an image's best candidates go on */
    const kiln_tensor *levels; /* [L]: the boxes are runs of these lengths, and top_k holds for each */
    int64_t top_k_per_class;
    const kiln_tensor *anchors;       /* [N, 4] or [B, N, 4], corners: the boxes are deltas from them */
    const kiln_tensor *delta_weights; /* [4] */
    const kiln_tensor *clip;          /* [B, 2]: each image's width and height */
    double min_size;                  /* of both sides of a box */
    const kiln_tensor *transform;     /* [B, 4], (sx, sy, dx, dy): a returned x is (x - dx) / sx */
    const kiln_tensor *extras;        /* [B, N, E]: the kept boxes' rows come back */
    kiln_result_format result_format;
    bool sigmoid;         /* scores and objectness are logits */
    bool reserved_end[3]; /* fills the padding, so that a later field changes struct_size */
} kiln_nms_options;

#define KILN_NMS_OPTIONS_INIT                                                                                \
    {                                                                                                        \
        sizeof(kiln_nms_options), 0.5, KILN_NO_THRESHOLD, KILN_NO_LIMIT, KILN_NO_LIMIT, NULL, NULL, NULL,    \
            KILN_XYXY, KILN_BACKEND_AUTO, false, false, false, false, KILN_OVERLAP_IOU, 0.0, KILN_SOFT_NONE, \
            false, {false}, 0, KILN_RULE_GREEDY, 0, NULL, 0, NULL, NULL, NULL, 0.0, NULL, NULL,              \
            KILN_RESULT_AS_GIVEN, false, {                                                                   \
            false                                                                                            \
        }                                                                                                    \
    }

/* The kept boxes, image after image, each image's best first. Their call owns them. An array that
 * kiln_set_output sent to a CUDA region is a device pointer. */
typedef struct kiln_detections {
    int64_t images;
    int64_t rows;          /* the sum of the counts; with `padded`, images x max_total */
    const int32_t *counts; /* one per image */
    const int32_t *indices;
    const int32_t *classes;
    const float *scores;
    const float *boxes; /* box_values for each row; NULL without return_boxes */
    kiln_call *call;
    int64_t box_values;     /* 4, or 5 for rotated boxes; 0 without return_boxes */
    const int32_t *parents; /* one for each box given, image after image; NULL without return_parents */

    /* These hold all the digits where the input was f64, and are NULL otherwise. `scores` and `boxes` are
     * then rounded copies, or NULL where the result lies in a CUDA region. */
    const double *scores_f64; /* for f64 `scores` or `objectness` */
    const double *boxes_f64;  /* for f64 `boxes` or `anchors` */

    /* [rows, E], or with `padded` [images, max_total, E], in the type given; of rank 0 without `extras` */
    kiln_tensor extras;
} kiln_detections;

/* Blocks like kiln_run. `options` may be NULL. */
KILN_API kiln_status kiln_nms(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                              const kiln_nms_options *options, const kiln_detections **detections);

/* The same as kiln_call_free(detections->call). */
KILN_API void kiln_detections_free(const kiln_detections *detections);

/* These are the two halves of kiln_nms. Use kiln_set_output, kiln_submit and kiln_wait between them. */
KILN_API kiln_status kiln_nms_call(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                                   const kiln_nms_options *options, kiln_call **call);
KILN_API kiln_status kiln_nms_result(kiln_call *call, const kiln_detections **detections);

/* The places for padded results, where M is max_total. One that is not wanted may be NULL. */
typedef struct kiln_padded_outputs {
    size_t struct_size;
    const kiln_tensor *counts;  /* [B] i32 */
    const kiln_tensor *indices; /* [B, M] i32 */
    const kiln_tensor *classes; /* [B, M] i32 */
    const kiln_tensor *scores;  /* [B, M] f32, or f64 for f64 scores or objectness */
    const kiln_tensor *boxes;   /* [B, M, 4 or 5] f32, or f64 for f64 boxes or anchors */
    const kiln_tensor *parents; /* i32, in the shape of the scores given */
    const kiln_tensor *extras;  /* [B, M, E], in the type of options.extras */
} kiln_padded_outputs;

#define KILN_PADDED_OUTPUTS_INIT \
    { sizeof(kiln_padded_outputs), NULL, NULL, NULL, NULL, NULL, NULL, NULL }

/* NMS into tensors of the caller's, which are written as the losses' are. It needs options.max_total, and
 * sets `padded`, `return_boxes` and `return_parents` itself. It blocks like kiln_run. */
KILN_API kiln_status kiln_nms_padded(kiln_client *client, const kiln_tensor *boxes, const kiln_tensor *scores,
                                     const kiln_nms_options *options, const kiln_padded_outputs *outputs);

/* The same call for kiln_submit. */
KILN_API kiln_status kiln_nms_padded_call(kiln_client *client, const kiln_tensor *boxes,
                                          const kiln_tensor *scores, const kiln_nms_options *options,
                                          const kiln_padded_outputs *outputs, kiln_call **call);

/* ---- Raw YOLO heads ---- */

/* For each of N boxes a head has R values: a centre and a size, perhaps an objectness, the class scores, the
 * extras, and perhaps an angle. */
typedef struct kiln_yolo_format {
    size_t struct_size;
    int64_t classes;
    int64_t extras;                /* mask coefficients, or the values of keypoints */
    const int32_t *wanted_classes; /* the others are dropped; NULL: all are wanted */
    int64_t wanted_count;
    bool channels_last; /* the head is [B, N, R] as YOLOv5's is, and not [B, R, N] as YOLOv8's */
    bool objectness;    /* as in YOLOv5 */
    bool oriented;
    bool reserved[5];
} kiln_yolo_format;

#define KILN_YOLO_FORMAT_INIT                                           \
    {                                                                   \
        sizeof(kiln_yolo_format), 0, 0, NULL, 0, false, false, false, { \
            false                                                       \
        }                                                               \
    }

/* The arguments for kiln_nms, kiln_nms_padded or their twins. */
typedef struct kiln_yolo_input {
    const kiln_tensor *boxes;
    const kiln_tensor *scores;
    kiln_nms_options *options; /* yours to change further */
} kiln_yolo_input;

/* Describes a head, which may have any strides and may lack B. The input's options are a copy of `options`,
 * which may be NULL, with the box format, objectness and extras of the head, a threshold for each class if
 * only some are wanted, and for an oriented head ProbIoU and the fast rule.
 *
 * The input points into the head, which is not read. Only an oriented head's boxes are copied, so that head
 * has to be in host memory, and needs a new input whenever it changes. Free the input once its calls end. */
KILN_API kiln_status kiln_yolo_input_of(const kiln_tensor *head, const kiln_yolo_format *format,
                                        const kiln_nms_options *options, const kiln_yolo_input **input);
KILN_API void kiln_yolo_input_free(const kiln_yolo_input *input);

/* Just the views of a head in YOLOv8's layout. They lack B where the head does. */
typedef struct kiln_yolo_views {
    kiln_tensor boxes;  /* [B, N, 4]; YOLOv8 and its successors leave them as KILN_CXCYWH */
    kiln_tensor scores; /* [B, N, C] */
    kiln_tensor extras; /* [B, N, E]: mask coefficients or keypoints */
} kiln_yolo_views;

/* `head` is [B, 4 + C + E, N] or [4 + C + E, N], with any strides. Its memory is not read. */
KILN_API kiln_status kiln_yolo_views_of(const kiln_tensor *head, int64_t classes, int64_t extras,
                                        kiln_yolo_views *views);

/* ---- Masks: see docs/operators/masks.md ---- */

typedef struct kiln_masks_options {
    size_t struct_size;
    kiln_backend backend;
    int32_t timeout_ms; /* the call's deadline */
} kiln_masks_options;

#define KILN_MASKS_OPTIONS_INIT \
    { sizeof(kiln_masks_options), KILN_BACKEND_AUTO, KILN_FOREVER }

/* `prototypes` is [B, M, h, w], `coefficients` [K, M], `boxes` [K, 4] and `counts` [B]. `masks` is
 * [K, height, width] of u8, and is written as the losses' results are; its shape chooses the height and the
 * width. `options` may be NULL. It blocks like kiln_run. */
KILN_API kiln_status kiln_masks(kiln_client *client, const kiln_tensor *prototypes,
                                const kiln_tensor *coefficients, const kiln_tensor *boxes,
                                const kiln_tensor *counts, const kiln_masks_options *options,
                                const kiln_tensor *masks);

/* The same call for kiln_submit. */
KILN_API kiln_status kiln_masks_call(kiln_client *client, const kiln_tensor *prototypes,
                                     const kiln_tensor *coefficients, const kiln_tensor *boxes,
                                     const kiln_tensor *counts, const kiln_masks_options *options,
                                     const kiln_tensor *masks, kiln_call **call);

/* ---- Sequence losses and forced alignment: see docs/operators/losses.md ----
 *
 * B items have T frames, U labels and V symbols. `labels` is [B, U], padded, or has one dimension, with the
 * items' labels one after another. Results are written to tensors
 * of the caller's, in a region or anywhere else on the host, with any strides. A result that is not wanted
 * may be NULL, and so may `options`. Losses and scores are f32, or f64 for f64 input. */

/* With a reduction, `loss` has one element, and the gradient is that of the reduced loss. */
typedef enum kiln_reduction {
    KILN_REDUCTION_NONE = 0,
    KILN_REDUCTION_SUM = 1,
    KILN_REDUCTION_MEAN = 2,
    KILN_REDUCTION_MEAN_BY_LENGTH = 3 /* of each loss over its number of labels, as in PyTorch's CTC */
} kiln_reduction;

typedef enum kiln_topology {
    KILN_TOPOLOGY_REGULAR = 0,
    KILN_TOPOLOGY_MODIFIED = 1,   /* a label uses up its frame */
    KILN_TOPOLOGY_CONSTRAINED = 2 /* as modified, and a label also pays for the blank after it */
} kiln_topology;

/* An option that a method lacks must keep its default. */
typedef struct kiln_loss_options {
    size_t struct_size;
    const kiln_tensor *input_lengths; /* [B]; NULL: T */
    const kiln_tensor *label_lengths; /* [B]; NULL: U */
    const kiln_tensor *grad_scale;    /* [B] or one value, f32 or f64: multiplies the gradient */
    const kiln_tensor *starts;        /* rnnt_loss: [B, T], each frame's first node in a pruned lattice */
    int64_t blank;                    /* negative: counts from the end */
    int64_t prune_width;              /* rnnt_simple_loss: the nodes that `starts` keeps for each frame */
    double fastemit;                  /* rnnt_loss, tdt_loss: the gradient counts labels 1 + this times */
    double clamp;                     /* the same two: clips the gradient before grad_scale; 0: not at all */
    kiln_backend backend;
    int32_t timeout_ms; /* the call's deadline */
    bool normalized;    /* the input is log-probabilities already */
    bool zero_infinity; /* an item with no alignment has loss 0, not +inf */
    bool reserved[6];
    kiln_reduction reduction;
    int32_t max_label_length; /* of concatenated labels, to save memory where their lengths are on a GPU; 0:
                                 any */
    double delay_penalty;     /* rnnt_loss, rnnt_simple_loss: favours early labels */
    double lm_only_scale, am_only_scale;  /* rnnt_simple_loss: smooths the arcs with each side's own */
    double sigma;                         /* tdt_loss: lowers each token's log-probability */
    const kiln_tensor *blank_occupancies; /* rnnt_simple_loss: a result, [B, T, U + 1] */
    const kiln_tensor *label_occupancies; /* rnnt_simple_loss: a result, [B, T, U] */
    kiln_topology topology;               /* rnnt_loss, rnnt_simple_loss, rnnt_prune_starts */
    int32_t reserved_end;
} kiln_loss_options;

#define KILN_LOSS_OPTIONS_INIT                                                                              \
    {                                                                                                       \
        sizeof(kiln_loss_options), NULL, NULL, NULL, NULL, 0, 0, 0.0, 0.0, KILN_BACKEND_AUTO, KILN_FOREVER, \
            false, false, {false}, KILN_REDUCTION_NONE, 0, 0.0, 0.0, 0.0, 0.0, NULL, NULL,                  \
            KILN_TOPOLOGY_REGULAR, 0                                                                        \
    }

/* These six block like kiln_run. */

/* `logits` is [B, T, V] and `loss` [B]. `grad` has the type and shape of `logits`, and may be `logits`
 * itself; if it is NULL, no gradient is computed. */
KILN_API kiln_status kiln_ctc_loss(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                   const kiln_loss_options *options, const kiln_tensor *loss,
                                   const kiln_tensor *grad);

/* The RNN-T loss takes `logits` of [B, T, U + 1, V], or of [B, T, R, V] with options.starts. */
KILN_API kiln_status kiln_rnnt_loss(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                    const kiln_loss_options *options, const kiln_tensor *loss,
                                    const kiln_tensor *grad);

/* The best alignment's symbols in `path`, [B, T] i32, their log-probabilities in `frame_scores`, [B, T], and
 * the sum of those in `score`, [B]. */
KILN_API kiln_status kiln_ctc_align(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                    const kiln_loss_options *options, const kiln_tensor *path,
                                    const kiln_tensor *frame_scores, const kiln_tensor *score);

/* The RNN-T loss of the logits am(t) + lm(u), for `am` of [B, T, V] and `lm` of [B, U + 1, V]. Each gradient
 * has the type and shape of its input. `starts`, [B, T] i32, needs options.prune_width. */
KILN_API kiln_status kiln_rnnt_simple_loss(kiln_client *client, const kiln_tensor *am, const kiln_tensor *lm,
                                           const kiln_tensor *labels, const kiln_loss_options *options,
                                           const kiln_tensor *loss, const kiln_tensor *am_grad,
                                           const kiln_tensor *lm_grad, const kiln_tensor *starts);

/* The `starts` that the simple loss would give for options.prune_width, apart from ties, from its
 * occupancies. */
KILN_API kiln_status kiln_rnnt_prune_starts(kiln_client *client, const kiln_tensor *blank_occupancies,
                                            const kiln_tensor *label_occupancies,
                                            const kiln_loss_options *options, const kiln_tensor *starts);

/* The TDT loss takes `logits` of [B, T, U + 1, V + K], whose last K entries are for the `durations`, [K]. */
KILN_API kiln_status kiln_tdt_loss(kiln_client *client, const kiln_tensor *logits, const kiln_tensor *labels,
                                   const kiln_tensor *durations, const kiln_loss_options *options,
                                   const kiln_tensor *loss, const kiln_tensor *grad);

/* These make the same calls for kiln_submit. The results are in place when a call finishes with KILN_OK.
 * Keep their memory until it has finished or been freed; the kiln_tensors need not last. */
KILN_API kiln_status kiln_ctc_loss_call(kiln_client *client, const kiln_tensor *logits,
                                        const kiln_tensor *labels, const kiln_loss_options *options,
                                        const kiln_tensor *loss, const kiln_tensor *grad, kiln_call **call);
KILN_API kiln_status kiln_rnnt_loss_call(kiln_client *client, const kiln_tensor *logits,
                                         const kiln_tensor *labels, const kiln_loss_options *options,
                                         const kiln_tensor *loss, const kiln_tensor *grad, kiln_call **call);
KILN_API kiln_status kiln_ctc_align_call(kiln_client *client, const kiln_tensor *logits,
                                         const kiln_tensor *labels, const kiln_loss_options *options,
                                         const kiln_tensor *path, const kiln_tensor *frame_scores,
                                         const kiln_tensor *score, kiln_call **call);
KILN_API kiln_status kiln_rnnt_simple_loss_call(kiln_client *client, const kiln_tensor *am,
                                                const kiln_tensor *lm, const kiln_tensor *labels,
                                                const kiln_loss_options *options, const kiln_tensor *loss,
                                                const kiln_tensor *am_grad, const kiln_tensor *lm_grad,
                                                const kiln_tensor *starts, kiln_call **call);
KILN_API kiln_status kiln_rnnt_prune_starts_call(kiln_client *client, const kiln_tensor *blank_occupancies,
                                                 const kiln_tensor *label_occupancies,
                                                 const kiln_loss_options *options, const kiln_tensor *starts,
                                                 kiln_call **call);
KILN_API kiln_status kiln_tdt_loss_call(kiln_client *client, const kiln_tensor *logits,
                                        const kiln_tensor *labels, const kiln_tensor *durations,
                                        const kiln_loss_options *options, const kiln_tensor *loss,
                                        const kiln_tensor *grad, kiln_call **call);

/* ---- CTC decoding: see docs/operators/decoding.md ---- */

typedef struct kiln_decode_options {
    size_t struct_size;
    const kiln_tensor *input_lengths; /* [B]; NULL: T */
    int64_t blank;                    /* negative: counts from the end */
    double blank_skip;                /* passes over frames whose blank is at least this likely; 0: none */
    int32_t beam;                     /* of prefix beam search, up to 128; 0: greedy */
    int32_t nbest;                    /* the hypotheses for each item, n */
    kiln_backend backend;
    int32_t timeout_ms; /* the call's deadline */
    bool normalized;    /* the input is log-probabilities already */
    bool reserved[7];
} kiln_decode_options;

#define KILN_DECODE_OPTIONS_INIT                                                                   \
    {                                                                                              \
        sizeof(kiln_decode_options), NULL, 0, 0.0, 0, 1, KILN_BACKEND_AUTO, KILN_FOREVER, false, { \
            false                                                                                  \
        }                                                                                          \
    }

/* Decodes `logits`, [B, T, V], and blocks like kiln_run. `tokens` and their `frames` are [B, n, T] i32,
 * padded with -1. `lengths`, in i32, and `scores` are [B, n]. They are written as the losses' results are,
 * and any of them may be NULL, as may `options`. */
KILN_API kiln_status kiln_ctc_decode(kiln_client *client, const kiln_tensor *logits,
                                     const kiln_decode_options *options, const kiln_tensor *tokens,
                                     const kiln_tensor *frames, const kiln_tensor *lengths,
                                     const kiln_tensor *scores);

/* The same call, for kiln_submit. */
KILN_API kiln_status kiln_ctc_decode_call(kiln_client *client, const kiln_tensor *logits,
                                          const kiln_decode_options *options, const kiln_tensor *tokens,
                                          const kiln_tensor *frames, const kiln_tensor *lengths,
                                          const kiln_tensor *scores, kiln_call **call);

/* ---- Radon transforms: see docs/operators/radon.md ----
 *
 * `image` is [B, H, W], `angles` [A] in radians, and `sinogram` [B, A, D]. The result has its input's type,
 * and is written as the losses' are; its shape chooses D, or H and W. For one image, both may lack B.
 * `options` may be NULL. */

typedef enum kiln_filter {
    KILN_FILTER_RAMP = 0,
    KILN_FILTER_SHEPP_LOGAN = 1,
    KILN_FILTER_COSINE = 2,
    KILN_FILTER_HAMMING = 3,
    KILN_FILTER_HANN = 4,
    KILN_FILTER_NONE = 5 /* for a sinogram that the caller has filtered */
} kiln_filter;

/* Lengths are in pixels. */
typedef struct kiln_radon_options {
    size_t struct_size;
    double spacing;           /* between detectors */
    double source_distance;   /* of a fan beam, from the image's centre; 0: a parallel beam */
    double detector_distance; /* of a fan beam, from the image's centre */
    kiln_filter filter;       /* of kiln_fbp and kiln_fbp_adjoint */
    kiln_backend backend;
    int32_t timeout_ms; /* the call's deadline */
    int32_t reserved;
    double offset; /* the rotation axis falls on detector (D - 1) / 2 + offset */
} kiln_radon_options;

#define KILN_RADON_OPTIONS_INIT \
    { sizeof(kiln_radon_options), 1.0, 0.0, 0.0, KILN_FILTER_RAMP, KILN_BACKEND_AUTO, KILN_FOREVER, 0, 0.0 }

/* These four block like kiln_run. */
KILN_API kiln_status kiln_radon(kiln_client *client, const kiln_tensor *image, const kiln_tensor *angles,
                                const kiln_radon_options *options, const kiln_tensor *sinogram);

/* The exact adjoint of kiln_radon, and so its gradient. */
KILN_API kiln_status kiln_backproject(kiln_client *client, const kiln_tensor *sinogram,
                                      const kiln_tensor *angles, const kiln_radon_options *options,
                                      const kiln_tensor *image);

/* Filtered backprojection, which reconstructs the image. */
KILN_API kiln_status kiln_fbp(kiln_client *client, const kiln_tensor *sinogram, const kiln_tensor *angles,
                              const kiln_radon_options *options, const kiln_tensor *image);

/* The exact adjoint of kiln_fbp, and so its gradient. */
KILN_API kiln_status kiln_fbp_adjoint(kiln_client *client, const kiln_tensor *image,
                                      const kiln_tensor *angles, const kiln_radon_options *options,
                                      const kiln_tensor *sinogram);

/* The same calls for kiln_submit. */
KILN_API kiln_status kiln_radon_call(kiln_client *client, const kiln_tensor *image, const kiln_tensor *angles,
                                     const kiln_radon_options *options, const kiln_tensor *sinogram,
                                     kiln_call **call);
KILN_API kiln_status kiln_backproject_call(kiln_client *client, const kiln_tensor *sinogram,
                                           const kiln_tensor *angles, const kiln_radon_options *options,
                                           const kiln_tensor *image, kiln_call **call);
KILN_API kiln_status kiln_fbp_call(kiln_client *client, const kiln_tensor *sinogram,
                                   const kiln_tensor *angles, const kiln_radon_options *options,
                                   const kiln_tensor *image, kiln_call **call);
KILN_API kiln_status kiln_fbp_adjoint_call(kiln_client *client, const kiln_tensor *image,
                                           const kiln_tensor *angles, const kiln_radon_options *options,
                                           const kiln_tensor *sinogram, kiln_call **call);

/* ---- Convolution: see docs/operators/convolution.md ----
 *
 * `x` is [N, C, H, W], `w` [K, C / groups, R, S], `bias` [K], and `y` [N, K, P, Q]. Results have the type of
 * `x`, and are written as the losses' are. `bias` and `options` may be NULL. */

/* Each pair is for the rows, then for the columns. */
typedef struct kiln_conv_options {
    size_t struct_size;
    int32_t stride[2];
    int32_t padding[2];
    int32_t dilation[2];
    int32_t groups;
    kiln_backend backend;
    int32_t timeout_ms; /* the call's deadline */
    bool tf32;          /* a GPU may round f32 operands to TF32, for its tensor cores */
    bool no_cudnn;      /* wide layers run on kiln's own kernels, even where cuDNN is installed */
    bool reserved[2];   /* fills the padding, so that a later field changes struct_size */
} kiln_conv_options;

#define KILN_CONV_OPTIONS_INIT                                                                               \
    {                                                                                                        \
        sizeof(kiln_conv_options), {1, 1}, {0, 0}, {1, 1}, 1, KILN_BACKEND_AUTO, KILN_FOREVER, false, false, \
        {                                                                                                    \
            false, false                                                                                     \
        }                                                                                                    \
    }

/* These two block like kiln_run. */
KILN_API kiln_status kiln_conv2d(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                                 const kiln_tensor *bias, const kiln_conv_options *options,
                                 const kiln_tensor *y);

/* The gradients of x, w and the bias, from that of y. One that is not wanted may be NULL. */
KILN_API kiln_status kiln_conv2d_backward(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                                          const kiln_tensor *dy, const kiln_conv_options *options,
                                          const kiln_tensor *dx, const kiln_tensor *dw,
                                          const kiln_tensor *db);

/* The same calls for kiln_submit. */
KILN_API kiln_status kiln_conv2d_call(kiln_client *client, const kiln_tensor *x, const kiln_tensor *w,
                                      const kiln_tensor *bias, const kiln_conv_options *options,
                                      const kiln_tensor *y, kiln_call **call);
KILN_API kiln_status kiln_conv2d_backward_call(kiln_client *client, const kiln_tensor *x,
                                               const kiln_tensor *w, const kiln_tensor *dy,
                                               const kiln_conv_options *options, const kiln_tensor *dx,
                                               const kiln_tensor *dw, const kiln_tensor *db,
                                               kiln_call **call);

#ifdef __cplusplus
}
#endif

#endif
