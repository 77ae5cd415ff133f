# The timing loops that `python -m tests.bench` loads.
add_library(kiln_round_trip MODULE call_trip.c round_trip.c)
target_link_libraries(kiln_round_trip PRIVATE kiln)
