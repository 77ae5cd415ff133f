/* Chooses which boxes of one image a picture shows, and the frame around them. */
#ifndef KILN_CLI_PANEL_H
#define KILN_CLI_PANEL_H

#include "client/cli/nms_input.h"

typedef struct drawn_box {
    candidate box;
    outline shape;
    bool kept;
} drawn_box;

typedef struct panel {
    drawn_box *boxes; /* the kept boxes and then the dropped ones, each best first */
    size_t count;
    int64_t kept, dropped;             /* shown or not */
    int64_t not_finite, far, too_many; /* not shown */
    double low[2], high[2];
} panel;

/* Shows up to `max_boxes` boxes. The image's rows begin at `first_row`. Gives false without memory; free
 * `boxes` either way. */
bool panel_compose(const nms_input *input, const kiln_detections *kept, int64_t image, int64_t first_row,
                   size_t max_boxes, panel *made);

#endif
