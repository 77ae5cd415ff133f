#include "client/cli/number.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_all_of(const char *text, const char *end) {
    return end != text && *end == '\0' && !isspace((unsigned char)*text);
}

bool number_parse_integer(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return is_all_of(text, end) && errno == 0;
}

bool number_parse_real(const char *text, double *value) {
    char *end;
    *value = strtod(text, &end);
    return is_all_of(text, end);
}

/* Most readers of JSON parse a double and narrow it, which can round differently from strtof. */
static bool reads_back(const char *text, double value, bool single) {
    double parsed = strtod(text, NULL);
    return single ? (float)parsed == (float)value && strtof(text, NULL) == (float)value : parsed == value;
}

numeral number_of_value(double value, bool is_f64) {
    if (isnan(value))
        return (numeral){"NaN"};
    if (isinf(value))
        return value < 0 ? (numeral){"-Infinity"} : (numeral){"Infinity"};
    numeral written;
    int digits = is_f64 ? DBL_DIG : FLT_DIG, length;
    do
        length = snprintf(written.text, sizeof written.text, "%.*g", digits++, value);
    while (digits <= DBL_DECIMAL_DIG && !reads_back(written.text, value, !is_f64));
    /* Without a point, -0 would be read as the integer 0. */
    if (!strpbrk(written.text, ".e"))
        memcpy(written.text + length, ".0", sizeof ".0");
    return written;
}

numeral number_of_bytes(uint64_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = bytes == 0 ? 0 : (size_t)(63 - __builtin_clzll(bytes)) / 10;
    numeral written;
    snprintf(written.text, sizeof written.text, "%.4g %s", ldexp((double)bytes, -10 * (int)unit),
             units[unit]);
    return written;
}
