/* `kiln call` calls any method, with parameters from NAME=VALUE operands. */
#include "client/cli/command.h"
#include "client/cli/number.h"
#include "client/cli/print.h"
#include "client/cli/saving.h"
#include "client/cli/schema.h"
#include "client/cli/tensor_source.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static outcome add_tensor(parameters *request, const char *name, const char *text, array_need need) {
    parameter value = {.kind = PARAMETER_TENSOR};
    outcome status = *text == '@' ? tensor_source_read_file(name, text + 1, need, &value.tensor)
                                  : tensor_source_read(name, text, need, &value.tensor);
    return status == SUCCEEDED ? parameters_add(request, name, value) : status;
}

static bool parse_pair(const char *text, int64_t *pair) {
    numeral first;
    size_t length = strcspn(text, ",");
    if (!text[length] || length >= sizeof first.text)
        return false;
    snprintf(first.text, sizeof first.text, "%.*s", (int)length, text);
    return number_parse_integer(first.text, &pair[0]) && number_parse_integer(text + length + 1, &pair[1]);
}

static parameter scalar_of(const char *text) {
    int64_t integer, pair[2];
    double real;
    if (strcasecmp(text, "true") == 0 || strcasecmp(text, "false") == 0)
        return (parameter){.kind = PARAMETER_BOOL, .integer = strcasecmp(text, "true") == 0};
    if (number_parse_integer(text, &integer))
        return (parameter){.kind = PARAMETER_INTEGER, .integer = integer};
    if (parse_pair(text, pair))
        return (parameter){.kind = PARAMETER_PAIR, .pair = {pair[0], pair[1]}};
    if (number_parse_real(text, &real))
        return (parameter){.kind = PARAMETER_REAL, .real = real};
    return (parameter){.kind = PARAMETER_STRING, .string = text};
}

static outcome add_typed(parameters *request, const char *name, const char *type, const char *text) {
    if (strcmp(type, "string") == 0)
        return parameters_add(request, name, (parameter){.kind = PARAMETER_STRING, .string = text});
    if (strcmp(type, "values") == 0)
        return add_tensor(request, name, text, NEED_VALUES);
    if (strcmp(type, "labels") == 0)
        return add_tensor(request, name, text, NEED_LABELS);
    return MISUSE("%s: found the type \"%s\", expected values, labels or string", name, type);
}

static outcome widen(const char *name, array *tensor) {
    error err;
    return array_widen(tensor, &err) ? SUCCEEDED : FAILURE("%s: %s", name, err.message);
}

/* Converts a tensor to a type that the operator's schema lists for it. */
static outcome add_untyped(parameters *request, const command_line *line, const char *name,
                           const char *text) {
    schema method;
    outcome status = schema_find(line, line->operands[0], &method);
    if (status != SUCCEEDED)
        return status;
    bool takes_f64 = schema_takes(&method, name, KILN_F64),
         takes_floats = takes_f64 || schema_takes(&method, name, KILN_F32),
         takes_integers = schema_takes(&method, name, KILN_I64) || schema_takes(&method, name, KILN_I32);
    array_need values = strcmp(name, "boxes") == 0 ? NEED_BOXES : NEED_VALUES;
    status = add_tensor(request, name, text,
                        takes_floats == takes_integers ? NEED_EITHER
                        : takes_floats                 ? values
                                                       : NEED_LABELS);
    array *added = status == SUCCEEDED ? parameters_tensor(request, name) : NULL;
    return added && takes_f64 && !schema_takes(&method, name, added->layout.dtype) ? widen(name, added)
                                                                                   : status;
}

static bool is_true(const parameter *flag) {
    if (flag && flag->kind == PARAMETER_TENSOR)
        return array_value(&flag->tensor, 0) == 1;
    return flag && flag->kind == PARAMETER_BOOL && flag->integer;
}

/* Files of integers need two rules that involve other parameters. Log-probabilities saved as integers have
 * lost their fractions. A convolution's results have the type of x, which must not round a wider operand. */
static outcome check_integer_files(parameters *request) {
    const array *logits = parameters_tensor(request, "logits");
    if (logits && logits->was_integers && is_true(parameters_find(request, "normalized")))
        return FAILURE("logits: found integers beside normalized, expected log-probabilities as floats");
    array *x = parameters_tensor(request, "x");
    for (size_t i = 0; x && x->was_integers && x->layout.dtype == KILN_F32 && i < request->count; i++)
        if (request->items[i].kind == PARAMETER_TENSOR && request->items[i].tensor.layout.dtype == KILN_F64)
            return widen("x", x);
    return SUCCEEDED;
}

static outcome add_operand(parameters *request, const command_line *line, const char *operand) {
    const char *equals = strchr(operand, '=');
    if (!equals || equals == operand)
        return MISUSE("found \"%s\", expected NAME=VALUE", operand);
    char *name = strndup(operand, (size_t)(equals - operand));
    if (!name)
        return FAILURE("there is no memory for the command line");
    const char *text = equals + 1;
    bool is_tensor = *text == '@' || tensor_source_is_meant(text);
    char *colon = strchr(name, ':');
    if (colon)
        *colon = '\0';
    outcome status = colon       ? add_typed(request, name, colon + 1, text)
                     : is_tensor ? add_untyped(request, line, name, text)
                                 : parameters_add(request, name, scalar_of(text));
    free(name);
    return status;
}

static outcome run(const command_line *line) {
    if (line->operand_count == 0 || strchr(line->operands[0], '='))
        return MISUSE("a method is missing; `kiln info` lists them");
    parameters request = {0};
    exchange done = {0};
    outcome status = SUCCEEDED;
    for (size_t i = 1; i < line->operand_count && status == SUCCEEDED; i++)
        status = add_operand(&request, line, line->operands[i]);
    if (status == SUCCEEDED)
        status = check_integer_files(&request);
    if (status == SUCCEEDED)
        status = session_exchange(line, session_settings(line), line->operands[0], &request, &done);
    if (status == SUCCEEDED) {
        fprintf(stderr, "answered in %.3f ms (%s)\n", (double)done.round_trip_ns / 1e6, done.transport);
        status = saving_write(line, &done);
    }
    if (status == SUCCEEDED)
        (options_find(line, "json") ? print_json : print_text)(&done.result.data);
    exchange_free(&done);
    parameters_free(&request);
    return status;
}

const command call_command = {
    .name = "call",
    .summary = "any method, with tensors from and to .npy files",
    .synopsis = "METHOD [NAME=VALUE]... [OPTION]...",
    .description = "Calls any method that `kiln info` lists, and prints its result.\n"
                   "\n"
                   "  NAME=true, NAME=3, NAME=0.5, NAME=cpu   a flag, a number or a string\n"
                   "  NAME=2,1                                a pair of integers\n"
                   "  NAME=FILE.npy, NAME=@PATH               a tensor from a file; @- is standard input\n"
                   "  NAME='[[1, 2], [3, 4]]'                 a tensor from a list\n"
                   "  NAME:values=..., NAME:labels=...        a tensor converted to floats, or to integers\n"
                   "  NAME:string=...                         a string, whatever it looks like",
    .examples = "  kiln call nms boxes=boxes.npy scores=scores.npy iou_threshold=0.5 --save kept",
    .groups = {&tensor_options, &common_options},
    .run = run,
};
