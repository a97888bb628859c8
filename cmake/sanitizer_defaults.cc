// Linked into every program of a sanitized build, so that it behaves the same however it is
// started. Open MPI is not instrumented and leaks at exit. Each suppression needs one of its
// libraries on the reported stack, so leaks and races in gradsum's own code are still caught.

// NOLINTBEGIN(readability-identifier-naming): the sanitizers' run time chooses the names.
extern "C" {

// Running out of memory throws Error, and tests check that.
const char* __asan_default_options() { return "allocator_may_return_null=1"; }
const char* __tsan_default_options() { return "allocator_may_return_null=1"; }
const char* __ubsan_default_options() { return "print_stacktrace=1"; }

// A stack ends at the first frame with no frame pointer, so for Open MPI's vasprintf calls it never
// leaves the C library. gradsum does not call that function.
const char* __lsan_default_suppressions() {
  return "leak:libmpi.so\n"
         "leak:libopen-pal.so\n"
         "leak:libopen-rte.so\n"
         "leak:libpmix.so\n"
         "leak:libhwloc.so\n"
         "leak:libevent_core\n"
         "leak:/mca_*.so\n"
         "leak:vasprintf\n";
}
const char* __lsan_default_options() { return "print_suppressions=0"; }

// Any thread inside Open MPI may move another thread's message, ordered by atomics that
// ThreadSanitizer cannot see. Its own lock order does no harm, as gradsum enters it from one thread
// at a time.
const char* __tsan_default_suppressions() {
  return "race:libopen-pal.so\n"
         "race:libpmix.so\n"
         "race:/mca_*.so\n"
         "deadlock:/mca_*.so\n";
}

// Open MPI unloads its plug-ins before the leak check, which then could not name them.
int dlclose(void*) { return 0; }

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
