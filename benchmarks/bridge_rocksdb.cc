#include <gradsum/gradsum.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/write_batch.h>

#include <cmath>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "benchmarks/bridge.h"

// The peer of the disk tier: a table whose rows, each with its Adagrad sums, are in RocksDB.

namespace gradsum::bench {
namespace {

void require(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

/// The memtables have a share of the memory, and the block cache, with the indexes and filters, the
/// rest. The page cache is bypassed.
rocksdb::Options options_for(std::size_t memory_bytes, double memtable_share) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  options.use_direct_reads = options.use_direct_io_for_flush_and_compaction = true;
  options.max_write_buffer_number = 2;
  options.write_buffer_size = static_cast<std::size_t>(double(memory_bytes) * memtable_share / 2);
  options.level_compaction_dynamic_level_bytes = true;
  options.compaction_readahead_size = std::size_t{1} << 20;
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(memory_bytes - 2 * options.write_buffer_size, 2);
  table.cache_index_and_filter_blocks = table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.block_align = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  return options;
}

}  // namespace

struct RocksTable {
  /// Reads the rows of ascending ids into `rows`. MultiGet waits for one read at a time, so many
  /// threads call it.
  void read(std::span<const std::int64_t> ids) {
    keys.resize(ids.size());
    rows.assign(ids.size() * 2 * width, 0);
    constexpr std::size_t piece = 128;
    pool.run(static_cast<std::int64_t>((ids.size() + piece - 1) / piece), [&](std::int64_t task) {
      const std::size_t first = static_cast<std::size_t>(task) * piece;
      const std::size_t count = std::min(piece, ids.size() - first);
      std::vector<rocksdb::Slice> wanted;
      for (std::size_t i = first; i < first + count; ++i) {
        keys[i] = __builtin_bswap64(static_cast<std::uint64_t>(ids[i]));
        wanted.push_back(key(i));
      }
      std::vector<rocksdb::PinnableSlice> values(count);
      std::vector<rocksdb::Status> statuses(count);
      db->MultiGet({}, db->DefaultColumnFamily(), count, wanted.data(), values.data(),
                   statuses.data(), true);
      for (std::size_t i = 0; i < count; ++i) {
        if (statuses[i].IsNotFound()) continue;
        require(statuses[i]);
        std::memcpy(&rows[(first + i) * 2 * width], values[i].data(), values[i].size());
      }
    });
  }

  /// Those that were read.
  void update(const float* gradients, float lr) {
    rocksdb::WriteBatch batch;
    for (std::size_t i = 0; i < keys.size(); ++i, gradients += width) {
      float* row = &rows[i * 2 * width];
      for (std::size_t column = 0; column < width; ++column) {
        row[width + column] += gradients[column] * gradients[column];
        row[column] -= lr * gradients[column] / (std::sqrt(row[width + column]) + 1e-10F);
      }
      require(batch.Put(key(i), {reinterpret_cast<const char*>(row), 2 * width * sizeof(float)}));
    }
    rocksdb::WriteOptions options;
    options.disableWAL = options.memtable_insert_hint_per_batch = true;
    require(db->Write(options, &batch));
  }

  rocksdb::Slice key(std::size_t i) const {
    return {reinterpret_cast<const char*>(&keys[i]), sizeof keys[i]};
  }

  std::unique_ptr<rocksdb::DB> db;
  ThreadPool pool;
  std::size_t width = 0;
  /// Big-endian, so that they sort as the ids do.
  std::vector<std::uint64_t> keys{};
  std::vector<float> rows{};
};

extern "C" {

const char* with_rocksdb(const char* folder, std::int32_t memory_kib, double memtable_share,
                         std::int32_t threads, void (*body)(RocksTable*)) {
  return guarded([&] {
    rocksdb::DB* db = nullptr;
    require(rocksdb::DB::Open(
        options_for(static_cast<std::size_t>(memory_kib) << 10, memtable_share), folder, &db));
    RocksTable table = {std::unique_ptr<rocksdb::DB>(db), ThreadPool(threads)};
    body(&table);
  });
}

const char* compact_rocksdb(RocksTable* table) {
  return guarded([&] { require(table->db->CompactRange({}, nullptr, nullptr)); });
}

/// The standard step, which reads each row once for both its halves.
const char* step_rocksdb(RocksTable* table, const Array* ids, const Array* gradients, double lr,
                         const Array* pulled) {
  return guarded([&] {
    const Deduplicated sum = deduplicate_with_inverse({ids->tensor(), gradients->tensor()});
    const std::size_t width = table->width = static_cast<std::size_t>(gradients->sizes[1]);
    table->read(sum.slices.ids().to_vector<std::int64_t>());
    auto* out = static_cast<float*>(pulled->data);
    for (const std::int64_t place : sum.inverse.to_vector<std::int64_t>())
      out = std::copy_n(&table->rows[static_cast<std::size_t>(place) * 2 * width], width, out);
    table->update(sum.slices.values().data<float>(), static_cast<float>(lr));
  });
}

}  // extern "C"

}  // namespace gradsum::bench
