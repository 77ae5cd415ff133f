#include "client/cli/present.h"

#include "client/cli/print.h"
#include "client/cli/result.h"
#include "client/cli/saving.h"

static outcome present(const command_line *line, const char *method, kiln_call *call,
                       void (*print)(const msgpack_object *)) {
    msgpack_unpacked result;
    outcome status = result_decode(call, &result);
    if (status == SUCCEEDED)
        status = saving_write(line, method, &result);
    if (status == SUCCEEDED && print)
        print(&result.data);
    msgpack_unpacked_destroy(&result);
    return status;
}

outcome present_check(const command_line *line, const char *method, kiln_call *call) {
    msgpack_unpacked result;
    outcome status = result_decode(call, &result);
    if (status == SUCCEEDED)
        status = saving_check(line, method, &result);
    msgpack_unpacked_destroy(&result);
    return status;
}

outcome present_files(const command_line *line, const char *method, kiln_call *call) {
    return present(line, method, call, NULL);
}

outcome present_call(const command_line *line, const char *method, kiln_call *call) {
    return present(line, method, call, options_find(line, "json") ? print_json : print_text);
}
