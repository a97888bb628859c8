#include "ps/src/server/meter.h"

namespace gradsum::ps {

Meter::Meter(const ShardOptions& options, const Catalog& catalog)
    : options_(options), catalog_(catalog) {}

void Meter::pulled(const Pull& /*request*/, const Rows& /*rows*/) {}
void Meter::received(int /*worker*/, const Step& /*step*/) {}
void Meter::applying(int /*worker*/) {}
void Meter::applied(std::span<const Step* const> /*steps*/) {}
void Meter::handled() {}
Counted Meter::read() const { return {}; }

}  // namespace gradsum::ps
