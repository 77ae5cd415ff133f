# Sets KILN_HAVE_CUDA, and enables the language where a toolkit is found.
set(KILN_HAVE_CUDA OFF)
if(NOT KILN_CUDA)
    return()
endif()

if(CMAKE_CUDA_COMPILER)
    set(KILN_NVCC ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
    set(KILN_NVCC $ENV{CUDACXX})
else()
    find_program(KILN_NVCC nvcc
        HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
        PATHS /usr/local/cuda /opt/cuda
        PATH_SUFFIXES bin)
endif()
if(NOT KILN_NVCC)
    message(STATUS "No CUDA toolkit in PATH, CUDA_HOME, CUDA_PATH or CUDAToolkit_ROOT: building for the CPU alone")
    return()
endif()

execute_process(COMMAND ${KILN_NVCC} --version OUTPUT_VARIABLE banner ERROR_QUIET)
if(NOT banner MATCHES "release ([0-9]+\\.[0-9]+)" OR CMAKE_MATCH_1 VERSION_LESS 11.8)
    message(WARNING "${KILN_NVCC} is not CUDA 11.8 or later: building for the CPU alone")
    return()
endif()

# The oldest GPU of each family runs code that the rest of that family also runs, so one build for each major
# version covers the toolkit's list.
set(architectures ${KILN_CUDA_ARCHITECTURES})
if(NOT architectures)
    execute_process(COMMAND ${KILN_NVCC} --list-gpu-code OUTPUT_VARIABLE listed ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+" known "${listed}")
    list(SORT known COMPARE NATURAL)
    set(newest 75)
    foreach(architecture ${known})
        if(architecture GREATER newest AND (architecture MATCHES "0$" OR architecture EQUAL 87))
            list(APPEND architectures ${newest}-real)
            set(newest ${architecture})
        endif()
    endforeach()
    list(APPEND architectures ${newest}) # with PTX, for GPUs that the toolkit does not know yet
endif()

set(CMAKE_CUDA_COMPILER ${KILN_NVCC})
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static) # loads the driver on demand, so kilnd starts where there is none
enable_language(CUDA)
message(STATUS "CUDA ${CMAKE_CUDA_COMPILER_VERSION}, for ${architectures}")

set(cuda_flags --fmad=false -lineinfo -Xcompiler=-Wall,-Wextra
               -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__)
if(KILN_WERROR)
    list(APPEND cuda_flags --Werror=all-warnings -Xcompiler=-Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
set(KILN_HAVE_CUDA ON)
