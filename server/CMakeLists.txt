# Links neither the kernels nor a GPU's table, so that the tests can bring their own.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/(main|device_cuda|device_no_cuda)\\.c$")
add_library(kiln_server STATIC ${sources})
target_link_libraries(kiln_server PUBLIC kiln_proto deps::libuv deps::libsystemd deps::inih Threads::Threads m)

add_library(kiln_gpu STATIC)
if(KILN_HAVE_CUDA)
    target_sources(kiln_gpu PRIVATE device_cuda.c)
    target_include_directories(kiln_gpu SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
else()
    target_sources(kiln_gpu PRIVATE device_no_cuda.c)
endif()
target_link_libraries(kiln_gpu PUBLIC kiln_server)

add_executable(kilnd main.c)
target_link_libraries(kilnd PRIVATE kiln_gpu kiln_server kiln_kernels)
