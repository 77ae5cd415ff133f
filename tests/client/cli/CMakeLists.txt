kiln_test(npy test_npy.c kiln_npy)
kiln_test(histogram "test_histogram.c;${PROJECT_SOURCE_DIR}/client/cli/histogram.c")

# The real daemon, on the mock GPU, with an operator that the command and the Python package do not know.
add_executable(kilnd_novel ${PROJECT_SOURCE_DIR}/server/main.c ${PROJECT_SOURCE_DIR}/tests/support/novel_op.c)
target_link_libraries(kilnd_novel PRIVATE kiln_mock_gpu kiln_server kiln_kernels)
