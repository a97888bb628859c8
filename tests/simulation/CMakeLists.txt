gradsum_test(simulation
  SOURCES cluster.cc collectives_test.cc faults.cc fiber.cc network.cc oracle.cc simulation.cc
          simulation_test.cc workload.cc ../checkpoint/memory_files.cc
  LIBRARIES gradsum::gradsum)
