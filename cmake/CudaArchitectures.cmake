# Chooses the GPU architectures to build for, among those that KILN_NVCC knows.

# The toolkit's architectures that kiln supports, oldest first.
function(kiln_known_architectures result)
    execute_process(COMMAND ${KILN_NVCC} --list-gpu-code OUTPUT_VARIABLE listed ERROR_QUIET)
    string(REGEX MATCHALL "[0-9]+" known "${listed}")
    list(FILTER known INCLUDE REGEX "^(75|[89].|...)$")
    list(REMOVE_DUPLICATES known)
    list(SORT known COMPARE NATURAL)
    set(${result} ${known} PARENT_SCOPE)
endfunction()

# A GPU runs the code of the oldest one with its major version, so one build covers a family. Jetson Orin (87) is
# the exception. The newest architecture also gets PTX, for GPUs that the toolkit does not know yet.
function(kiln_all_architectures result)
    kiln_known_architectures(families)
    list(FILTER families INCLUDE REGEX "^(75|87|.*0)$")
    list(POP_BACK families newest)
    list(TRANSFORM families APPEND -real)
    set(${result} ${families} ${newest} PARENT_SCOPE)
endfunction()

# For each GPU of this machine, the newest architecture that it can run. Each comes with PTX, which the driver
# compiles for a GPU that is newer than the toolkit.
function(kiln_present_architectures result)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                    OUTPUT_VARIABLE listed RESULT_VARIABLE status ERROR_QUIET)
    set(capabilities "")
    if(status EQUAL 0)
        string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${listed}")
    endif()
    kiln_known_architectures(known)
    list(REVERSE known)
    set(chosen "")
    foreach(capability ${capabilities})
        string(REPLACE "." "" present ${capability})
        foreach(architecture ${known})
            if(architecture LESS_EQUAL present)
                list(APPEND chosen ${architecture})
                break()
            endif()
        endforeach()
    endforeach()
    list(REMOVE_DUPLICATES chosen)
    set(${result} ${chosen} PARENT_SCOPE)
endfunction()
