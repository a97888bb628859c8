#include "ps/src/checkpoint/save_task.h"

#include <chrono>
#include <exception>
#include <utility>

#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

/// Between two looks for the other shards' receipts.
constexpr std::chrono::milliseconds receipts_pause(5);
constexpr std::chrono::seconds growth_patience(2);

}  // namespace

SaveTask::SaveTask(const ShardOptions& options, Catalog& catalog, const WritePart& request,
                   Manifest receipt, Publication* publication)
    : options_(options),
      background_(request.background),
      publication_(publication),
      saver_(options, catalog, request,
             Folder(*options.files, request.folder).draft(request.plan.number), std::move(receipt)),
      others_done_(options.shards == 1) {
  if (request.plan.doubted.size() > 0) {
    verifying_.add([this, plan = request.plan] {
      base_ = read_manifest(*options_.files, plan.base);
      for (const std::uint32_t place : plan.doubted.span()) {
        const SavedFile& file = base_.files.at(place);
        if (file.shard % options_.shards == options_.shard)
          plan_verification(*options_.files, plan.base, base_, file, verifying_);
      }
    });
  }
  state_.extent = saver_.extent();
  if (!background_ || !options.save_thread) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested() && !is_over()) {
      if (!advance()) std::this_thread::sleep_for(receipts_pause);
    }
  });
}

SaveState SaveTask::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

bool SaveTask::is_over() const {
  const std::lock_guard lock(mutex_);
  return state_.done || state_.failure;
}

SaveState SaveTask::follow(bool others_done) {
  if (others_done) others_done_ = true;
  if (!thread_.joinable() && !is_over()) advance();
  return state();
}

bool SaveTask::advance() try {
  const bool moved = advance_stage();
  const std::lock_guard lock(mutex_);
  state_.extent = {saver_.extent().bytes + verifying_.extent().bytes,
                   saver_.extent().bytes_total + verifying_.extent().bytes_total};
  return moved;
} catch (const std::exception& error) {
  fail({.failure = error.what()});
  return true;
}

// A job that waits can still save everything if the base is damaged, so it learns that first. In
// the background, old rows are piling up meanwhile.
bool SaveTask::advance_stage() {
  if (!written_ && (background_ || verified_)) {
    written_ = saver_.advance(options_.slice_bytes);
    return true;
  }
  try {
    verified_ = verified_ || verifying_.advance(options_.slice_bytes);
  } catch (const Error& error) {
    fail({.failure = error.what(), .base_damaged = true});
  }
  if (!verified_ || !written_) return true;
  if (!std::exchange(has_receipt_, true)) saver_.leave_receipt();
  std::string warning;
  if (publication_ != nullptr) {
    if (!others_done_ && !(background_ && publication_->has_all_receipts())) return false;
    warning = publication_->publish();
  }
  const std::lock_guard lock(mutex_);
  state_.done = true;
  state_.warning = warning;
  return true;
}

void SaveTask::fail(const SaveState& failed) {
  saver_.stop();
  if (publication_ != nullptr) publication_->abandon();
  const std::lock_guard lock(mutex_);
  state_ = failed;
}

void SaveTask::abandon(const std::string& reason, bool lost) {
  thread_ = {};
  if (!is_over()) fail({.failure = reason, .lost = lost});
}

void SaveTask::finish() {
  thread_ = {};
  std::uint64_t seen_bytes = 0;
  for (auto grown = std::chrono::steady_clock::now(); !is_over();) {
    if (advance()) {
      grown = std::chrono::steady_clock::now();
      continue;
    }
    try {
      const std::uint64_t bytes = publication_->draft_bytes();
      if (std::exchange(seen_bytes, bytes) != bytes) grown = std::chrono::steady_clock::now();
    } catch (const Error& error) {
      return abandon(error.what(), false);
    }
    if (std::chrono::steady_clock::now() - grown > growth_patience)
      return abandon("the job has ended, and some shard's file has not come", false);
    std::this_thread::sleep_for(receipts_pause);
  }
}

}  // namespace gradsum::ps
