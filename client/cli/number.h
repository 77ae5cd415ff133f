/* Numbers to and from text. */
#ifndef KILN_CLI_NUMBER_H
#define KILN_CLI_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

/* Each parser takes the whole of `text`, or fails. */
bool number_parse_integer(const char *text, int64_t *value);
bool number_parse_real(const char *text, double *value);

typedef struct numeral {
    char text[40];
} numeral;

/* Gives just enough digits to read back the same float64 or float32, or "Infinity", "-Infinity" or "NaN". */
numeral number_of_value(double value, bool is_f64);

/* Gives a size such as "256 MiB". */
numeral number_of_bytes(uint64_t bytes);

#endif
