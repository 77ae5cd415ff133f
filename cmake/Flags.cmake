# The language standards, include folders and warnings that every target shares.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/proto/include)
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE> KILN_VERSION="${PROJECT_VERSION}")

# Results are defined to the bit, so no multiply and add may be fused.
set(host_flags -ffp-contract=off -Wall -Wextra -Wshadow -Wformat=2 -Wundef)
if(KILN_WERROR)
    list(APPEND host_flags -Werror)
endif()
if(KILN_SANITIZE)
    list(APPEND host_flags -fsanitize=${KILN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${KILN_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>"
                    "$<$<COMPILE_LANGUAGE:C>:-Wconversion;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla>")
