# The engine links neither the kernels nor a GPU's device table, so that the tests can bring their own.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "_cuda\\.c$")
add_library(kiln_engine STATIC ${sources})
target_link_libraries(kiln_engine PUBLIC kiln_base Threads::Threads m)
# The linker then takes the registry from the kernels wherever they stand on its command line.
target_link_options(kiln_engine INTERFACE LINKER:--undefined=op_registry)

add_library(kiln_gpu STATIC)
if(KILN_HAVE_CUDA)
    target_sources(kiln_gpu PRIVATE device_cuda.c guest_cuda.c)
    target_include_directories(kiln_gpu SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
else()
    target_sources(kiln_gpu PRIVATE device_no_cuda.c guest_no_cuda.c)
endif()
target_link_libraries(kiln_gpu PUBLIC kiln_engine)
