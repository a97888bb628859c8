#include "ps/src/reading/follower.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {

Follower::Listing Follower::list() const {
  const Folder folder(files_, path_);
  Listing listing;
  if (folder.is_checkpoint()) listing[path_];
  for (const std::uint64_t number : folder.numbers()) listing[folder.checkpoint(number)];
  for (auto& [path, version] : listing) {
    try {
      version = files_.open(path + "/" + manifest_name)->version();
    } catch (const Error&) {
      version = 0;
    }
  }
  return listing;
}

const std::string& Follower::look(const std::function<Clock::time_point()>& now) {
  const Clock::time_point start = now();
  try {
    const Listing listing = list();
    if (std::exchange(seen_, listing) == listing && (trouble_.empty() || start < retry_at_))
      return trouble_;
    follow(listing);
    trouble_.clear();
  } catch (const std::exception& error) {
    retry_at_ = now() + 8 * (now() - start) + std::chrono::milliseconds(250);
    if (std::exchange(trouble_, error.what()) == trouble_) return trouble_;
    const Manifest* served = mirror_.manifest();
    log_(served != nullptr
             ? fmt::format("still serving step {}, because {}", served->step, trouble_)
             : "serving nothing yet, because " + trouble_);
  }
  return trouble_;
}

bool Follower::is_behind(const std::string& path, const Listing& listing) const {
  return mirror_.manifest() != nullptr && behind_.contains(path) && listing.contains(path) &&
         behind_.at(path) == listing.at(path);
}

void Follower::follow(const Listing& listing) {
  const Folder folder(files_, path_);
  const std::vector<std::uint64_t> numbers = folder.numbers();
  // What a periodic checkpoint lacks is needed only to train on.
  const std::string last = numbers.empty() ? path_ : folder.checkpoint(numbers.back());
  const bool is_periodic = try_manifest(files_, last).value_or(Manifest()).periodic;
  const Folder::Latest found = is_periodic ? Folder::Latest{last} : folder.require_latest();
  const std::string latest = found.path.value();
  // A final checkpoint that is passed over may follow periodic ones.
  if (is_behind(latest, listing) && listing.contains(served_) && !found.passed_over.empty())
    throw Error(found.passed_over);
  if (is_behind(latest, listing)) fail("{:?} has gone", served_);
  try {
    move_to(latest, listing);
  } catch (const Error&) {
    bool is_earlier = false;
    for (auto number = numbers.rbegin(); number != numbers.rend(); ++number) {
      const std::string path = folder.checkpoint(*number);
      if (!std::exchange(is_earlier, is_earlier || path == latest)) continue;
      if (is_behind(path, listing)) break;
      try {
        const Manifest earlier = read_manifest(files_, path);
        if (!earlier.lacks.empty() && !earlier.periodic) continue;
        move_to(path, listing);
        break;
      } catch (const Error&) {
        continue;
      }
    }
    throw;
  }
  if (!found.passed_over.empty()) log_(found.passed_over);
}

void Follower::move_to(const std::string& path, const Listing& listing) {
  const Manifest manifest = read_manifest(files_, path);
  if (mirror_.manifest() != nullptr && mirror_.manifest()->checksum == manifest.checksum) return;
  const Folder folder(files_, path_);
  const std::vector<std::uint64_t> numbers = folder.numbers();
  const std::uint64_t bytes = mirror_.move_to(path, manifest);
  served_ = path;
  behind_.clear();
  for (const std::uint64_t number : numbers) {
    const auto earlier = listing.find(folder.checkpoint(number));
    if (folder.checkpoint(number) == path) break;
    if (earlier != listing.end()) behind_.insert(*earlier);
  }
  log_(fmt::format("serving step {} from {:?}, having read {} bytes", manifest.step, path, bytes));
}

}  // namespace gradsum::ps
