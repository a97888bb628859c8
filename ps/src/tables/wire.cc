#include "ps/src/tables/wire.h"

#include "core/src/fail.h"
#include "ps/src/protocol/narrow.h"

namespace gradsum::ps {

Rows narrowed(const Rows& rows, const Declaration& declaration, std::span<const std::int64_t> ids,
              std::size_t first, const BufferPool& buffers) {
  const DType wire = wire_of(declaration);
  const std::span<const float> values = rows.values.span();
  if (const std::optional<std::size_t> place = first_overflow(values, wire)) {
    const std::string where =
        ids.empty() ? fmt::format("element {}", first + *place)
                    : fmt::format("id {}", ids[*place / (values.size() / ids.size())]);
    fail("pull: {} of {} has the value {}, which a {} wire cannot carry", where,
         title_of(declaration), values[*place], to_string(wire));
  }
  return {.narrow = narrow(values, wire, buffers)};
}

void check_wire(const Update& update, const Declaration& declaration) {
  if (update.narrow.size() == 0) return;
  if (wire_of(declaration) == DType::float32 || update.gradients.size() != 0) {
    fail("push: {} got 16-bit gradients, with a float32 wire or next to float32 ones",
         title_of(declaration));
  }
}

Update widened(const Update& update, const Declaration& declaration, const BufferPool& buffers) {
  Update wide = update;
  wide.gradients = widen(update.narrow.span(), wire_of(declaration), buffers);
  wide.narrow = {};
  return wide;
}

}  // namespace gradsum::ps
