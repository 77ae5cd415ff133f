/* kiln nms. */
#include "client/cli/command.h"
#include "client/cli/nms_request.h"
#include "client/cli/number.h"
#include "client/cli/present.h"
#include "client/cli/session.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { BOX_VALUES = 4 };

static void print_heading(const kiln_detections *kept, const char *box_format) {
    static const char *const corners[] = {"x1", "y1", "x2", "y2"}, *const sized[] = {"x", "y", "w", "h"},
                             *const centred[] = {"cx", "cy", "w", "h"};
    const char *const *names = strcmp(box_format, "xyxy") == 0   ? corners
                               : strcmp(box_format, "xywh") == 0 ? sized
                                                                 : centred;
    printf("%5s %8s %6s %13s", "image", "index", "class", "score");
    for (int i = 0; kept->boxes && i < BOX_VALUES; i++)
        printf(" %12s", names[i]);
    putchar('\n');
}

static void print_row(const kiln_detections *kept, int64_t image, int64_t row) {
    printf("%5" PRId64 " %8" PRId32 " %6" PRId32 " %13s", image, kept->indices[row], kept->classes[row],
           number_of_float(kept->scores[row]).text);
    for (int i = 0; kept->boxes && i < BOX_VALUES; i++)
        printf(" %12s", number_of_float(kept->boxes[row * BOX_VALUES + i]).text);
    putchar('\n');
}

static void print_table(const command_line *line, const kiln_detections *kept) {
    bool padded = options_find(line, "padded");
    print_heading(kept, options_text(line, "box-format", "xyxy"));
    for (int64_t image = 0, first = 0; image < kept->images; image++) {
        for (int64_t row = first; row < first + kept->counts[image]; row++)
            print_row(kept, image, row);
        first += padded ? kept->rows / kept->images : kept->counts[image];
    }
}

static outcome show(const command_line *line, const exchange *done) {
    const kiln_detections *kept;
    kiln_status found = kiln_nms_result(done->call, &kept);
    if (found != KILN_OK)
        return CALL_FAILURE(found);
    int64_t total = 0;
    for (int64_t image = 0; image < kept->images; image++)
        total += kept->counts[image];
    fprintf(stderr, "kept %" PRId64 " in %.3f ms (%s)\n", total, (double)done->round_trip_ns / 1e6,
            done->transport);

    if (options_find(line, "json"))
        return present_result(line, done->call);
    outcome status = present_files(line, done->call);
    if (status == SUCCEEDED)
        print_table(line, kept);
    return status;
}

static outcome run(const command_line *line) {
    if (line->operand_count != 2)
        return MISUSE("expected two files, BOXES and SCORES, and found %zu", line->operand_count);
    if (!options_find(line, "iou"))
        return MISUSE("--iou is required, as in --iou 0.5");
    parameters request = {0};
    exchange done = {0};
    outcome status = nms_request_read(line, &request);
    if (status == SUCCEEDED)
        status = session_exchange(line, "nms", &request, &done);
    if (status == SUCCEEDED)
        status = show(line, &done);
    kiln_call_free(done.call);
    parameters_free(&request);
    return status;
}

const command nms_command = {
    .name = "nms",
    .summary = "non-maximum suppression on .npy files",
    .synopsis = "BOXES SCORES --iou T [OPTION]...",
    .description = "Prints the boxes that non-maximum suppression keeps, each image's best first.\n"
                   "\n"
                   "BOXES is [N,4] with SCORES [N] or [N,C]; [B,N,4] with [B,N] or [B,N,C]; or\n"
                   "[B,N,C,4] with [B,N,C]. These and every TENSOR are a .npy file, - for standard\n"
                   "input, or a list such as '[0.3, 0.5]'. The time taken goes to standard error.",
    .examples = "  kiln nms boxes.npy scores.npy --iou 0.45 --score 0.05 --max-total 300",
    .groups = {&nms_options, &tensor_options, &common_options},
    .run = run,
};
