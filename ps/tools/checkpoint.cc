// gradsum-checkpoint: looks into a checkpoint, with no job.

#include <fmt/format.h>

#include <fmt/ranges.h>
#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>

#include "core/src/fail.h"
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

void carry_out(const Arguments& arguments) {
  const std::shared_ptr<FileSystem> files = real_files();
  const auto [path, passed_over] = Folder(*files, arguments.folder).latest();
  if (!path && !passed_over.empty())
    fail("there is no whole checkpoint in {:?}; {}", arguments.folder, passed_over);
  if (!path) fail("there is no checkpoint in {:?}", arguments.folder);
  const Manifest manifest = read_manifest(*files, *path);
  if (arguments.command == "info") return print_info(*path, manifest);
  if (arguments.command == "verify") {
    verify(*files, *path, manifest);
    const std::string verdict =
        manifest.lacks.empty() ? "whole" : "it loads, but lacks " + manifest.describe_lacks();
    return fmt::print("{}: {}; {} bytes in {} file(s)\n", *path, verdict, bytes_of(manifest),
                      manifest.files.size());
  }
  const Declaration& variable = choose(manifest, arguments.table);
  const std::filesystem::path output = std::filesystem::absolute(arguments.output);
  if (files->exists(output.parent_path() / manifest_name) &&
      is_checkpoint_file(output.filename())) {
    fail("export: {:?} would be taken for a checkpoint's own file", arguments.output);
  }
  export_variable(*files, *path, manifest, variable, arguments.output);
  fmt::print("wrote {} to {}\n", title_of(variable), arguments.output);
}

int run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Looks into the latest whole checkpoint of a folder, or the one that the folder is.",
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
