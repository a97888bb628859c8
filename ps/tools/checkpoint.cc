// gradsum-checkpoint: looks into checkpoints and edits them, with no job.

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <CLI/CLI.hpp>
#include <charconv>
#include <cstdio>
#include <filesystem>

#include "core/src/fail.h"
#include "ps/src/checkpoint/compaction.h"
#include "ps/src/checkpoint/erasure.h"
#include "ps/src/checkpoint/export.h"
#include "ps/src/checkpoint/folder.h"
#include "ps/src/checkpoint/verification.h"

namespace gradsum::ps {
namespace {

struct Arguments {
  std::string command;
  std::string folder;
  std::string table;
  std::string output;
  std::vector<std::string> ids;
};

std::uint64_t bytes_of(const Manifest& manifest) {
  std::uint64_t bytes = 0;
  for (const SavedFile& file : manifest.files) bytes += file.bytes;
  return bytes;
}

void print_info(const std::string& path, const Manifest& manifest) {
  fmt::print("{}\nformat version {}, step {}, {} bytes in {} file(s), {} bytes of metadata\n", path,
             manifest.version, manifest.step, bytes_of(manifest), manifest.files.size(),
             manifest.metadata.size());
  if (manifest.version > 1) {
    fmt::print("of run {:016x}{}\n", manifest.lineage.run,
               manifest.final ? ", saved by its servers when it had ended" : "");
  }
  if (!manifest.lacks.empty()) fmt::print("not whole: it lacks {}\n", manifest.describe_lacks());
  if (!manifest.files.empty() && manifest.files.front().checkpoint != manifest.number) {
    fmt::print("an increment, which needs the checkpoints from {} on\n",
               checkpoint_name(manifest.files.front().checkpoint));
  }
  for (const SavedVariable& variable : manifest.variables) {
    std::string sizes;
    if (const auto* table = std::get_if<TableOptions>(&variable.declaration)) {
      sizes = fmt::format("{} row(s), ", variable.stored_rows);
      if (table->min_count > 1) sizes += fmt::format("{} waiting id(s), ", variable.waiting_ids);
    }
    fmt::print("{}: {}{} update(s)\n", describe(variable.declaration), sizes,
               variable.optimizer_steps);
  }
}

const Declaration& choose(const Manifest& manifest, const std::string& name) {
  if (name.empty() && manifest.variables.size() == 1) return manifest.variables[0].declaration;
  if (const SavedVariable* found = manifest.find(name)) return found->declaration;
  std::vector<std::string> titles;
  titles.reserve(manifest.variables.size());
  for (const SavedVariable& each : manifest.variables) titles.push_back(title_of(each.declaration));
  fail("export: expected --table to name one of {}; got {:?}", fmt::join(titles, ", "), name);
}

/// An id from 2^63 on is the negative one with the same bits, as it is in a push.
std::int64_t parse_id(const std::string& text) {
  const auto parse = [&](auto id) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), id);
    if (error != std::errc() || end != text.data() + text.size())
      fail("erase: expected ids that are whole decimal numbers of 64 bits, got {:?}", text);
    return static_cast<std::int64_t>(id);
  };
  return text.starts_with('-') ? parse(std::int64_t{}) : parse(std::uint64_t{});
}

/// Names a checkpoint somewhere below the folder that is not one of its own.
void require_no_others(const std::string& folder) {
  namespace fs = std::filesystem;
  const fs::path top = fs::canonical(folder);
  for (const fs::directory_entry& each : fs::recursive_directory_iterator(folder)) {
    if (!each.is_directory() || !fs::exists(each.path() / manifest_name)) continue;
    const fs::path real = fs::canonical(each);
    if (real == top || (real.parent_path() == top && Folder::is_numbered(real.filename())))
      continue;
    fail("erase: {:?} is no checkpoint of this folder, and is as it was; erase there too",
         each.path().string());
  }
}

void erase(FileSystem& files, const Arguments& arguments) {
  std::vector<std::int64_t> ids(arguments.ids.size());
  std::ranges::transform(arguments.ids, ids.begin(), parse_id);
  const Erased erased = erase_saved(files, arguments.folder, arguments.table, ids);
  fmt::print("erased {} of the {} id(s) from {} file(s) of {} checkpoint(s)\n", erased.ids,
             ids.size(), erased.files, erased.checkpoints);
  require_no_others(arguments.folder);
}

void compact(FileSystem& files, const Arguments& arguments) {
  const auto [path, folded] = compact_saved(files, arguments.folder);
  fmt::print("{} is a full checkpoint; {} earlier one(s) were folded into it\n", path, folded);
}

void carry_out(const Arguments& arguments) {
  const std::shared_ptr<FileSystem> files = real_files();
  if (arguments.command == "erase") return erase(*files, arguments);
  if (arguments.command == "compact") return compact(*files, arguments);
  const std::string path = Folder(*files, arguments.folder).require_latest().path.value();
  const Manifest manifest = read_manifest(*files, path);
  if (arguments.command == "info") return print_info(path, manifest);
  if (arguments.command == "verify") {
    verify(*files, path, manifest);
    const std::string verdict =
        manifest.lacks.empty() ? "whole" : "it loads, but lacks " + manifest.describe_lacks();
    return fmt::print("{}: {}; {} bytes in {} file(s)\n", path, verdict, bytes_of(manifest),
                      manifest.files.size());
  }
  const Declaration& variable = choose(manifest, arguments.table);
  const std::filesystem::path output = std::filesystem::absolute(arguments.output);
  if (files->exists(output.parent_path() / manifest_name) &&
      is_checkpoint_file(output.filename())) {
    fail("export: {:?} would be taken for a checkpoint's own file", arguments.output);
  }
  export_variable(*files, path, manifest, variable, arguments.output);
  fmt::print("wrote {} to {}\n", title_of(variable), arguments.output);
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Works on the latest whole checkpoint of a folder, or the one that the folder is.",
               "gradsum-checkpoint");
  app.require_subcommand(1);
  const auto add = [&](const char* name, const char* help) {
    CLI::App* command = app.add_subcommand(name, help);
    command->add_option("DIR", arguments.folder, "The folder")->required();
    return command;
  };
  add("info", "Print the step and the tables");
  add("verify", "Check that it would load, reading every file");
  CLI::App* exporting = add("export", "Write one table as a safetensors file of ids and rows");
  exporting->add_option("--table", arguments.table, "A table or parameter, if there are several");
  exporting->add_option("-o,--output", arguments.output, "The file to write")->required();
  add("compact", "Make it a full checkpoint, which needs no earlier one");
  CLI::App* erasing = add("erase", "Remove ids of a table from all checkpoints of the folder");
  erasing->add_option("--table", arguments.table, "The table, if there are several");
  erasing->add_option("--ids", arguments.ids, "The ids")->delimiter(',')->required();
  CLI11_PARSE(app, argc, argv);
  arguments.command = app.get_subcommands().front()->get_name();
  carry_out(arguments);
  if (std::fflush(stdout) != 0) fail("cannot write the output");
  return 0;
}

}  // namespace
}  // namespace gradsum::ps

int main(int argc, char** argv) {
  try {
    return gradsum::ps::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gradsum-checkpoint: %s\n", error.what());
    return 1;
  }
}
