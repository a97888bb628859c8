#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <set>
#include <utility>

#include "core/src/fail.h"
#include "core/src/gpu/runtime.h"
#include "core/src/layout.h"
#include "worker/src/collectives/device_links.h"
#include "worker/src/cuda/nccl.h"

namespace gradsum::detail {
namespace {

static_assert(sizeof(ncclUniqueId) == 128);

const cuda::Nccl& nccl() {
  static const cuda::Nccl api;
  return api;
}

/// Returns whether the call is complete.
bool check(ncclResult_t result, const char* function) {
  if (result != ncclSuccess && result != ncclInProgress) {
    fail("nccl: {}: {}", function, nccl().ncclGetErrorString(result));
  }
  return result == ncclSuccess;
}

/// The communicator is non-blocking, so no call of NCCL's can outlast the deadline.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclOptions options, ps::Node& node)
      : options_(std::move(options)), node_(node) {
    ncclUniqueId id;
    std::memcpy(&id, options_.id.address(), sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    guarded([&] {
      check(nccl().ncclCommInitRankConfig(&comm_, static_cast<int>(options_.workers.size()), id,
                                          options_.self, &config),
            "ncclCommInitRankConfig");
      wait(options_.workers, nullptr);
    });
  }

  /// All ranks come here together, after their last exchange.
  ~NcclCommunicator() override { abort(); }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    const Device& device = (sends.empty() ? receives : sends).front().data.device();
    guarded([&] {
      std::set<int> peers;
      ncclResult_t queued = ncclSuccess;
      const auto queue = [&](std::span<const Transfer> transfers, auto* function) {
        for (const auto& [worker, data] : transfers) {
          peers.insert(worker);
          const auto peer =
              std::ranges::lower_bound(options_.workers, worker) - options_.workers.begin();
          const ncclResult_t result =
              function(data.address(), size_bytes(data), ncclUint8, static_cast<int>(peer), comm_,
                       cuda::stream_of(device));
          if (result != ncclSuccess && result != ncclInProgress) queued = result;
        }
      };
      check(nccl().ncclGroupStart(), "ncclGroupStart");
      queue(sends, nccl().ncclSend);
      queue(receives, nccl().ncclRecv);
      // The group must be ended even if a call in it has failed.
      const ncclResult_t ended = nccl().ncclGroupEnd();
      check(queued, "ncclSend or ncclRecv");
      check(ended, "ncclGroupEnd");
      const std::vector<int> names(peers.begin(), peers.end());
      // Only once the group is no longer in progress is its work on the stream.
      wait(names, nullptr);
      wait(names, gpu::runtime().record(device).get());
    });
  }

 private:
  /// Any trouble ends the transfers under way, and the job.
  void guarded(const std::function<void()>& action) {
    try {
      const cuda::Current current(options_.gpu);
      action();
    } catch (const std::exception& error) {
      node_.abort(error.what());
      abort();
      node_.fail(error.what());
    }
  }

  void wait(std::span<const int> peers, const gpu::Event* event) {
    const ps::Clock::time_point deadline = ps::Clock::now() + options_.timeout;
    for (ps::Backoff backoff;; backoff.pause(true)) {
      ncclResult_t state = ncclSuccess;
      check(nccl().ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError");
      if (check(state, "a transfer") && (event == nullptr || event->reached())) return;
      node_.poll();
      if (const std::optional<std::string> failure = node_.failure()) throw Error(*failure);
      if (ps::Clock::now() > deadline) {
        fail("collective: waited {} ms for NCCL and {}", options_.timeout.count(),
             ps::name_workers(peers));
      }
    }
  }

  /// NCCL's abort waits for those of the host's other ranks, so it needs a deadline too. Past that,
  /// transfers may still be using the caller's memory, and the process ends.
  void abort() {
    if (comm_ == nullptr) return;
    node_.report();
    std::future<void> aborted =
        std::async(std::launch::async, [&, comm = std::exchange(comm_, nullptr)] {
          const cuda::Current current(options_.gpu);
          check(nccl().ncclCommAbort(comm), "ncclCommAbort");
        });
    if (aborted.wait_for(std::chrono::seconds(10)) == std::future_status::timeout) {
      fmt::print(stderr, "gradsum: NCCL did not stop within 10 s\n");
      std::fflush(nullptr);
      std::_Exit(1);
    }
    try {
      aborted.get();
    } catch (const Error& error) {
      fmt::print(stderr, "gradsum: {}\n", error.what());
    }
  }

  NcclOptions options_;
  ps::Node& node_;
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::optional<std::string> nccl_obstacle() {
  try {
    nccl();
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

Tensor new_nccl_id() {
  Tensor id = Tensor::empty({sizeof(ncclUniqueId) / 8}, DType::int64);
  check(nccl().ncclGetUniqueId(reinterpret_cast<ncclUniqueId*>(id.address())), "ncclGetUniqueId");
  return id;
}

std::unique_ptr<Communicator> make_nccl_communicator(const NcclOptions& options, ps::Node& node) {
  return std::make_unique<NcclCommunicator>(options, node);
}

}  // namespace gradsum::detail
