# Object libraries, so that a test can link them against a failing allocator.
foreach(layer core remote api)
    file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.c)
    add_library(kiln_client_${layer} OBJECT ${sources})
    target_sources(kiln_client_${layer} INTERFACE $<TARGET_OBJECTS:kiln_client_${layer}>)
endforeach()
target_include_directories(kiln_client_core PUBLIC include)
target_link_libraries(kiln_client_core PUBLIC kiln_base)
target_link_libraries(kiln_client_remote PUBLIC kiln_client_core kiln_proto Threads::Threads)
target_link_libraries(kiln_client_api PUBLIC kiln_client_core)
add_library(kiln_objects INTERFACE)
target_link_libraries(kiln_objects INTERFACE kiln_client_api kiln_client_remote)

add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
target_include_directories(kiln PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>)
target_link_libraries(kiln PRIVATE kiln_objects)
target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_subdirectory(cli)
