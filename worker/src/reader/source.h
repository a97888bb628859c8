#pragma once

#include <gradsum/ps/table_options.h>
#include <gradsum/worker/checkpoint.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>

#include <gradsum/core/tensor.h>
#include "ps/src/protocol/message.h"

namespace gradsum::detail {

/// What a Reader reads: mapped files, or servers. Threads may share one.
class ReaderSource {
 public:
  struct Contents {
    void add(const ps::Declaration& declaration, std::uint64_t rows) {
      if (const auto* table = std::get_if<TableOptions>(&declaration)) {
        tables.try_emplace(table->name, std::make_shared<TableOptions>(*table));
        stored_rows[table->name] += static_cast<std::int64_t>(rows);
      } else {
        const auto& parameter = std::get<ParameterOptions>(declaration);
        parameters.try_emplace(parameter.name, std::make_shared<ParameterOptions>(parameter));
      }
    }

    /// But for its step.
    Checkpoint checkpoint;
    std::map<std::string, std::shared_ptr<const TableOptions>> tables;
    std::map<std::string, std::shared_ptr<const ParameterOptions>> parameters;
    /// As of the latest refresh.
    std::map<std::string, std::int64_t> stored_rows;
  };
  /// What one call has seen.
  struct Seen {
    std::int64_t step = 0;
    std::shared_ptr<const Contents> contents{};
  };
  /// The rows of some ids that the table can have, and room for them.
  struct Rows {
    const TableOptions* table = nullptr;
    ps::Array<std::int64_t> ids{};
    float* out = nullptr;
  };
  struct Batch {
    Tensor ids{};
    Tensor rows{};
  };

  virtual ~ReaderSource() = default;

  /// By the calling thread's latest call.
  virtual Seen seen() = 0;
  virtual Seen refresh() = 0;
  virtual void read(std::span<const Rows> reads, bool stored_only) = 0;
  virtual void read(const ParameterOptions& parameter, std::span<float> out) = 0;
  /// Gives batches of up to `count` rows, and at the end an undefined one.
  virtual std::function<Batch()> scan(const TableOptions& table, std::size_t count) = 0;
};

}  // namespace gradsum::detail
