add_library(client_harness STATIC harness.c mock.c)
target_include_directories(client_harness PUBLIC ${PROJECT_SOURCE_DIR}/client/include)
target_link_libraries(client_harness PUBLIC kiln_proto deps::cmocka Threads::Threads)

foreach(topic requests replies resending waiting)
    kiln_test(client_${topic} test_${topic}.c client_harness kiln)
endforeach()
kiln_test(client_peer_user test_peer_user.c client_harness kiln_objects)
target_link_options(test_client_peer_user PRIVATE LINKER:--wrap=getsockopt)

kiln_test(client_header test_header.cpp kiln)
target_compile_options(test_client_header PRIVATE -Wpedantic)
add_test(NAME client_library COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJDUMP=${CMAKE_OBJDUMP}
    -DLIBRARY=$<TARGET_FILE:kiln> -DHEADER=${PROJECT_SOURCE_DIR}/client/include/kiln/kiln.h
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check_library.cmake)
