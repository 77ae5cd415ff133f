# Objects of their own, so that a test can link them against a failing allocator.
add_library(kiln_objects OBJECT
    lib/call.c lib/client.c lib/dispatch.c lib/errors.c lib/flight.c lib/id_table.c lib/inbox.c lib/list.c
    lib/nms.c lib/notifier.c lib/options.c lib/reconnect.c lib/region.c lib/reply.c lib/result.c lib/tensor.c
    lib/transport.c lib/wait.c)
target_include_directories(kiln_objects PUBLIC include)
target_link_libraries(kiln_objects PUBLIC kiln_proto Threads::Threads)

add_library(kiln SHARED)
target_include_directories(kiln PUBLIC include ${PROJECT_SOURCE_DIR}/proto/include)
target_link_libraries(kiln PRIVATE kiln_objects)
target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_executable(kiln_example_nms examples/nms.c)
add_executable(kiln_demo examples/demo.c)
target_link_libraries(kiln_example_nms PRIVATE kiln)
target_link_libraries(kiln_demo PRIVATE kiln)

add_subdirectory(cli)
