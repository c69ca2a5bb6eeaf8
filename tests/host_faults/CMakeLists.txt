# A program of its own, as its tests take the place of flock(), fsync() and operator new.
torchtally_add_tests(host_fault_tests)
