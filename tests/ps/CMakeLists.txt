gradsum_test(ps
  SOURCES client_test.cc codec_test.cc copy_test.cc disk_test.cc offers_test.cc
          recent_changes_test.cc replication_test.cc shard_test.cc sharing_test.cc storage_test.cc tables_test.cc
  LIBRARIES gradsum::ps)
