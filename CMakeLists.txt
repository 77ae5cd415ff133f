cmake_minimum_required(VERSION 3.18)
project(kiln VERSION 0.1.0 LANGUAGES C)

option(KILN_CUDA "Build the GPU backend where a CUDA toolkit is found" ON)
set(KILN_CUDA_ARCHITECTURES "" CACHE STRING "GPUs to build for, such as 90 or 80;86 (default: sm_75 and later)")
option(KILN_TESTS "Build the tests and the benchmark where cmocka and a C++ compiler are found" ON)
option(KILN_WERROR "Treat warnings as errors" OFF)
set(KILN_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
    message(FATAL_ERROR "kiln needs Linux: it shares memory through sealed memfds.")
endif()
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

# The public headers in one place, for programs built against this folder.
foreach(header proto/include/kiln/types.h client/include/kiln/kiln.h)
    get_filename_component(name ${header} NAME)
    configure_file(${header} include/kiln/${name} COPYONLY)
endforeach()

add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(server)
add_subdirectory(client)
if(KILN_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
