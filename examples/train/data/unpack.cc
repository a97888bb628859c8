#include "examples/train/data/unpack.h"

#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <array>
#include <functional>

#include "examples/train/data/text.h"

namespace gradsum::train {
namespace {

using Sink = std::function<void(std::string_view)>;

constexpr std::size_t unpack_block_bytes = 256 << 10;

/// gzread would take damage between two members for the end of the file.
void unpack_gzip(const Source& source, const Sink& write) {
  z_stream stream{};
  constexpr int gzip_window = MAX_WBITS + 16;
  if (inflateInit2(&stream, gzip_window) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner(&stream, inflateEnd);
  std::string packed;
  std::string text(unpack_block_bytes, '\0');
  int status = Z_OK;
  for (std::int64_t offset = 0; offset < source.size(); offset += std::ssize(packed)) {
    packed.resize(std::min(unpack_block_bytes, static_cast<std::size_t>(source.size() - offset)));
    source.read(offset, packed);
    // A member's last bytes are its checksum, so all its text is out before they are taken.
    for (std::size_t at = 0; at < packed.size(); at = packed.size() - stream.avail_in) {
      if (status == Z_STREAM_END) {
        // Zeros pad a member to a whole block.
        at = packed.find_first_not_of('\0', at);
        if (at == std::string::npos) break;
        inflateReset(&stream);
      }
      stream.next_in = reinterpret_cast<Bytef*>(&packed[at]);
      stream.avail_in = static_cast<uInt>(packed.size() - at);
      stream.next_out = reinterpret_cast<Bytef*>(text.data());
      stream.avail_out = unpack_block_bytes;
      status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END)
        source.fail(
            fmt::format("is damaged: {}", stream.msg != nullptr ? stream.msg : zError(status)));
      write({text.data(), text.size() - stream.avail_out});
    }
  }
  if (status != Z_STREAM_END) source.fail("is damaged or cut short: unexpected end of file");
}

void unpack_zstd(const Source& source, const Sink& write) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(),
                                                                     ZSTD_freeDCtx);
  // Files made with --long need more than the default window.
  ZSTD_DCtx_setParameter(context.get(), ZSTD_d_windowLogMax, 31);
  std::string packed;
  std::string text(unpack_block_bytes, '\0');
  std::size_t wanted = 0;
  for (std::int64_t offset = 0; offset < source.size(); offset += std::ssize(packed)) {
    packed.resize(std::min(unpack_block_bytes, static_cast<std::size_t>(source.size() - offset)));
    source.read(offset, packed);
    // It keeps back a frame's last byte until it has handed over all of the frame's text.
    for (ZSTD_inBuffer in = {packed.data(), packed.size(), 0}; in.pos < in.size;) {
      ZSTD_outBuffer out = {text.data(), text.size(), 0};
      wanted = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(wanted) != 0)
        source.fail(fmt::format("is damaged: {}", ZSTD_getErrorName(wanted)));
      write({text.data(), out.pos});
    }
  }
  if (wanted != 0) source.fail("is damaged or cut short: unexpected end of file");
}

void refuse_other_kinds(const Source& source, std::string_view top) {
  if (top.starts_with("PAR1\x15")) {
    source.fail(fmt::format(
        "is a Parquet file; convert it with: python3 -c 'import csv, sys, pyarrow.parquet as p; "
        "t = p.read_table(sys.argv[1]); w = csv.writer(sys.stdout); w.writerow(t.column_names); "
        "[w.writerows(zip(*b.to_pydict().values())) for b in t.to_batches(65536)]' {} > {}",
        for_shell(source.name()), for_shell(source.name() + ".csv")));
  }
  struct Kind {
    std::size_t offset;
    std::string_view mark;
    std::string_view cause;
  };
  constexpr std::array<Kind, 4> kinds = {
      {{0, "PK\3\4", "is a zip archive or a spreadsheet; unpack it, or save it as CSV"},
       {0, "\xfd\x37zXZ", "is compressed with xz; unpack it, or use gzip or zstd"},
       {4, "1AY&SY", "is compressed with bzip2; unpack it, or use gzip or zstd"},
       {257, "ustar", "is a tar archive; unpack it, and name its folder"}}};
  // Text could spell a mark by chance, but has no bytes as low as these.
  if (std::ranges::none_of(top, [](unsigned char c) { return c < '\t'; })) return;
  for (const Kind& kind : kinds) {
    if (top.substr(std::min(kind.offset, top.size())).starts_with(kind.mark))
      source.fail(kind.cause);
  }
}

}  // namespace

Source Unpacker::unpack(const Source& source) {
  const std::string top = source.top(512);
  const bool gzip = top.starts_with("\x1f\x8b");
  // pzstd starts with a frame to be skipped.
  if (!gzip && !top.starts_with("\x28\xb5\x2f\xfd") && !top.starts_with("\x50\x2a\x4d\x18")) {
    refuse_other_kinds(source, top);
    return source;
  }
  const std::string what =
      fmt::format("the text of {} to a temporary file (TMPDIR)", source.name());
  if (!file_) file_ = std::make_shared<const File>(temporary_file(what));
  const std::int64_t offset = size_;
  (gzip ? unpack_gzip : unpack_zstd)(source, [&](std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), file_->get()) != text.size()) fail_to_write(what);
    size_ += std::ssize(text);
  });
  if (std::fflush(file_->get()) != 0) fail_to_write(what);
  Source text = Source::part(source.name(), file_, offset, size_ - offset);
  refuse_other_kinds(text, text.top(512));
  return text;
}

}  // namespace gradsum::train
