# The targets need clang and libFuzzer, and tests/stress/fuzz/run builds them. Other builds only list them, for the linter.
function(kiln_fuzzer name)
    cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "SOURCES;LIBRARIES")
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.c ${fuzzer_SOURCES})
    target_link_libraries(fuzz_${name} PRIVATE kiln_fuzz ${fuzzer_LIBRARIES})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_library(kiln_fuzz STATIC EXCLUDE_FROM_ALL fuzz.c message.c)
target_link_libraries(kiln_fuzz PUBLIC kiln_proto)

kiln_fuzzer(frame)
kiln_fuzzer(request SOURCES mutator.c request_run.c request_seeds.c LIBRARIES kiln_server kiln_kernels)
kiln_fuzzer(reply SOURCES mutator.c LIBRARIES kiln_objects)
kiln_fuzzer(npy LIBRARIES kiln_npy)
kiln_fuzzer(config LIBRARIES kiln_server)
