#include "examples/train/data/window.h"

#include <utility>

namespace gradsum::train {

Window::Window(const Parser& parser, std::function<RowStore()> read, std::int64_t cache_bytes)
    : parser_(parser), read_(std::move(read)), cache_bytes_(cache_bytes) {}

void Window::parse(std::span<const std::uint32_t> rows, Batch& batch) {
  if (rows.empty()) return;
  load();
  // Finding a row is itself a miss of the processor's cache, so that comes further ahead.
  constexpr std::size_t ahead = 4;
  Splitter splitter;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i + 2 * ahead < rows.size()) {
      if (!parsed_.prefetch_entry(rows[i + 2 * ahead])) text_.prefetch_entry(rows[i + 2 * ahead]);
      prefetch(rows[i + ahead]);
    }
    if (!parsed_.append(rows[i], batch)) parser_.parse(text_[rows[i]], splitter, batch);
  }
}

void Window::load() {
  const std::lock_guard lock(loading_);
  if (!read_) return;
  text_ = read_();
  parsed_ = ExampleCache(text_.size(), cache_bytes_);
  Splitter splitter;
  Batch example;
  for (std::size_t row = 0; row < text_.size() && cache_bytes_ > 0; ++row) {
    example.clear();
    parser_.parse(text_[row], splitter, example);
    if (!parsed_.add(example)) break;
  }
  read_ = nullptr;
}

void Window::prefetch(std::uint32_t row) const {
  if (parsed_.prefetch(row)) return;
  const std::string_view text = text_[row].text.substr(0, 512);
  for (std::size_t at = 0; at < text.size(); at += 64) __builtin_prefetch(&text[at]);
}

}  // namespace gradsum::train
