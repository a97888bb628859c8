#include "worker/src/reader/server_source.h"

#include <algorithm>
#include <utility>

#include "core/src/fail.h"
#include "ps/src/protocol/placement.h"

namespace gradsum::detail {
namespace {

std::shared_ptr<const ReaderSource::Contents> contents_in(std::span<const ps::Finding> findings) {
  const auto contents = std::make_shared<ReaderSource::Contents>();
  for (const ps::Finding& finding : findings) {
    if (!finding.description) fail("a server has sent no description");
    const ps::Description& own = *finding.description;
    contents->checkpoint = {
        0, {own.metadata.data(), own.metadata.size()}, own.path, own.lacks, own.runs};
    for (const auto& [declaration, rows] : own.variables) contents->add(declaration, rows);
  }
  return contents;
}

/// The values that a shard has sent for its read of that number.
const ps::Slice& slice_in(const ps::Finding& finding, std::size_t read) {
  if (read >= finding.slices.size()) fail("pull: a server has left out an answer");
  return finding.slices[read];
}

void require_size_of(const std::string& name, std::size_t expected, std::size_t got) {
  if (got == expected) return;
  fail("{:?} has another size now: expected {} values, got {}. Ask the reader for it again", name,
       expected, got);
}

}  // namespace

ServerSource::ServerSource(Attach attach, bool follows_name)
    : attach_(std::move(attach)), follows_name_(follows_name) {
  give_back(ask("attach", [](int shards) { return std::vector<ps::Query>(shards); }).attachment);
}

ServerSource::Answers ServerSource::ask(const char* operation, const ps::Attachment::Ask& make,
                                        bool describe) try {
  std::unique_lock lock(mutex_);
  if (std::exchange(process_, getpid()) != process_) idle_.clear();
  Answers answers = {idle_.empty() ? attach_(run_) : idle_.back(), {}, latest_};
  if (!idle_.empty()) idle_.pop_back();
  const std::optional<std::uint64_t> edition = describe ? std::nullopt : edition_;
  lock.unlock();

  answers.findings = answers.attachment->read([&](int shards) {
    std::vector<ps::Query> queries = make(shards);
    for (ps::Query& query : queries) query.edition = edition;
    return queries;
  });
  const ps::Moment& moment = answers.findings.front().moment;
  answers.seen.step = static_cast<std::int64_t>(moment.step);
  if (edition != moment.edition) answers.seen.contents = contents_in(answers.findings);

  lock.lock();
  if (!follows_name_) run_ = moment.run;
  edition_ = moment.edition;
  by_thread_[std::this_thread::get_id()] = latest_ = answers.seen;
  return answers;
} catch (const Error& error) {
  throw Error(fmt::format("{}: {}", operation, error.what()), error.kind());
}

void ServerSource::give_back(std::shared_ptr<ps::Attachment> attachment) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(attachment));
}

void ServerSource::note(const Seen& seen) {
  const std::lock_guard lock(mutex_);
  by_thread_[std::this_thread::get_id()] = seen;
}

ReaderSource::Seen ServerSource::seen() {
  const std::lock_guard lock(mutex_);
  const auto own = by_thread_.find(std::this_thread::get_id());
  return own != by_thread_.end() ? own->second : latest_;
}

ReaderSource::Seen ServerSource::refresh() {
  const Answers answers = ask(
      "refresh", [](int shards) { return std::vector<ps::Query>(shards); }, true);
  give_back(answers.attachment);
  return answers.seen;
}

void ServerSource::read(std::span<const Rows> reads, bool stored_only) {
  // For each read and shard, the places of that shard's ids.
  std::vector<std::vector<std::vector<std::size_t>>> places;
  std::vector<ps::Query> queries;
  const Answers answers = ask("pull", [&](int shards) {
    if (std::ssize(queries) == shards) return queries;
    queries.assign(shards, {});
    places.assign(reads.size(), std::vector<std::vector<std::size_t>>(shards));
    for (std::size_t read = 0; read < reads.size(); ++read) {
      std::vector<std::vector<std::int64_t>> ids(shards);
      std::size_t place = 0;
      for (const std::int64_t id : reads[read].ids.span()) {
        const int shard = shard_of(id, shards);
        ids[shard].push_back(id);
        places[read][shard].push_back(place++);
      }
      for (int shard = 0; shard < shards; ++shard)
        queries[shard].reads.push_back(
            {reads[read].table->name, ps::Array(std::move(ids[shard])), stored_only});
    }
    return queries;
  });
  give_back(answers.attachment);
  for (std::size_t read = 0; read < reads.size(); ++read) {
    const auto width = static_cast<std::size_t>(reads[read].table->dim);
    for (std::size_t shard = 0; shard < queries.size(); ++shard) {
      const ps::Array<float>& rows = slice_in(answers.findings[shard], read).block.rows;
      require_size_of(reads[read].table->name, places[read][shard].size() * width, rows.size());
      const float* row = rows.data();
      for (const std::size_t place : places[read][shard]) {
        std::copy_n(row, width, reads[read].out + place * width);
        row += width;
      }
    }
  }
}

void ServerSource::read(const ParameterOptions& parameter, std::span<float> out) {
  const Answers answers = ask("pull", [&](int shards) {
    return std::vector(shards, ps::Query{.reads = {{parameter.name}}});
  });
  give_back(answers.attachment);
  std::size_t total = 0;
  for (const ps::Finding& finding : answers.findings) {
    const ps::Slice& part = slice_in(finding, 0);
    total += part.block.rows.size();
    if (part.first <= out.size() && part.block.rows.size() <= out.size() - part.first)
      std::ranges::copy(part.block.rows.span(), out.data() + part.first);
  }
  require_size_of(parameter.name, out.size(), total);
}

std::function<ReaderSource::Batch()> ServerSource::scan(const TableOptions& table,
                                                        std::size_t count) {
  Answers answers =
      ask("scan", [&](int shards) { return std::vector(shards, ps::Query{.scan = table.name}); });
  return [=, this, shard = 0, process = getpid()]() mutable -> Batch {
    if (getpid() != process) fail("scan: a forked process cannot go on with its parent's");
    note(answers.seen);
    while (shard < std::ssize(answers.findings)) {
      ps::RowBlock block;
      try {
        block = answers.attachment->next_rows(shard, static_cast<std::uint32_t>(count));
      } catch (const Error& error) {
        throw Error(fmt::format("scan: {}; scan again, or scan a checkpoint", error.what()),
                    error.kind());
      }
      const std::int64_t rows = std::ssize(block.ids);
      require_size_of(table.name, block.ids.size() * static_cast<std::size_t>(table.dim),
                      block.rows.size());
      if (rows > 0) {
        return {Tensor::borrow(block.ids.data(), {rows}).clone(),
                Tensor::borrow(block.rows.data(), {rows, table.dim}).clone()};
      }
      if (++shard == std::ssize(answers.findings)) give_back(std::move(answers.attachment));
    }
    return {};
  };
}

}  // namespace gradsum::detail
