#include "ps/src/reading/attachment.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "core/src/fail.h"

namespace gradsum::ps {
namespace {

constexpr std::uint32_t peer_threads_max = 1024;
constexpr std::chrono::milliseconds search_pause(50);
/// After so long without an answer that it can use, it looks whether the shards have moved.
constexpr std::chrono::seconds doubt_time(1);

[[noreturn]] void give_up_reading(const std::string& reason) {
  throw Error(reason, Error::Kind::job_failed);
}

}  // namespace

Attachment::Attachment(Options options) : options_(std::move(options)) {
  for (int server = 0; server < std::ssize(options_.servers); ++server) add_peer(server, 0);
}

void Attachment::add_peer(int server, std::uint32_t thread) {
  Peer& peer = peers_.emplace_back(Peer{server, thread, options_.link(server, thread)});
  peer.link->listen({[this, &peer] { send_survey(peer); },
                     [this, &peer](Signal signal) {
                       auto* finding = std::get_if<Finding>(&signal);
                       if (finding == nullptr) fail("message: a signal is not for a reader");
                       take(peer, std::move(*finding));
                     },
                     [&peer](const std::string& trouble, Link::Cause cause) {
                       peer.survey = 0;
                       peer.surveyed.reset();
                       peer.trouble = trouble.empty() ? "it has stopped" : trouble;
                       peer.refused = cause == Link::Cause::refused;
                     }});
}

void Attachment::send_survey(Peer& peer) {
  peer.survey = ++calls_;
  peer.surveyed.reset();
  peer.trouble = "it does not answer";
  peer.refused = false;
  peer.link->connected() ? peer.link->send(Query{peer.survey, options_.job_name, options_.run})
                         : peer.link->call();
}

void Attachment::take(Peer& peer, Finding finding) {
  if (finding.call != 0 && finding.call == peer.survey) {
    peer.survey = 0;
    peer.trouble = finding.reason;
    const auto known =
        static_cast<std::uint32_t>(std::ranges::count(peers_, peer.server, &Peer::server));
    for (std::uint32_t thread = known; thread < std::min(finding.threads, peer_threads_max);
         ++thread) {
      add_peer(peer.server, thread);
      send_survey(peers_.back());
    }
    peer.surveyed = std::move(finding);
  } else if (finding.call >= first_call_ && finding.call - first_call_ < findings_.size()) {
    findings_[finding.call - first_call_] = std::move(finding);
  }
}

void Attachment::survey() {
  for (Peer& peer : peers_) {
    if (peer.survey == 0) send_survey(peer);
  }
  const Clock::time_point end = std::min(deadline_, options_.now() + doubt_time);
  while (options_.now() < end &&
         std::ranges::any_of(peers_, [](const Peer& peer) { return peer.survey != 0; })) {
    options_.wait(end - options_.now());
  }
}

bool Attachment::choose() {
  struct Choice {
    Holding holding;
    Peer* peer;
  };
  // By run and number of shards, and then by shard.
  std::map<std::pair<std::uint64_t, std::uint32_t>, std::map<std::uint32_t, Choice>> jobs;
  for (Peer& peer : peers_) {
    if (!peer.surveyed) continue;
    for (const Holding& holding : peer.surveyed->holdings) {
      if (holding.shard >= holding.shards) continue;
      const Choice choice = {holding, &peer};
      Choice& best =
          jobs[{holding.run, holding.shards}].try_emplace(holding.shard, choice).first->second;
      if (std::pair(holding.epoch, holding.primary) >
          std::pair(best.holding.epoch, best.holding.primary))
        best = choice;
    }
  }
  for (const auto& [job, shards] : jobs) {
    if (shards.size() < job.second) continue;
    for (const auto& [shard, choice] : shards) chosen_.push_back(choice.peer);
    if (options_.job_name == 0) options_.run = job.first;
    return has_found_ = true;
  }
  return false;
}

std::string Attachment::describe_search() const {
  std::set<std::string> troubles;
  for (const Peer& peer : peers_) {
    if (!peer.trouble.empty()) troubles.insert(options_.servers[peer.server] + ": " + peer.trouble);
  }
  if (troubles.empty())
    return "the servers have only some of the job's shards; list all of its servers";
  return fmt::format("{:.4000}", fmt::format("{}", fmt::join(troubles, "; ")));
}

void Attachment::locate() {
  chosen_.clear();
  for (survey(); !choose(); survey()) {
    const auto is_in = [](Finding::State state) {
      return [=](const Peer& peer) { return peer.surveyed && peer.surveyed->state == state; };
    };
    if (!has_found_ && std::ranges::any_of(peers_, &Peer::refused))
      give_up_reading(describe_search());
    if (options_.run != 0 && std::ranges::all_of(peers_, is_in(Finding::State::absent)))
      give_up_reading(describe_search());
    if (std::ranges::any_of(peers_, is_in(Finding::State::busy)))
      deadline_ = options_.now() + options_.timeout;
    pause(search_pause);
    require_time("all shards; " + describe_search());
  }
}

Attachment::Outcome Attachment::exchange(std::vector<Query> queries, Clock::duration patience) {
  first_call_ = calls_ + 1;
  findings_.assign(chosen_.size(), {});
  for (std::uint32_t shard = 0; shard < chosen_.size(); ++shard) {
    Query& query = queries.at(shard);
    query.call = ++calls_;
    query.job_name = options_.job_name;
    query.run = options_.run;
    query.shard ? chosen_[shard]->link->send(query) : void(findings_[shard].call = query.call);
  }
  for (Clock::time_point end = options_.now() + patience;; options_.wait(end - options_.now())) {
    bool answered = true;
    for (std::size_t shard = 0; shard < chosen_.size(); ++shard) {
      if (findings_[shard].call != 0) continue;
      if (!chosen_[shard]->link->connected()) return Outcome::lost;
      if (chosen_[shard]->link->moved()) end = options_.now() + patience;
      answered = false;
    }
    if (answered) return Outcome::answered;
    if (options_.now() >= end) return Outcome::late;
  }
}

bool Attachment::are_of_tables() {
  for (const Finding& finding : findings_) {
    if (finding.state == Finding::State::refused) throw Error(finding.reason);
  }
  return std::ranges::all_of(
      findings_, [](const Finding& finding) { return finding.state <= Finding::State::changing; });
}

std::vector<Finding> Attachment::read(const Ask& ask) {
  deadline_ = options_.now() + options_.timeout;
  Clock::time_point located = options_.now();
  Clock::duration patience = doubt_time;
  Clock::duration patience_ahead = std::chrono::milliseconds(1);
  std::uint64_t lead = 1;
  for (std::uint64_t progress = 0;; require_time("a step that all shards have whole")) {
    if (chosen_.empty() || (progress == 0 && options_.now() - located >= doubt_time)) {
      locate();
      located = options_.now();
    }
    std::vector<Query> queries = ask(static_cast<int>(chosen_.size()));
    for (std::uint32_t shard = 0; shard < queries.size(); ++shard) {
      queries[shard].shard = shard;
      queries[shard].progress = progress;
    }
    const Clock::time_point asked = options_.now();
    const bool ahead = std::exchange(progress, 0) > 0;
    const Outcome outcome = exchange(std::move(queries), ahead ? patience_ahead : patience);
    if (outcome == Outcome::late) {
      ahead ? void(lead = 1) : void(patience *= 2);
      continue;
    }
    if (outcome == Outcome::lost || !are_of_tables()) {
      chosen_.clear();
      continue;
    }
    const auto agrees = [&](const Finding& each) {
      return each.state == Finding::State::whole && each.moment == findings_[0].moment;
    };
    if (std::ranges::all_of(findings_, agrees)) return std::exchange(findings_, {});
    if (std::ranges::all_of(findings_, &Finding::ended) &&
        options_.now() - located >= doubt_time / 2)
      give_up_reading(
          "the job has ended in the middle of a step, an assign or a load; open its checkpoint");
    patience_ahead =
        std::min<Clock::duration>(2 * (options_.now() - asked + patience_ahead), doubt_time / 8);
    if (std::ranges::any_of(findings_, [](const Finding& each) {
          return each.ended || each.state != Finding::State::whole;
        })) {
      pause(patience_ahead / 4);
      continue;
    }
    for (const Finding& each : findings_)
      progress = std::max(progress, each.moment.progress + lead);
    lead = std::min<std::uint64_t>(2 * lead, 1 << 16);
  }
}

RowBlock Attachment::next_rows(int shard, std::uint32_t count) {
  for (;; pause(search_pause)) {
    std::vector<Query> queries(chosen_.size());
    queries.at(shard) = {.shard = shard, .scan_rows = count};
    const Outcome outcome = exchange(std::move(queries), options_.timeout);
    const Finding& finding = findings_[shard];
    if (outcome == Outcome::answered && finding.state == Finding::State::busy) continue;
    if (outcome == Outcome::answered && are_of_tables() && finding.slices.size() == 1)
      return finding.slices[0].block;
    give_up_reading(
        fmt::format("lost shard {} on {}", shard, options_.servers[chosen_[shard]->server]));
  }
}

void Attachment::pause(Clock::duration time) const {
  for (const Clock::time_point end = options_.now() + time; options_.now() < end;)
    options_.wait(end - options_.now());
}

void Attachment::require_time(const std::string& awaited) const {
  if (options_.now() < deadline_) return;
  give_up_reading(
      fmt::format("waited {} ms for {}", options_.timeout / std::chrono::milliseconds(1), awaited));
}

}  // namespace gradsum::ps
