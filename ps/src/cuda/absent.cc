#include "core/src/gpu/runtime.h"
#include "ps/src/storage/gpu_rows.h"

namespace gradsum::ps {

std::unique_ptr<RowStorage> make_gpu_storage(const TableOptions& /*table*/, std::uint64_t /*clock*/,
                                             StorageContext& /*context*/) {
  gpu::fail_without_cuda();
}

}  // namespace gradsum::ps
