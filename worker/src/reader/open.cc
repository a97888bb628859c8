#include <gradsum/worker/reader.h>

#include <cstdio>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/checkpoint/mapped_checkpoint.h"
#include "worker/src/checkpoint.h"
#include "worker/src/reader/source.h"

namespace gradsum {
namespace {

class MappedSource final : public detail::ReaderSource {
 public:
  explicit MappedSource(const ps::MappedCheckpoint& mapped) {
    const auto contents = std::make_shared<Contents>();
    contents->checkpoint = detail::summary_of(mapped.path, mapped.manifest);
    for (const auto& table : mapped.tables) {
      contents->add(table->options(), table->size());
      tables_.emplace(table->options().name, table);
    }
    for (const auto& parameter : mapped.parameters) {
      contents->add(parameter->options, 0);
      parameters_.emplace(parameter->options.name, parameter);
    }
    seen_ = {contents->checkpoint.step, contents};
  }

  Seen seen() override { return seen_; }
  Seen refresh() override { return seen_; }

  void read(std::span<const Rows> reads, bool stored_only) override {
    for (const auto& [table, ids, out] : reads)
      tables_.at(table->name)
          ->read(ids.span(), stored_only ? Absent::zeros : Absent::first_values, out);
  }

  void read(const ParameterOptions& parameter, std::span<float> out) override {
    parameters_.at(parameter.name)->read(out);
  }

  std::function<Batch()> scan(const TableOptions& options, std::size_t count) override {
    return [table = tables_.at(options.name), count, place = std::uint64_t{0}]() mutable -> Batch {
      const std::vector<std::int64_t> ids = table->next_ids(place, count);
      if (ids.empty()) return {};
      const Tensor rows = Tensor::empty({std::ssize(ids), table->options().dim});
      table->read(ids, Absent::zeros, rows.data<float>());
      return {Tensor::from(ids), rows};
    };
  }

 private:
  using Absent = ps::RowStorage::Absent;

  Seen seen_;
  std::map<std::string, std::shared_ptr<const ps::MappedTable>> tables_;
  std::map<std::string, std::shared_ptr<const ps::MappedParameter>> parameters_;
};

}  // namespace

Reader open(const std::string& folder) {
  try {
    const ps::MappedCheckpoint mapped = ps::map_latest(folder);
    if (!mapped.passed_over.empty()) fmt::print(stderr, "gradsum: open: {}\n", mapped.passed_over);
    return Reader(std::make_shared<MappedSource>(mapped));
  } catch (const Error& error) {
    fail("open: {}", error.what());
  }
}

}  // namespace gradsum
