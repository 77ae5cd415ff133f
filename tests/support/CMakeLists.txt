add_library(kiln_mock_gpu STATIC mock_gpu.c)
target_link_libraries(kiln_mock_gpu PUBLIC kiln_engine)
