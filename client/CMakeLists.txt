# Objects of their own, so that a test can link them against a failing allocator.
file(GLOB sources CONFIGURE_DEPENDS core/*.c remote/*.c api/*.c)
add_library(kiln_objects OBJECT ${sources})
target_include_directories(kiln_objects PUBLIC include)
target_link_libraries(kiln_objects PUBLIC kiln_proto Threads::Threads)

add_library(kiln SHARED)
add_library(kiln::kiln ALIAS kiln)
target_include_directories(kiln PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto/include>)
target_link_libraries(kiln PRIVATE kiln_objects)
target_link_options(kiln PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(kiln PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

add_subdirectory(cli)
