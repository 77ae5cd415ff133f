#include "client/cli/present.h"

#include "client/cli/print.h"
#include "client/cli/result.h"

static outcome present(const command_line *line, kiln_call *call, void (*print)(const msgpack_object *)) {
    const char *folder = options_text(line, "save", NULL);
    msgpack_unpacked result;
    outcome status = result_decode(call, &result);
    if (status == SUCCEEDED && folder)
        status = result_save(&result, folder);
    if (status == SUCCEEDED && print)
        print(&result.data);
    msgpack_unpacked_destroy(&result);
    return status;
}

outcome present_files(const command_line *line, kiln_call *call) {
    return present(line, call, NULL);
}

outcome present_result(const command_line *line, kiln_call *call) {
    return present(line, call, options_find(line, "json") ? print_json : print_text);
}
