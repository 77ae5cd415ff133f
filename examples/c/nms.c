/* Suppresses the weaker of two overlapping boxes. Start kilnd first; both programs read KILN_SOCKET. */
#include <kiln/kiln.h>
#include <stdio.h>

int main(void) {
    const float corners[3][4] = {{0, 0, 10, 10}, {1, 1, 11, 11}, {20, 20, 30, 30}};
    const float confidence[3] = {0.8F, 0.9F, 0.7F};
    kiln_tensor boxes = kiln_tensor_of(corners, KILN_F32, 2, (int64_t[]){3, 4});
    kiln_tensor scores = kiln_tensor_of(confidence, KILN_F32, 1, (int64_t[]){3});
    kiln_nms_options options = KILN_NMS_OPTIONS_INIT;
    options.iou_threshold = 0.5;

    kiln_client *client;
    const kiln_detections *kept;
    if (kiln_connect(NULL, &client) != KILN_OK ||
        kiln_nms(client, &boxes, &scores, &options, &kept) != KILN_OK) {
        fprintf(stderr, "%s\n", kiln_last_error());
        kiln_close(client);
        return 1;
    }
    for (int64_t row = 0; row < kept->rows; row++)
        printf("box %d, score %.2f\n", kept->indices[row], kept->scores[row]);
    kiln_detections_free(kept);
    kiln_close(client);
    return 0;
}
