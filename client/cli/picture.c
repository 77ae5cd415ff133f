#include "client/cli/picture.h"

#include "client/cli/npy_file.h"
#include "client/cli/number.h"
#include "client/cli/panel.h"

#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* These limits keep a file under 4 MiB. */
enum { MAX_IMAGES = 16, MAX_BOXES = 20000, MAX_LABELS = 30 };

/* These sizes are in pixels. A panel is a square field below its caption. */
enum { FIELD = 640, INSET = 20, GAP = 12, LINE = 16, CAPTION = 2 * LINE + 8, LABEL_WIDTH = 70 };
enum { PANEL_WIDTH = FIELD + GAP, PANEL_HEIGHT = CAPTION + FIELD + GAP };

typedef struct point {
    double x, y;
} point;

static const char *colour_of(int64_t label) {
    static const char *const colours[] = {"#1f6fd0", "#e06c00", "#1a9641", "#d7191c", "#8e44ad", "#00929c",
                                          "#d6338f", "#8c5a2b", "#7d8a00", "#34495e", "#b8900a"};
    return colours[(size_t)label % (sizeof colours / sizeof *colours)];
}

/* The ends are halved first, since the whole length can overflow. */
static double half_length(const panel *shown, int axis) {
    return shown->high[axis] / 2 - shown->low[axis] / 2;
}

/* Coordinates are scaled here, not in the SVG, since viewers work in single precision. */
static point in_field(const panel *shown, const double *corner) {
    double half_span = fmax(half_length(shown, 0), half_length(shown, 1)), at[2];
    for (int axis = 0; axis < 2; axis++) {
        double from_middle = corner[axis] / 2 - shown->low[axis] / 2 - half_length(shown, axis) / 2;
        at[axis] = FIELD / 2.0 + (half_span > 0 ? from_middle / half_span * (FIELD - 2 * INSET) : 0);
    }
    return (point){at[0], CAPTION + at[1]};
}

/* Gives enough digits to show an axis's length to four digits, however far it lies from the origin. */
static int digits_for(const panel *shown, int axis) {
    double farthest = fmax(fabs(shown->low[axis]), fabs(shown->high[axis]));
    double length = 2 * half_length(shown, axis);
    double needed = length > 0 ? 4 + ceil(log10(farthest / length)) : DBL_DIG;
    return (int)fmin(fmax(needed, 6), DBL_DECIMAL_DIG);
}

static void draw_box(FILE *file, const nms_input *input, const panel *shown, const drawn_box *drawn) {
    fprintf(file, "<polygon stroke=\"%s\" points=\"", colour_of(drawn->box.label));
    for (int corner = 0; corner < 4; corner++) {
        point at = in_field(shown, drawn->shape.corners[corner]);
        fprintf(file, "%s%.1f,%.1f", corner > 0 ? " " : "", at.x, at.y);
    }
    numeral score;
    if (input->has_f64_scores)
        score = number_of_value(drawn->box.score, true);
    else
        snprintf(score.text, sizeof score.text, "%.4g", drawn->box.score);
    fprintf(file, "\"><title>box %" PRId64 ", class %" PRId64 ", score %s</title></polygon>\n",
            drawn->box.slot / input->boxes_per_index, drawn->box.label, score.text);
}

static void draw_label(FILE *file, const panel *shown, const drawn_box *drawn) {
    point top = in_field(shown, drawn->shape.corners[0]);
    for (int corner = 1; corner < 4; corner++) {
        point at = in_field(shown, drawn->shape.corners[corner]);
        if (at.y < top.y || (at.y == top.y && at.x < top.x))
            top = at;
    }
    fprintf(file, "<text x=\"%.1f\" y=\"%.1f\" fill=\"%s\">%" PRId64 ": %.2g</text>\n",
            fmin(top.x, FIELD - LABEL_WIDTH), top.y - 5, colour_of(drawn->box.label), drawn->box.label,
            drawn->box.score);
}

