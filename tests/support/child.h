#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/support/process.h"

namespace gradsum::test {

/// A forked copy of the test that runs a function, for what needs an environment, a user or a death
/// of its own. It is ended after 30 seconds, or when this is destroyed.
class Child {
 public:
  /// `settings` are "NAME=value" to set a variable, or "NAME" to unset it. The exit status is what
  /// `main` returns, or 1 if it throws, in which case the message goes to stderr.
  Child(const std::vector<std::string>& settings, const std::function<int()>& main);
  Child(const Child&) = delete;
  ~Child();

  /// Waits for its first line of output, and returns that, or what there is after 20 seconds.
  std::string first_line() const;
  /// Waits for its end.
  Outcome wait();

 private:
  int out_;
  int err_;
  int pid_ = 0;
};

}  // namespace gradsum::test
