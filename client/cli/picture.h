/* An SVG of the kept boxes over the dropped ones, with a panel for each image. */
#ifndef KILN_CLI_PICTURE_H
#define KILN_CLI_PICTURE_H

#include "client/cli/nms_input.h"

/* The result must have passed nms_input_fits. */
outcome picture_save(const char *path, const nms_input *input, const kiln_detections *kept);

#endif