static void draw_caption(FILE *file, const panel *shown, int64_t image) {
    fprintf(file, "<text y=\"%d\">image %" PRId64 ": %" PRId64 " kept, %" PRId64 " dropped", LINE, image,
            shown->kept, shown->dropped);
    for (int axis = 0; axis < 2 && shown->count > 0; axis++) {
        int digits = digits_for(shown, axis);
        fprintf(file, "%s %.*g to %.*g", axis == 0 ? "; x" : ", y", digits, shown->low[axis], digits,
                shown->high[axis]);
    }
    fputs("</text>\n", file);

    const int64_t counts[] = {shown->too_many, shown->far, shown->not_finite};
    static const char *const causes[] = {"of the lowest scores", "too far or too large", "not finite"};
    strbuf left_out = {0};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        if (counts[i] > 0)
            strbuf_append(&left_out, "%s%" PRId64 " %s", *left_out.text ? ", " : "", counts[i], causes[i]);
    if (*left_out.text) {
        fprintf(file, "<text y=\"%d\">not drawn: %s</text>\n", 2 * LINE, left_out.text);
        fprintf(stderr, "image %" PRId64 ": not drawn: %s\n", image, left_out.text);
    }
}

/* The best boxes are drawn last, and so on top. */
static void draw_panel(FILE *file, const nms_input *input, const panel *shown) {
    size_t kept = 0;
    while (kept < shown->count && shown->boxes[kept].kept)
        kept++;
    fprintf(file, "<rect y=\"%d\" width=\"%d\" height=\"%d\" fill=\"none\" stroke=\"#bbb\"/>\n", CAPTION,
            FIELD, FIELD);
    /* A crowd of dropped boxes must not add up to the colour of a kept one. */
    fputs("<g class=\"dropped\" fill=\"none\" opacity=\"0.3\" stroke-opacity=\"0.6\">\n", file);
    for (size_t i = shown->count; i-- > kept;)
        draw_box(file, input, shown, &shown->boxes[i]);
    fprintf(file, "</g>\n<g class=\"kept\" fill=\"none\" stroke-width=\"%s\">\n",
            kept > MAX_LABELS ? "1.2" : "2.5");
    for (size_t i = kept; i-- > 0;)
        draw_box(file, input, shown, &shown->boxes[i]);
    fputs("</g>\n<g class=\"labels\" font-weight=\"bold\">\n", file);
    for (size_t i = kept < MAX_LABELS ? kept : MAX_LABELS; i-- > 0;)
        draw_label(file, shown, &shown->boxes[i]);
    fputs("</g>\n", file);
}

static void draw_legend(FILE *file, int y, int64_t images_left_out) {
    fprintf(file, "<text x=\"%d\" y=\"%d\">Bold: kept. Faint: dropped. A label gives class and score.", GAP,
            y);
    if (images_left_out > 0) {
        fprintf(file, " Not drawn: %" PRId64 " more images.", images_left_out);
        fprintf(stderr, "not drawn: %" PRId64 " more images\n", images_left_out);
    }
    fputs("</text>\n", file);
}

/* Gives false without memory. */
static bool draw(FILE *file, const nms_input *input, const kiln_detections *kept) {
    int images = kept->images < MAX_IMAGES ? (int)kept->images : MAX_IMAGES, across = 1;
    while (across * across < images)
        across++;
    int width = GAP + across * PANEL_WIDTH,
        height = (images + across - 1) / across * PANEL_HEIGHT + LINE + GAP;
    fprintf(
        file,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
        "font-family=\"sans-serif\" font-size=\"12\" stroke-linejoin=\"round\" stroke-linecap=\"round\">\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
        width, height, width, height);
    int64_t first_row = 0;
    for (int image = 0; image < images; first_row += nms_input_rows_of(input, kept, image++)) {
        panel shown;
        bool composed = panel_compose(input, kept, image, first_row, (size_t)(MAX_BOXES / images), &shown);
        if (composed) {
            fprintf(file, "<g class=\"image\" transform=\"translate(%d %d)\">\n",
                    GAP + image % across * PANEL_WIDTH, image / across * PANEL_HEIGHT);
            draw_caption(file, &shown, image);
            draw_panel(file, input, &shown);
            fputs("</g>\n", file);
        }
        free(shown.boxes);
        if (!composed)
            return false;
    }
    draw_legend(file, height - GAP, kept->images - images);
    fputs("</svg>\n", file);
    return true;
}

outcome picture_save(const char *path, const nms_input *input, const kiln_detections *kept) {
    if (npy_file_was_loaded(AT_FDCWD, path))
        return FAILURE("--svg: %s is one of the inputs, and nothing was saved; choose another file", path);
    FILE *file = fopen(path, "w");
    if (!file)
        return FAILURE("--svg: %s cannot be created: %s", path, strerror(errno));
    bool written = draw(file, input, kept) && fflush(file) == 0 && !ferror(file);
    int cause = errno;
    if (fclose(file) == 0 && written)
        return SUCCEEDED;
    return FAILURE("--svg: %s cannot be written: %s", path, strerror(written ? errno : cause));
}
