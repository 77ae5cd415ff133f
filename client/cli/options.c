#include "client/cli/options.h"

#include "client/cli/number.h"
#include "client/cli/tensor_source.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool spells(const char *name, const char *word, size_t length) {
    if (!name || strlen(name) != length)
        return false;
    for (size_t i = 0; i < length; i++)
        if ((name[i] == '_' ? '-' : name[i]) != (word[i] == '_' ? '-' : word[i]))
            return false;
    return true;
}

/* Abbreviations are not accepted, since a new option would break the scripts that use them. */
static const option *look_up(const option_group *const *groups, const char *word, size_t length) {
    for (; *groups; groups++)
        for (const option *row = (*groups)->options; row->name; row++)
            if (spells(row->name, word, length) || spells(row->parameter, word, length))
                return row;
    return NULL;
}

static bool is_among(const char *choices, const char *text) {
    for (size_t length;; choices += length + 1) {
        length = strcspn(choices, "|");
        if (strlen(text) == length && memcmp(choices, text, length) == 0)
            return true;
        if (choices[length] == '\0')
            return false;
    }
}

/* Spells out the one element of a list or a file, with all its digits. */
static outcome read_element(const setting *given, numeral *element) {
    strbuf name = {"--"};
    strbuf_append(&name, "%s", given->option->name);
    array tensor;
    outcome status = tensor_source_read(name.text, given->text, NEED_EITHER, &tensor);
    if (status != SUCCEEDED)
        return status;
    if (layout_elements(&tensor.layout) != 1)
        status = MISUSE("%s: found the shape %s, expected one number", name.text,
                        layout_shape_text(&tensor.layout).text);
    else if (tensor.layout.dtype == KILN_I64)
        snprintf(element->text, sizeof element->text, "%" PRId64, *(const int64_t *)tensor.data);
    else
        snprintf(element->text, sizeof element->text, "%.17g", array_value(&tensor, 0));
    array_free(&tensor);
    return status;
}

static outcome read_number(setting *given) {
    const option *row = given->option;
    bool whole = row->kind == OPTION_INTEGER;
    numeral element;
    const char *text = given->text;
    if (tensor_source_is_meant(text)) {
        outcome status = read_element(given, &element);
        if (status != SUCCEEDED)
            return status;
        text = element.text;
    }
    if (number_parse_real(text, &given->real) && given->real >= row->min && given->real <= row->max &&
        (!whole || number_parse_integer(text, &given->integer)))
        return SUCCEEDED;
    const char *kind = whole ? "a whole number" : "a number";
    if (isfinite(row->max))
        return MISUSE("--%s: found \"%s\", expected %s from %.15g to %.15g", row->name, text, kind, row->min,
                      row->max);
    if (isfinite(row->min))
        return MISUSE("--%s: found \"%s\", expected %s of at least %.15g", row->name, text, kind, row->min);
    return MISUSE("--%s: found \"%s\", expected %s", row->name, text, kind);
}

static outcome read_value(setting *given) {
    const option *row = given->option;
    if (row->kind == OPTION_FLAG)
        return given->text ? MISUSE("--%s takes no value", row->name) : SUCCEEDED;
    if (!given->text || *given->text == '\0')
        return MISUSE("--%s needs a value: --%s %s", row->name, row->name, row->placeholder);
    if (row->kind == OPTION_CHOICE && !is_among(row->placeholder, given->text))
        return MISUSE("--%s: found \"%s\", expected one of %s", row->name, given->text, row->placeholder);
    return row->kind == OPTION_INTEGER || row->kind == OPTION_REAL ? read_number(given) : SUCCEEDED;
}

static bool is_long_option(const char *word) {
    return strncmp(word, "--", 2) == 0;
}

/* Moves `at` on if the value is a word of its own. */
static outcome read_option(const option_group *const *groups, char *const *words, size_t *at,
                           setting *given) {
    const char *word = words[*at], *next = words[*at + 1];
    size_t length = strcspn(word, "=");
    given->option = is_long_option(word) ? look_up(groups, word + 2, length - 2) : NULL;
    if (!given->option)
        return MISUSE("%.*s is not an option of this command", (int)length, word);
    if (word[length] == '=')
        given->text = word + length + 1;
    else if (given->option->kind != OPTION_FLAG && next && !is_long_option(next))
        given->text = words[++*at];
    return read_value(given);
}

outcome options_parse(const option_group *const *groups, char *const *words, command_line *line) {
    size_t count = 0;
    while (words[count])
        count++;
    *line = (command_line){.settings = calloc(count + 1, sizeof *line->settings),
                           .operands = calloc(count + 1, sizeof *line->operands)};
    if (!line->settings || !line->operands)
        return FAILURE("there is no memory for the command line");

    outcome status = SUCCEEDED;
    bool options_ended = false;
    for (size_t at = 0; at < count && status == SUCCEEDED; at++) {
        if (options_ended || words[at][0] != '-' || words[at][1] == '\0')
            line->operands[line->operand_count++] = words[at];
        else if (strcmp(words[at], "--") == 0)
            options_ended = true;
        else
            status = read_option(groups, words, &at, &line->settings[line->setting_count++]);
    }
    return status;
}

void options_free(command_line *line) {
    free(line->settings);
    free(line->operands);
}

const setting *options_find(const command_line *line, const char *name) {
    for (size_t i = line->setting_count; i-- > 0;)
        if (strcmp(line->settings[i].option->name, name) == 0)
            return &line->settings[i];
    return NULL;
}

const char *options_text(const command_line *line, const char *name, const char *otherwise) {
    const setting *given = options_find(line, name);
    return given ? given->text : otherwise;
}

int64_t options_integer(const command_line *line, const char *name, int64_t otherwise) {
    const setting *given = options_find(line, name);
    return given ? given->integer : otherwise;
}

double options_real(const command_line *line, const char *name, double otherwise) {
    const setting *given = options_find(line, name);
    return given ? given->real : otherwise;
}
