# What the operators share with the wire format; needs no msgpack.
add_library(kiln_base STATIC host_limits.c layout.c polling.c status.c symbols.c)
target_link_libraries(kiln_base PUBLIC ${CMAKE_DL_LIBS})

add_library(kiln_proto STATIC address.c descriptor.c frame.c message_buffer.c schema_writer.c untouched.c value.c writer.c)
target_link_libraries(kiln_proto PUBLIC kiln_base deps::msgpack)
