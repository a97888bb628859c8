gradsum_test(tape SOURCES gradient_test.cc tape_test.cc LIBRARIES gradsum::tape)
