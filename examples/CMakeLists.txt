
gradsum_program(gradsum-minimal minimal.cc)
target_link_libraries(gradsum-minimal PRIVATE gradsum::gradsum)
add_subdirectory(train)
