#include "ps/src/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ps/src/checkpoint/json.h"

namespace gradsum::ps {
namespace {

/// The format's own limit.
constexpr std::uint64_t header_bytes_max = 100'000'000;

const char* name_of(Element element) {
  if (element == Element::float32) return "F32";
  return element == Element::int64 ? "I64" : "I32";
}

Element element_named(const std::string& name) {
  if (name == "F32") return Element::float32;
  return name == "I64" ? Element::int64 : Element::int32;
}

std::uint64_t bytes_of(Element element, std::span<const std::uint64_t> shape) {
  std::uint64_t bytes = element == Element::int64 ? 8 : 4;
  for (const std::uint64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) fail("a tensor is too large");
  }
  return bytes;
}

}  // namespace

std::uint64_t TensorSource::items() const {
  return by_element ? bytes_of(element, shape) / item_bytes() : shape.front();
}

std::uint64_t TensorSource::item_bytes() const {
  return bytes_of(element, std::span(shape).subspan(by_element ? shape.size() : 1));
}

void TensorWriter::plan(std::vector<TensorSource> tensors, Work& work) {
  // The wider elements first, so that every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(tensors, {}, &TensorSource::element);
  Json header = Json::object();
  std::uint64_t offset = 0;
  for (const TensorSource& tensor : tensors) {
    const std::uint64_t end = offset + bytes_of(tensor.element, tensor.shape);
    header[tensor.name] = {{"dtype", name_of(tensor.element)},
                           {"shape", tensor.shape},
                           {"data_offsets", Sizes{offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  work.add([this, text = std::move(text)] {
    const std::uint64_t size = text.size();
    append(std::as_bytes(std::span(&size, 1)));
    append(std::as_bytes(std::span(text)));
  });
  for (TensorSource& tensor : tensors) {
    work.add(tensor.items(), tensor.item_bytes(),
             [this, item_bytes = tensor.item_bytes(), copy = std::move(tensor.copy)](
                 std::size_t begin, std::size_t end) {
               buffer_.resize((end - begin) * item_bytes);
               copy(begin, end, buffer_.data());
               append(buffer_);
             });
  }
}

void TensorWriter::append(std::span<const std::byte> bytes) {
  file_->append(bytes);
  checksum_.add(bytes);
  bytes_ += bytes.size();
  constexpr std::uint64_t stretch_bytes = std::uint64_t{2} << 20;
  if (bytes_ % stretch_bytes < bytes.size()) file_->start_sync();
}

TensorReader::TensorReader(std::unique_ptr<InputFile> file, std::string path)
    : path_(std::move(path)), file_(std::move(file)) {
  try {
    read_header();
  } catch (const std::exception& error) {
    fail("{:?} is not a safetensors file of gradsum's: {:.1000}", path_, error.what());
  }
}

void TensorReader::read_header() {
  const std::uint64_t file_bytes = file_->size();
  std::uint64_t header_bytes = 0;
  read(0, 0, std::span(&header_bytes, 1));
  if (header_bytes > std::min(header_bytes_max, file_bytes - 8)) fail("its header is too long");
  std::string text(header_bytes, ' ');
  read(8, 0, std::span<char>(text));
  const std::uint64_t data_start = 8 + header_bytes;
  const Json header = Json::parse(text);
  for (const auto& item : header.items()) {
    const Json& entry = item.value();
    const auto dtype = entry.at("dtype").get<std::string>();
    Stored tensor = {element_named(dtype), {}, 0};
    for (const Json& size : entry.at("shape")) tensor.shape.push_back(whole_number(size));
    const std::uint64_t end = whole_number(entry.at("data_offsets").at(1), file_bytes - data_start);
    const std::uint64_t begin = whole_number(entry.at("data_offsets").at(0), end);
    if (dtype != name_of(tensor.element) || end - begin != bytes_of(tensor.element, tensor.shape)) {
      fail("the tensor {:?} has the wrong type or size", item.key());
    }
    tensor.start = data_start + begin;
    tensors_.emplace(item.key(), std::move(tensor));
  }
}

const TensorReader::Stored& TensorReader::stored(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) fail("{:?} has no tensor {:?}", path_, name);
  return found->second;
}

std::uint64_t TensorReader::length(const std::string& name) const {
  const Sizes& shape = stored(name).shape;
  return shape.empty() ? 0 : shape.front();
}

std::uint64_t TensorReader::locate(const std::string& name, Element element,
                                   const Sizes& shape) const {
  const Stored& tensor = stored(name);
  if (tensor.element != element || tensor.shape != shape) {
    fail("{:?}: expected the tensor {:?} to be {} of shape ({})", path_, name, name_of(element),
         fmt::join(shape, ", "));
  }
  return tensor.start;
}

}  // namespace gradsum::ps
