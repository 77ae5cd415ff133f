#include "client/cli/nms_request.h"

#include "client/cli/session.h"

#include <math.h>
#include <string.h>

/* A new parameter of the method needs only its row here. */
static const option options[] = {
    {"iou", OPTION_REAL, "T", "drop a box that overlaps a kept one by more", .parameter = "iou_threshold",
     .min = 0, .max = 1},
    {"score", OPTION_REAL, "T", "a candidate needs a higher score", .parameter = "score_threshold",
     .min = -INFINITY, .max = INFINITY},
    {"class-thresholds", OPTION_VALUES, "TENSOR", "a --score for each class; inf drops the class",
     .parameter = "score_threshold"},
    {"classes", OPTION_LABELS, "TENSOR", "each box's class, with one score per box", .parameter = "classes"},
    {"objectness", OPTION_VALUES, "TENSOR", "multiplies each box's scores", .parameter = "objectness"},
    {"max-per-class", OPTION_INTEGER, "N", "keep at most N of each class in an image",
     .parameter = "max_per_class", .min = 0, .max = INFINITY},
    {"max-total", OPTION_INTEGER, "N", "keep at most N in an image", .parameter = "max_total", .min = 0,
     .max = INFINITY},
    {"box-format", OPTION_CHOICE, "xyxy|xywh|cxcywh", "default xyxy: two opposite corners",
     .parameter = "box_format"},
    {"best-class", OPTION_FLAG, NULL, "a box competes only in its best class", .parameter = "best_class"},
    {"class-agnostic", OPTION_FLAG, NULL, "kept boxes suppress those of every class",
     .parameter = "class_agnostic"},
    {"return-boxes", OPTION_FLAG, NULL, "add the kept boxes to the result", .parameter = "return_boxes"},
    {"padded", OPTION_FLAG, NULL, "give each image --max-total rows in JSON and files",
     .parameter = "padded"},
    {"backend", OPTION_CHOICE, "cpu|cuda", "default: the daemon's choice", .parameter = "backend"},
    {0},
};

const option_group nms_options = {"NMS", options};

static const char *const operand_names[] = {"boxes", "scores"};

enum { OPERAND_COUNT = sizeof operand_names / sizeof *operand_names };

outcome nms_request_read(const command_line *line, parameters *request) {
    if (options_find(line, "padded") && !options_find(line, "max-total"))
        return MISUSE("--padded needs --max-total");
    outcome status = parameters_add_options(request, line, &nms_options);
    if (status == SUCCEEDED)
        status = parameters_add_options(request, line, &common_options);
    for (size_t i = 0; i < line->operand_count && i < OPERAND_COUNT && status == SUCCEEDED; i++)
        status = parameters_add_tensor(request, operand_names[i], line->operands[i], NEED_VALUES);
    return status;
}

array_need nms_request_need(const char *name) {
    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (strcmp(operand_names[i], name) == 0)
            return NEED_VALUES;
    for (const option *row = options; row->name; row++)
        if (strcmp(row->parameter, name) == 0)
            return row->kind == OPTION_LABELS ? NEED_LABELS : NEED_VALUES;
    return NEED_EITHER;
}
