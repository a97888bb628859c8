#pragma once

#include <gradsum/worker/worker.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "core/src/fail.h"
#include "python/src/bindings.h"
#include "worker/src/access.h"
#include "worker/src/collectives/collectives.h"
#include "worker/src/job.h"
#include "worker/src/launch/participant.h"
#include "worker/src/variable.h"

namespace gradsum::python {

/// A job's `interrupted` option. It ends a wait when one of Python's signal handlers raises, or
/// when another thread asks. Copies share their state.
class Interrupter {
 public:
  /// From any thread: the current wait, or the next, fails the job with `reason`.
  void interrupt(const std::string& reason) const {
    const std::lock_guard lock(request_->mutex);
    request_->reason = reason;
  }

  /// A handler's exception stays set, for the translator.
  bool operator()() const {
    if (const std::lock_guard lock(request_->mutex); !request_->reason.empty()) {
      throw Error(request_->reason, Error::Kind::job_failed);
    }
    if (PyThread_get_thread_ident() != main_thread_) return false;
    const nb::gil_scoped_acquire acquire;
    return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  }

 private:
  struct Request {
    std::mutex mutex;
    std::string reason;
  };

  std::shared_ptr<Request> request_ = std::make_shared<Request>();
  unsigned long main_thread_ = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
};

/// For an exit handler, which has no other way to change the status.
[[noreturn]] inline void exit_as_failed() {
  static_cast<void>(std::fflush(nullptr));
  _exit(1);
}

/// A worker that run() lends, or one that it owns.
class Session {
 public:
  Session(Worker& lent, Interrupter interrupter)
      : worker_(&lent), interrupter_(std::move(interrupter)) {}
  Session(Worker&& made, Interrupter interrupter)
      : owned_(std::make_unique<Worker>(std::move(made))),
        worker_(owned_.get()),
        interrupter_(std::move(interrupter)) {}
  /// For init: its end waits for all ranks, and tells how the whole job has ended.
  Session(std::unique_ptr<detail::Participant> participant, Interrupter interrupter)
      : Session(participant->start_worker(), std::move(interrupter)) {
    participant_ = std::move(participant);
  }
  Session(Session&&) noexcept = default;
  /// A forked child has none of the worker's threads, and must not leave in its parent's name.
  ~Session() {
    if (getpid() == process_) return;
    static_cast<void>(owned_.release());
    static_cast<void>(participant_.release());
  }

  Worker* operator->() const {
    if (worker_ == nullptr) throw Error("worker: it has left its job", Error::Kind::job_failed);
    return worker_;
  }
  detail::Job& job() const { return detail::WorkerAccess::job(*operator->()); }
  std::vector<Tensor> allreduce(const std::vector<Tensor>& tensors, bool mean, bool rank_order,
                                bool of_step) const {
    return detail::allreduce(job(), tensors, mean ? Reduce::mean : Reduce::sum,
                             rank_order ? SumOrder::rank : SumOrder::any, ordering(of_step));
  }
  IndexedSlices allreduce_slices(const IndexedSlices& slices, bool mean, bool of_step) const {
    return detail::allreduce(job(), slices, mean ? Reduce::mean : Reduce::sum, ordering(of_step));
  }
  void finish_steps() const { job().finish_steps(); }
  /// Whether there are pushes that no step has followed.
  bool has_pushes() const {
    return std::ranges::any_of(job().variables(), &detail::Variable::pushed);
  }
  /// The only call that may be made while another thread is in one.
  void interrupt(const std::string& reason) const { interrupter_.interrupt(reason); }
  void end_loan() { worker_ = nullptr; }

  void close() {
    if (!participant_) return operator->()->close();
    if (const auto failure = release()) throw Error(*failure, Error::Kind::job_failed);
  }

  /// Fails the job, and tells the other workers the `reason`. A lent worker is left to run().
  void abandon(const std::string& reason) {
    if (owned_) job().node().abort(reason);
    release();
  }

  /// Leaves when the process exits with status 0, and otherwise fails the job. Python tells its own
  /// exit handlers nothing of the status.
  void end_with_process() {
    const auto end = [](int status, void* kept) {
      // The exiting thread's thread-local objects are gone, and so is Python, which only that
      // thread would ask about signals.
      std::thread([&] {
        const std::unique_ptr<Session> session(static_cast<Session*>(kept));
        if (getpid() != session->process_) return;
        if (status != 0) {
          session->abandon(fmt::format(
              "worker {} did not finish: an exception or sys.exit ended its process with status {}",
              (*session)->rank(), status));
        } else if (session->release()) {
          exit_as_failed();
        }
      }).join();
    };
    auto kept = std::make_unique<Session>(std::move(*this));
    // Another thread may still interrupt this one, which has lost its copy.
    interrupter_ = kept->interrupter_;
    on_exit(end, kept.release());
    worker_ = nullptr;
  }

 private:
  static detail::Ordering ordering(bool of_step) {
    return of_step ? detail::Ordering::within_step : detail::Ordering::after_steps;
  }

  /// Lets go of the worker, which leaves unless the job has failed. Only init's gives that failure.
  std::optional<std::string> release() {
    worker_ = nullptr;
    owned_.reset();
    return participant_ ? std::exchange(participant_, nullptr)->leave() : std::nullopt;
  }

  std::unique_ptr<detail::Participant> participant_;
  std::unique_ptr<Worker> owned_;
  Worker* worker_;
  Interrupter interrupter_;
  pid_t process_ = getpid();
};

}  // namespace gradsum::python
