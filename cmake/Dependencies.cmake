# Finds the libraries that kiln needs, as the targets deps::<name>.
find_package(Threads REQUIRED)

# kiln_find(<name> <header> <library names>...) defines the target deps::<name> if both are there.
function(kiln_find name header)
    find_path(${name}_INCLUDE_DIR ${header})
    find_library(${name}_LIBRARY NAMES ${ARGN} NAMES_PER_DIR)
    if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
        add_library(deps::${name} UNKNOWN IMPORTED)
        set_target_properties(deps::${name} PROPERTIES
            IMPORTED_LOCATION ${${name}_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
    endif()
endfunction()

kiln_find(libuv uv.h uv)
kiln_find(msgpack msgpack.h msgpack-c msgpackc) # renamed in version 6
kiln_find(libsystemd systemd/sd-daemon.h systemd)
kiln_find(inih ini.h inih)
kiln_find(cmocka cmocka.h cmocka)

foreach(name libuv msgpack libsystemd inih)
    if(NOT TARGET deps::${name})
        message(FATAL_ERROR "${name} is missing. On Debian or Ubuntu, ./run build installs it.")
    endif()
endforeach()
