// Work shared out over XLA's own threads.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <thread>

#include "vectors.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

// Waking a thread takes as long as one of decoding's products, so a helper waits this long for another job.
constexpr std::chrono::microseconds LINGER(200);

// A helper may find a job after its caller has returned. It then finds no task, and never calls `work`.
struct Job {
  std::function<void(Index)> work;
  Index tasks;
  std::atomic<Index> begun{0}, done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr fault;  // The first, for the caller to throw once no thread is working.

  void take_tasks() {
    for (Index task; (task = begun++) < tasks; ++done) try {
        if (!failed) work(task);
      } catch (...) {
        if (!failed.exchange(true)) fault = std::current_exception();
      }
  }
};

class Crew {
 public:
  // The caller works too, and waits only for tasks that have begun, so a busy pool cannot block it.
  void run(ffi::ThreadPool& pool, Index tasks, std::function<void(Index)> work) {
    const std::shared_ptr<Job> job(new Job{std::move(work), tasks});
    std::atomic_store(&latest_, job);
    ++posted_;
    for (Index wanted = std::min(tasks, pool.num_threads()) - 1 - helpers_; wanted > 0; --wanted) {
      ++helpers_;
      try {
        pool.Schedule([this] { help(); });
      } catch (const std::bad_alloc&) {  // Other helpers may have begun, so the job must go on.
        --helpers_;
      }
    }
    job->take_tasks();
    while (job->done < tasks) std::this_thread::yield();
    if (job->fault) std::rethrow_exception(job->fault);
  }

 private:
  void help() {
    for (Index seen = 0; seen != posted_;) {
      seen = posted_;
      std::atomic_load(&latest_)->take_tasks();
      const auto deadline = std::chrono::steady_clock::now() + LINGER;
      while (seen == posted_ && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    }
    --helpers_;
  }

  std::shared_ptr<Job> latest_;
  std::atomic<Index> posted_{0}, helpers_{0};
};

inline void in_parallel(ffi::ThreadPool& pool, Index tasks, const std::function<void(Index)>& work) {
  static Crew& crew = *new Crew;  // Never destroyed: a helper may still linger as the process exits.
  if (tasks == 1)
    work(0);
  else
    crew.run(pool, tasks, std::cref(work));
}
