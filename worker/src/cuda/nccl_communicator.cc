#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <future>
#include <set>
#include <utility>

#include <thread>
#include "core/src/dtypes.h"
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

bool is_complete(ncclComm_t comm, const char* what) {
  ncclResult_t state = ncclSuccess;
  check(nccl().ncclCommGetAsyncError(comm, &state), "ncclCommGetAsyncError");
  return check(state, what);
}

/// Complex numbers are summed part by part.
ncclDataType_t type_of(DType dtype) {
  switch (real_dtype(dtype)) {
    case DType::float32:
      return ncclFloat32;
    case DType::float64:
      return ncclFloat64;
    case DType::int32:
      return ncclInt32;
    case DType::int64:
      return ncclInt64;
    default:
      fail("nccl: expected elements of 32 bits or more, got {}", to_string(dtype));
  }
}

/// Makes the calls of `queue(note)` one group. It passes the result of each to `note`.
template <class Queue>
void in_group(const char* functions, const Queue& queue) {
  ncclResult_t queued = ncclSuccess;
  check(nccl().ncclGroupStart(), "ncclGroupStart");
  queue([&](ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress) queued = result;
  });
  // The group must be ended even if a call in it has failed.
  const ncclResult_t ended = nccl().ncclGroupEnd();
  check(queued, functions);
  check(ended, "ncclGroupEnd");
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

  ~NcclCommunicator() override {
    try {
      if (comm_ != nullptr && !node_.failure()) retire();
    } catch (const std::exception& error) {
      fmt::print(stderr, "gradsum: {}\n", error.what());
    }
    abort();
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  bool suits(int members) const override { return members == std::ssize(options_.workers); }

  void exchange(std::span<const Transfer> sends, std::span<const Transfer> receives) override {
    const Device& device = (sends.empty() ? receives : sends).front().data.device();
    guarded([&] {
      std::set<int> peers;
      in_group("ncclSend or ncclRecv", [&](const auto& note) {
        const auto queue = [&](std::span<const Transfer> transfers, auto* function) {
          for (const auto& [worker, data] : transfers) {
            peers.insert(worker);
            const auto peer =
                std::ranges::lower_bound(options_.workers, worker) - options_.workers.begin();
            note(function(data.address(), size_bytes(data), ncclUint8, static_cast<int>(peer),
                          comm_, cuda::stream_of(device)));
          }
        };
        queue(sends, nccl().ncclSend);
        queue(receives, nccl().ncclRecv);
      });
      const std::vector<int> names(peers.begin(), peers.end());
      // Only once the group is no longer in progress is its work on the stream.
      wait(names, nullptr);
      wait(names, gpu::runtime().record(device).get());
    });
  }

  bool start_sums(std::span<const Tensor> tensors) override {
    guarded([&] {
      const Device& device = tensors.front().device();
      const Device lane = gpu::runtime().side_stream(device, gpu::Lane::collectives);
      gpu::runtime().record(device)->precede(lane);
      summing_.insert(summing_.end(), tensors.begin(), tensors.end());
      in_group("ncclAllReduce", [&](const auto& note) {
        for (const Tensor& each : tensors) {
          const std::size_t parts = size_bytes(each) / element_bytes(real_dtype(each.dtype()));
          note(nccl().ncclAllReduce(each.address(), each.address(), parts, type_of(each.dtype()),
                                    ncclSum, comm_, cuda::stream_of(lane)));
        }
      });
      wait(options_.workers, nullptr);
      summed_ = gpu::runtime().record(lane);
    });
    return true;
  }

  void finish_sums() override {
    if (!summed_) return;
    guarded([&] { wait(options_.workers, summed_.get()); });
    summed_ = nullptr;
    summing_.clear();
  }

 private:
  /// Any trouble ends the transfers under way, and the job.
  void guarded(const std::function<void()>& action) {
    try {
      if (const std::optional<std::string> failure = node_.failure()) throw Error(*failure);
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
      if (is_complete(comm_, "a transfer") && (event == nullptr || event->reached())) return;
      node_.poll();
      if (const std::optional<std::string> failure = node_.failure()) throw Error(*failure);
      if (ps::Clock::now() > deadline) {
        fail("collective: waited {} ms for NCCL and {}", options_.timeout.count(),
             ps::name_workers(peers));
      }
    }
  }

  /// Lets the transfers that others may still be receiving run to their end. NCCL may wait in this
  /// for the host's other ranks, which come only when they notice that one has left. So it runs on
  /// a thread that may be left behind, and holds nothing of the caller's.
  void retire() {
    finish_sums();
    std::packaged_task<void()> end([gpu = options_.gpu, comm = std::exchange(comm_, nullptr)] {
      const cuda::Current current(gpu);
      check(nccl().ncclCommFinalize(comm), "ncclCommFinalize");
      while (!is_complete(comm, "ncclCommFinalize"))
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      check(nccl().ncclCommDestroy(comm), "ncclCommDestroy");
    });
    std::future<void> ended = end.get_future();
    std::thread(std::move(end)).detach();
    if (ended.wait_for(std::chrono::seconds(5)) == std::future_status::ready) ended.get();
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
  /// The tensors of the sums that are under way, and the end of the last.
  std::vector<Tensor> summing_;
  std::unique_ptr<gpu::Event> summed_;
};

}  // namespace

int nccl_version() {
  int version = 0;
  check(nccl().ncclGetVersion(&version), "ncclGetVersion");
  return version;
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
