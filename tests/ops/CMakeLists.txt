add_library(kiln_nms_tests OBJECT test_nms.c harness.c nms_case.c nms_reference.c)
target_link_libraries(kiln_nms_tests PUBLIC deps::cmocka kiln_server)

add_executable(test_nms)
target_link_libraries(test_nms PRIVATE kiln_nms_tests kiln_gpu kiln_kernels)
add_test(NAME nms_cpu COMMAND test_nms cpu 100)
add_test(NAME nms_gpu COMMAND test_nms cuda 100)
set_tests_properties(nms_gpu PROPERTIES SKIP_RETURN_CODE 77)

if(TARGET kiln_emulated_kernels)
    add_executable(test_nms_emulated)
    target_link_libraries(test_nms_emulated PRIVATE kiln_nms_tests kiln_mock_gpu kiln_emulated_kernels)
    add_test(NAME nms_emulated_kernels COMMAND test_nms_emulated cuda 20)
endif()
