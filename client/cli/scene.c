#include "client/cli/scene.h"

#include "client/cli/nms_request.h"

enum { BOXES_PER_OBJECT = 12, FRAME_PIXELS = 640, ROTATED_VALUES = 5 };

const option_group scene_options = {
    "Generated scene",
    (const option[]){
        {"scene-images", OPTION_INTEGER, "B", "default 1", .min = 1, .max = 65536},
        {"scene-boxes", OPTION_INTEGER, "N", "in each image (default 300)", .min = 1, .max = 1e8},
        {"scene-classes", OPTION_INTEGER, "C", "default 1", .min = 1, .max = 65536},
        {0},
    }};

typedef struct object {
    float centre[2], size[2];
    int64_t class;
} object;

/* A linear congruential generator, of which only the top bits are used. */
static float random_between(uint64_t *state, float low, float high) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return low + (high - low) * (float)(*state >> 40) * 0x1p-24F;
}

static object random_object(uint64_t *state, int64_t classes) {
    object made = {.class = (int64_t)random_between(state, 0, (float)classes) % classes};
    for (int axis = 0; axis < 2; axis++) {
        made.centre[axis] = random_between(state, 0, FRAME_PIXELS);
        made.size[axis] = random_between(state, 20, 120);
    }
    return made;
}

/* Turns corners into a rotated box. The boxes of one object get similar angles. */
static void turn_corners(float *box, const object *seen, uint64_t *state) {
    for (int axis = 0; axis < 2; axis++) {
        box[2 + axis] -= box[axis];
        box[axis] += box[2 + axis] / 2;
    }
    box[4] = seen->centre[0] / 100 + random_between(state, -0.1F, 0.1F);
}

/* Boxes crowd around objects, and score well only in their object's class. */
static void fill(float *corners, float *scores, int64_t boxes, int64_t classes, int64_t values) {
    uint64_t state = 1;
    object seen = {0};
    for (int64_t box = 0; box < boxes; box++, corners += values) {
        if (box % BOXES_PER_OBJECT == 0)
            seen = random_object(&state, classes);
        for (int side = 0; side < 4; side++) {
            float reach = seen.size[side % 2] * random_between(&state, 0.35F, 0.65F);
            corners[side] = seen.centre[side % 2] + (side < 2 ? -reach : reach);
        }
        if (values == ROTATED_VALUES)
            turn_corners(corners, &seen, &state);
        for (int64_t class = 0; class < classes; class ++)
            *scores++ = random_between(&state, 0, class == seen.class ? 1 : 0.01F);
    }
}

static outcome add_zeros(parameters *request, const char *name, int rank, const int64_t *shape,
                         float **data) {
    parameter value = {.kind = PARAMETER_TENSOR};
    error err;
    if (!array_create(KILN_F32, rank, shape, &value.tensor, &err))
        return FAILURE("the scene's %s: %s; ask for a smaller one", name, err.message);
    *data = value.tensor.data;
    return parameters_add(request, name, value);
}

outcome scene_generate(const command_line *line, parameters *request) {
    int64_t images = options_integer(line, "scene-images", 1),
            boxes = options_integer(line, "scene-boxes", 300),
            classes = options_integer(line, "scene-classes", 1);
    int64_t values = nms_request_box_format(line) == KILN_CXCYWHA ? ROTATED_VALUES : 4;
    int score_rank = classes == 1 && options_find(line, "return-parents") ? 2 : 3;
    float *corners, *scores;
    outcome status = add_zeros(request, "boxes", 3, (int64_t[]){images, boxes, values}, &corners);
    if (status == SUCCEEDED)
        status = add_zeros(request, "scores", score_rank, (int64_t[]){images, boxes, classes}, &scores);
    if (status == SUCCEEDED)
        fill(corners, scores, images * boxes, classes, values);
    return status;
}
