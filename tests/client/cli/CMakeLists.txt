kiln_test(npy test_npy.c kiln_npy)
kiln_test(histogram "test_histogram.c;${PROJECT_SOURCE_DIR}/client/cli/histogram.c")
