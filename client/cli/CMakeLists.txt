# The .npy reader does no I/O, so that tests can feed it bytes.
add_library(kiln_npy STATIC array.c npy.c npy_dictionary.c)
target_link_libraries(kiln_npy PUBLIC kiln_base m)

add_executable(kiln_command
    bench_report.c command_bench.c command_call.c command_health.c command_nms.c command_status.c
    command_tune.c complain.c help.c histogram.c manifest.c list_literal.c load.c load_client.c main.c nms_request.c
    npy_file.c number.c nms_input.c options.c panel.c parameters.c picture.c print.c result.c saving.c
    scene.c schema.c session.c tensor_source.c)
target_link_libraries(kiln_command PRIVATE kiln kiln_npy kiln_proto Threads::Threads)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)
