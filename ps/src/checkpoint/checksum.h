#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace gradsum::ps {

/// XXH3 with 64 bits and no seed.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void add(std::span<const std::byte> bytes);
  std::uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gradsum::ps
