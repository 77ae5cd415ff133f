if(NOT KILN_HAVE_CUDA)
    return()
endif()

# The real daemon on the real GPU. Its own registry keeps the linker from taking that of kiln_kernels.
add_executable(kilnd_faulty ${PROJECT_SOURCE_DIR}/server/main.c registry.c fault_op.c fault_kernel.cu)
target_link_libraries(kilnd_faulty PRIVATE kiln_gpu kiln_server kiln_kernels)
