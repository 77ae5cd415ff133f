# Each folder is a library that links only those before it. None links the kernels or a GPU's device table,
# so that the tests can bring their own.
function(kiln_server_layer folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    add_library(kiln_server_${folder} STATIC ${sources})
    target_link_libraries(kiln_server_${folder} PUBLIC ${ARGN})
endfunction()

kiln_server_layer(config kiln_engine kiln_proto deps::inih)
kiln_server_layer(observe kiln_server_config)
kiln_server_layer(sched kiln_server_observe deps::libuv deps::libsystemd)
kiln_server_layer(net kiln_server_sched)
kiln_server_layer(rpc kiln_server_net)
kiln_server_layer(report kiln_server_rpc)

add_library(kiln_server STATIC heap.c server.c signals.c)
target_link_libraries(kiln_server PUBLIC kiln_server_report)

add_executable(kilnd main.c)
target_link_libraries(kilnd PRIVATE kiln_gpu kiln_server kiln_kernels)
