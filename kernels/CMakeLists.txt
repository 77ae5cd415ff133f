file(GLOB host_sources CONFIGURE_DEPENDS registry.c */*.c */cpu/*.c)
file(GLOB cuda_sources CONFIGURE_DEPENDS */cuda/*.c */cuda/*.cu)

# The tests build the same sources once more, for the emulator.
set(KILN_KERNEL_SOURCES ${host_sources} ${cuda_sources} PARENT_SCOPE)

add_library(kiln_kernels STATIC ${host_sources})
target_link_libraries(kiln_kernels PUBLIC kiln_base Threads::Threads m)
if(KILN_HAVE_CUDA)
    target_sources(kiln_kernels PRIVATE ${cuda_sources})
    target_compile_definitions(kiln_kernels PUBLIC KILN_HAVE_CUDA)
endif()
