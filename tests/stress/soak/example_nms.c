/* Boxes lie in clusters. Within one they overlap by more than 0.7, and across two not at all, so what is kept
 * is the best box of each class in each cluster. */
#include "tests/stress/soak/example.h"

#include <string.h>

enum { MAX_BOXES = 900, MAX_CLUSTERS = 40, CLASSES = 3, PITCH = 100, SIDE = 60, JITTER = 3 };

static void shuffle(int *order, int count) {
    for (int i = 0; i < count; i++) {
        order[i] = i;
        int other = random_between(0, i);
        order[i] = order[other];
        order[other] = i;
    }
}

static void place_box(element *box, int cluster, float origin) {
    for (int axis = 0; axis < 2; axis++) {
        int corner = (axis ? cluster / 8 : cluster % 8) * PITCH + random_between(0, JITTER);
        box[axis].real = origin + (float)corner;
        box[axis + 2].real = origin + (float)(corner + SIDE);
    }
}

static void expect_kept(example *made, const int *kept, int count) {
    const element *boxes = made->inputs[0].values, *scores = made->inputs[1].values;
    const element *classes = made->inputs[2].values;
    element *indices_due = example_result(made, "indices", KILN_I32, SHAPE(count), 0);
    element *classes_due = example_result(made, "classes", KILN_I32, SHAPE(count), 0);
    element *scores_due = example_result(made, "scores", KILN_F32, SHAPE(count), 0);
    element *boxes_due = example_result(made, "boxes", KILN_F32, SHAPE(count, 4), 0);
    for (size_t i = 0; i < made->result_count; i++)
        made->results[i].capacity = made->inputs[0].layout.shape[0];
    example_result(made, "counts", KILN_I32, SHAPE(1), 0)->integer = count;
    for (size_t row = 0; row < (size_t)count; row++) {
        indices_due[row].integer = kept[row];
        classes_due[row] = classes[kept[row]];
        scores_due[row] = scores[kept[row]];
        memcpy(&boxes_due[4 * row], &boxes[4 * (size_t)kept[row]], 4 * sizeof *boxes);
    }
}

void make_nms(example *made) {
    int count = made->large ? random_between(600, MAX_BOXES) : random_between(0, 32);
    int clusters = random_between(1, made->large ? MAX_CLUSTERS : 6);
    float origin = (made->marked ? MARK : 0) + (float)random_between(0, 100000);
    element *boxes = example_input(made, "boxes", KILN_F32, SHAPE(count, 4));
    element *scores = example_input(made, "scores", KILN_F32, SHAPE(count));
    element *classes = example_input(made, "classes", KILN_I32, SHAPE(count));

    int best_first[MAX_BOXES], kept[MAX_CLUSTERS * CLASSES], kept_count = 0;
    bool taken[MAX_CLUSTERS][CLASSES] = {0};
    shuffle(best_first, count);
    for (int rank = 0; rank < count; rank++) {
        int box = best_first[rank], cluster = random_between(0, clusters - 1);
        int label = classes[box].integer = random_between(0, CLASSES - 1);
        scores[box].real = origin + (float)(count - rank);
        place_box(&boxes[4 * (size_t)box], cluster, origin);
        if (!taken[cluster][label])
            kept[kept_count++] = box;
        taken[cluster][label] = true;
    }
    expect_kept(made, kept, kept_count);
}
