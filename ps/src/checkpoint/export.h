#pragma once

#include <string>

#include "ps/src/checkpoint/file_system.h"
#include "ps/src/checkpoint/manifest.h"

namespace gradsum::ps {

/// Writes one variable of the checkpoint at `path` as the safetensors file `target`, which appears
/// only when it is whole: "ids", ascending, and "rows" for a table, and "values" for a parameter.
void export_variable(FileSystem& files, const std::string& path, const Manifest& manifest,
                     const Declaration& variable, const std::string& target);

}  // namespace gradsum::ps
