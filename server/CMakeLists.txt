# Links neither the kernels nor a GPU's table, so that the tests can bring their own.
file(GLOB sources CONFIGURE_DEPENDS *.c */*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(kiln_server STATIC ${sources})
target_link_libraries(kiln_server PUBLIC kiln_engine kiln_proto deps::libuv deps::libsystemd deps::inih Threads::Threads m)

add_executable(kilnd main.c)
target_link_libraries(kilnd PRIVATE kiln_gpu kiln_server kiln_kernels)
