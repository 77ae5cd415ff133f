/* Makes up a detector's raw output in shared memory, has kilnd reduce it to objects, and times that.
 * Given a folder, it leaves the scene there as boxes.npy and scores.npy, for `kiln nms`. */
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BOXES = 8400, CLASSES = 5, TIMED_RUNS = 201, IMAGE_SIDE = 640, DAEMON_START_MS = 30000 };

static const char *const class_names[CLASSES] = {"person", "bicycle", "car", "dog", "bus"};

typedef struct object {
    int class_index;
    float corners[4];
} object;

/* The cyclist and the bicycle overlap, and both are kept because their classes differ. */
static const object objects[] = {
    {0, {60, 210, 150, 470}},  {0, {250, 260, 370, 500}}, {1, {245, 320, 380, 540}},
    {2, {400, 330, 610, 450}}, {2, {170, 180, 270, 240}}, {3, {90, 480, 200, 580}},
    {4, {350, 60, 630, 270}},
};

enum { OBJECTS = sizeof objects / sizeof *objects };

typedef struct scene {
    float boxes[BOXES][4];
    float scores[BOXES][CLASSES];
} scene;

/* Gives a random number from 0 to 1, from a sequence that is the same on every machine. */
static float uniform(uint32_t *state) {
    *state = *state * 1664525U + 1013904223U;
    return (float)(*state >> 8) / (float)(1 << 24);
}

/* A box near the object, whose score falls as it strays. */
static void sight_object(const object *seen, float *box, float *scores, uint32_t *random) {
    float stray = uniform(random);
    for (int i = 0; i < 4; i++) {
        float side = seen->corners[2 + i % 2] - seen->corners[i % 2];
        box[i] = seen->corners[i] + (uniform(random) - 0.5F) * 0.2F * stray * side;
    }
    scores[seen->class_index] = (1 - 0.8F * stray) * (0.85F + 0.1F * uniform(random));
}

static void sight_background(float *box, uint32_t *random) {
    for (int i = 0; i < 2; i++) {
        float side = 10 + 100 * uniform(random);
        box[i] = (IMAGE_SIDE - side) * uniform(random);
        box[2 + i] = box[i] + side;
    }
}

static void generate(scene *raw) {
    uint32_t random = 1;
    for (int box = 0; box < BOXES; box++) {
        for (int class_index = 0; class_index < CLASSES; class_index++)
            raw->scores[box][class_index] = 0.1F * uniform(&random);
        if (box % 4 == 0)
            sight_object(&objects[box / 4 % OBJECTS], raw->boxes[box], raw->scores[box], &random);
        else
            sight_background(raw->boxes[box], &random);
    }
}

static kiln_status print_backends(kiln_client *client) {
    kiln_call *info;
    kiln_status status = kiln_call_create(client, "info", &info);
    if (status == KILN_OK)
        status = kiln_run(info);
    if (status == KILN_OK) {
        printf("kilnd's backends:");
        for (int i = 0;; i++) {
            char path[32];
            const char *backend;
            snprintf(path, sizeof path, "backends.%d", i);
            if (kiln_result_string(info, path, &backend) != KILN_OK)
                break;
            printf(" %s", backend);
        }
        printf("\n");
    }
    kiln_call_free(info);
    return status;
}

static void print_table(const kiln_detections *kept) {
    printf("%d boxes x %d classes of %d objects; NMS keeps %d:\n\n", BOXES, CLASSES, OBJECTS,
           kept->counts[0]);
    printf("%6s  %-8s %6s %7s %7s %7s %7s\n", "box", "class", "score", "x1", "y1", "x2", "y2");
    for (int64_t row = 0; row < kept->rows; row++) {
        const float *box = kept->boxes + 4 * row;
        uint32_t class_index = (uint32_t)kept->classes[row];
        printf("%6d  %-8s %6.3f %7.1f %7.1f %7.1f %7.1f\n", kept->indices[row],
               class_index < CLASSES ? class_names[class_index] : "?", kept->scores[row], box[0], box[1],
               box[2], box[3]);
    }
}

static double now_in_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static kiln_status suppress_and_time(kiln_client *client, const scene *raw) {
    kiln_tensor boxes = kiln_tensor_of(raw->boxes, KILN_F32, 2, (int64_t[]){BOXES, 4});
    kiln_tensor scores = kiln_tensor_of(raw->scores, KILN_F32, 2, (int64_t[]){BOXES, CLASSES});
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.iou_threshold = 0.45;
    options.score_threshold = 0.25;
    options.max_total = 300;
    options.return_boxes = true;

    double times[TIMED_RUNS];
    for (int run = 0; run < TIMED_RUNS; run++) {
        const kiln_detections *kept;
        double start = now_in_microseconds();
        kiln_status status = kiln_nms(client, &boxes, &scores, &options, &kept);
        times[run] = now_in_microseconds() - start;
        if (status != KILN_OK)
            return status;
        if (run == TIMED_RUNS - 1)
            print_table(kept);
        kiln_detections_free(kept);
    }
    qsort(times, TIMED_RUNS, sizeof *times, compare_times);
    printf("\nRound trip: %.0f microseconds, the median of %d.\n", times[TIMED_RUNS / 2], TIMED_RUNS);
    return KILN_OK;
}

static bool save_npy(const char *folder, const char *name, const void *values, int columns) {
    /* Version 1.0, and the length of the padded dictionary that follows. */
    static const char preamble[] = "\x93NUMPY\x01\x00\x76";
    char path[4096], dictionary[0x76];
    snprintf(path, sizeof path, "%s/%s.npy", folder, name);
    snprintf(dictionary, sizeof dictionary, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}",
             BOXES, columns);
    FILE *file = fopen(path, "wb");
    bool saved = file && fwrite(preamble, sizeof preamble, 1, file) == 1 &&
                 fprintf(file, "%-*s\n", (int)sizeof dictionary - 1, dictionary) > 0 &&
                 fwrite(values, sizeof(float) * (size_t)columns, BOXES, file) == BOXES;
    saved = file && fclose(file) == 0 && saved;
    if (!saved)
        perror(path);
    return saved;
}

static bool save_scene(const char *folder, const scene *raw) {
    return save_npy(folder, "boxes", raw->boxes, 4) && save_npy(folder, "scores", raw->scores, CLASSES);
}

int main(int argc, char **argv) {
    kiln_options options = KILN_OPTIONS_INIT;
    options.connect_ms = DAEMON_START_MS;
    kiln_client *client;
    kiln_region *region = NULL;
    kiln_status status = kiln_connect(&options, &client);
    if (status == KILN_OK)
        status = print_backends(client);
    if (status == KILN_OK)
        status = kiln_region_create(client, sizeof(scene), &region);
    if (status == KILN_OK) {
        generate(kiln_region_data(region));
        status = suppress_and_time(client, kiln_region_data(region));
    }
    if (status != KILN_OK)
        fprintf(stderr, "%s: %s\n", kiln_status_name(status), kiln_last_error());
    bool succeeded = status == KILN_OK && (argc < 2 || save_scene(argv[1], kiln_region_data(region)));
    kiln_region_free(region);
    kiln_close(client);
    return succeeded ? 0 : 1;
}
