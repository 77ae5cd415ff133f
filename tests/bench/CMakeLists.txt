# The timing loop that `python -m tests.bench` loads.
add_library(kiln_round_trip MODULE round_trip.c)
target_link_libraries(kiln_round_trip PRIVATE kiln)
