# Objects of their own, so that a test can link them against a failing allocator.
add_library(kiln_objects OBJECT
    lib/call.c lib/client.c lib/copying.c lib/destination.c lib/dispatch.c lib/errors.c lib/flight.c lib/host_memory.c
    lib/id_table.c lib/inbox.c lib/list.c lib/loss_options.c lib/losses.c lib/nms.c lib/nms_room.c lib/notifier.c
    lib/options.c lib/overload.c lib/reconnect.c lib/region.c lib/reply.c lib/result.c lib/tensor.c lib/transport.c lib/wait.c
    lib/conv.c lib/polling.c lib/radon.c lib/sending.c lib/typed_call.c lib/yolo.c
    lib/forks.c lib/reclaim.c)
target_include_directories(kiln_objects PUBLIC include)
target_link_libraries(kiln_objects PUBLIC kiln_proto Threads::Threads)

add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
target_include_directories(kiln PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>)
target_link_libraries(kiln PRIVATE kiln_objects)
target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_executable(kiln_example_ctc examples/ctc.c)
add_executable(kiln_example_nms examples/nms.c)
add_executable(kiln_demo examples/demo.c)
target_link_libraries(kiln_example_ctc PRIVATE kiln)
target_link_libraries(kiln_example_nms PRIVATE kiln)
target_link_libraries(kiln_demo PRIVATE kiln)

add_subdirectory(cli)

# The C++ compiler builds this one alone, as an application's would: nvcc has no part in it.
if(KILN_HAVE_CUDA)
    enable_language(CXX)
    find_library(KILN_CUDART cudart_static HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
    add_executable(kiln_example_cuda_tensor examples/cuda_tensor.cpp)
    target_include_directories(kiln_example_cuda_tensor SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
    target_link_libraries(kiln_example_cuda_tensor PRIVATE kiln ${KILN_CUDART} Threads::Threads ${CMAKE_DL_LIBS} rt)
endif()
