#include "examples/train/options.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "examples/train/data/inputs.h"

namespace gradsum::train {
namespace {

constexpr const char* description =
    "Trains a factorization machine, DeepFM or a ranking model, alone or under mpirun.\n"
    "Settings that are left out are chosen from the training data.\n";

constexpr const char* footer = R"(Formats, plain or compressed with gzip or zstd:
  csv      columns of numbers, categories or lists; without a header they are named 1, 2, ...
  ratings  a user, an item and a rating, by name or in that order; ranking needs no rating
  libsvm   label[:weight] index:value ...; also libfm, and libffm's field:index:value
  criteo   label, 13 integers, 26 categories

Examples:
  mpirun -np 3 gradsum-train --servers 1
  mpirun -np 2 gradsum-train --train ratings.dat --test held-out.dat
  gradsum-train --train monday/ --label clicked --checkpoint mon --resume
  gradsum-train --train 'tuesday/*.gz' --init-from mon --checkpoint tue --resume
  gradsum-train --checkpoint tue --resume --test new.csv --predictions new.txt
  gradsum-train --task ranking --train plays.csv --export vectors)";

/// CLI::Range lets NaN through, and prints its bounds with six decimals.
CLI::Validator between(double low, double high) {
  return {[=](const std::string& text) {
            const auto number = parse_number(text);
            if (number && *number >= low && *number <= high) return std::string();
            return fmt::format("expected a number from {} to {}, got {}", low, high, quote(text));
          },
          ""};
}

/// CLI11 reads an integer with a leading zero as octal.
std::string without_leading_zeros(const std::string& text) {
  const std::size_t first = text.find_first_not_of("+0");
  return first != std::string::npos && is_digit(text[first]) ? text.substr(first) : text;
}

template <class T>
CLI::Option* add_number(CLI::App& app, const std::string& name, T& value, double low, double high,
                        const std::string& help) {
  const bool real = std::is_same_v<T, double> || std::is_same_v<T, std::optional<double>>;
  return app.add_option(name, value, help)
      ->transform(without_leading_zeros)
      ->check(between(low, high))
      ->type_name(real ? "X" : "N");
}

/// An option that takes the name of one of `values`.
template <class Choice, class Enum>
void add_choice(CLI::App& app, const std::string& name, Choice& choice,
                std::initializer_list<Enum> values, const std::string& help) {
  std::vector<std::string> names;
  names.reserve(values.size());
  for (const Enum value : values) names.emplace_back(to_string(value));
  const auto choose = [&choice, all = std::vector(values)](const std::string& text) {
    for (const Enum value : all) {
      if (to_string(value) == text) choice = value;
    }
  };
  app.add_option_function<std::string>(name, choose, help)
      ->transform(CLI::IsMember(names, CLI::ignore_case))
      ->type_name("NAME");
}

void add_data_options(CLI::App& app, Options& options) {
  app.option_defaults()->group("Data");
  app.add_option("--train", options.train,
                 "Training files, folders or patterns. Without any, planted ratings are generated")
      ->type_name("FILE");
  app.add_option("--test", options.test,
                 "Files to score, with or without their labels; they never affect training")
      ->type_name("FILE");
  add_choice(app, "--format", options.layout.format,
             {Format::csv, Format::ratings, Format::libsvm, Format::criteo},
             "Inferred where the first file leaves no doubt");
  app.add_option("--separator", options.layout.separator,
                 "Between fields; by default a comma, \\t, ;, |, :: or spaces")
      ->type_name("TEXT");
  add_choice(app, "--decimal", options.layout.decimal, {Decimal::point, Decimal::comma},
             "The decimal mark, for numbers such as 1.382; by default found in each file");
  app.add_option("--label", options.layout.label,
                 "The column to predict; by default label, target, class, y or rating")
      ->type_name("COLUMN");
  app.add_option("--ignore", options.layout.ignore, "Columns to leave out")->type_name("COLUMN");
  app.add_option("--categorical", options.layout.categorical,
                 "csv columns whose numbers are ids or codes, not amounts")
      ->type_name("COLUMN");
  app.add_option("--list", options.layout.lists,
                 "csv columns whose cells hold several categories, as a|b|c")
      ->type_name("COLUMN");
  app.add_option("--weight", options.layout.weight, "The column that says how much each row counts")
      ->type_name("COLUMN");
  app.add_option("--user", options.layout.user,
                 "The users' column, for ratings or ranking; by default found by its name")
      ->type_name("COLUMN");
  app.add_option("--item", options.layout.item, "The items' column, likewise")->type_name("COLUMN");
  add_choice(app, "--task", options.labels.task,
             {Task::classification, Task::regression, Task::ranking},
             "Inferred from the labels; ranking learns from users and items alone");
  app.add_option("--positive", options.labels.positive,
                 "The positive class; by default the larger number, a yes, or the rarer")
      ->type_name("LABEL");
}

void add_training_options(CLI::App& app, Options& options) {
  app.option_defaults()->group("Training");
  app.add_option("--init-from", options.init_from,
                 "Go on from the finished model in this folder, with new --train files")
      ->needs("--train")
      ->type_name("DIR");
  add_choice(app, "--model", options.model, {ModelKind::fm, ModelKind::deepfm},
             "By default fm, a factorization machine; deepfm adds a small network");
  add_number(app, "--dim", options.dim, 0, 4096, "Factors for each feature; 0 is a linear model");
  add_number(app, "--epochs", options.epochs, 1, 1e6, "The most passes over the training data");
  add_number(app, "--batch", options.batch, 1, 1e7, "Examples in a step of the whole job");
  app.add_option("--optimizer", options.optimizer, "By default adagrad")
      ->transform(
          CLI::IsMember({"sgd", "adagrad", "rowwise-adagrad", "adam", "ftrl"}, CLI::ignore_case))
      ->type_name("NAME");
  add_number(app, "--lr", options.lr, 1e-12, 1e6,
             "Learning rate, for the loss summed over a batch");
  add_number(app, "--l2", options.l2, 0, 1e6, "L2 penalty on each use of a feature");
  add_number(app, "--validation", options.validation, 0, 0.9,
             "Share of rows held out to choose settings and stop early; 0 does neither");
  add_number(app, "--seed", options.seed, 0, 1e18, "For first values, shuffling and validation");
  add_number(app, "--window", options.window_mib, 1, 65536,
             "MiB of rows that the job shuffles at a time; by default 64");
  add_number(app, "--min-count", options.min_count, 1, 65535,
             "A feature gets a row once it has occurred this often; by default 1");
  add_number(app, "--evict-after", options.evict_after_steps, 1, 1e9,
             "Drop a row that has not been trained for this many steps; by default never");
  add_choice(app, "--storage", options.storage, {Precision::f32, Precision::bf16},
             "How the servers keep rows; by default f32");
}

void add_job_options(CLI::App& app, Options& options, double& timeout_s, double& late_timeout_s) {
  app.option_defaults()->group("Job");
  add_number(app, "--servers", options.run.servers, 0, 65536,
             "Ranks that only serve; by default 0: every rank works and serves");
  add_choice(
      app, "--device", options.device, {Processor::cpu, Processor::cuda},
      "Where workers compute; by default cpu. With cuda, a host's workers take its GPUs in turn");
  add_choice(app, "--dense", options.dense, {Dense::server, Dense::allreduce},
             "Keep dense parameters on the servers (the default), or on every worker");
  add_number(app, "--threads", options.run.threads, 0, 4096,
             "Threads for each rank; by default its share of the processors");
  add_number(app, "--timeout", timeout_s, 0.001, 1e7,
             "Seconds for which another process may be silent; by default 60");
  add_number(app, "--late-timeout", late_timeout_s, 0.001, 1e7,
             "Seconds to wait for a worker that is alive but late; by default 1800");
  const auto set_consistency = [&options](const std::string& text) {
    try {
      parse_consistency(text, "--consistency");
    } catch (const Error& error) {
      throw CLI::ValidationError(error.what());
    }
    options.run.consistency = text;
  };
  app.add_option_function<std::string>(
         "--consistency", set_consistency,
         "sync (the default); stale:N, where a worker may run N steps ahead; or async")
      ->type_name("NAME");
  add_number(app, "--cache-rows", options.cache_rows, 0, 1e9,
             "With stale:N, the hot rows of each table that a worker keeps; by default 0");
  app.add_option("--memory-bytes-max", options.run.memory_bytes_max,
                 "For the tables of each rank that holds some, such as 8GiB; by default no limit")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(std::int64_t{1} << 20, std::int64_t{1} << 50).description(""))
      ->type_name("SIZE");
  app.add_option("--spill", options.run.spill,
                 "Keep the rows that pass that limit on this local disk")
      ->needs("--memory-bytes-max")
      ->type_name("DIR");
}

/// The library drops the white space around it.
std::string read_token(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  if (trim(text.view()).empty()) {
    throw CLI::ValidationError("--token-file", fmt::format("cannot read a token from {}", path));
  }
  return text.str();
}

void add_network_options(CLI::App& app, Options& options) {
  RunOptions& run = options.run;
  app.option_defaults()->group("Network");
  const auto set_transport = [&run](const std::string& name) {
    run.transport = name == "tcp" ? Transport::tcp : Transport::mpi;
  };
  app.add_option_function<std::string>("--transport", set_transport,
                                       "What carries rows between the ranks; by default mpi")
      ->transform(CLI::IsMember({"mpi", "tcp"}, CLI::ignore_case))
      ->type_name("NAME");
  app.add_option("--interface", run.tcp_interface, "The network interface for --transport tcp")
      ->type_name("NAME");
  app.add_option("--connect", run.connect, "Use these gradsum-servers; every rank is then a worker")
      ->delimiter(',')
      ->excludes("--servers", "--transport", "--memory-bytes-max", "--spill")
      ->type_name("HOST:PORT,...");
  app.add_option_function<std::string>(
         "--token-file", [&run](const std::string& path) { run.token = read_token(path); },
         "Holds the servers' token; by default that is taken from GRADSUM_TOKEN")
      ->needs("--connect")
      ->type_name("FILE");
  app.add_option("--tls-ca", run.tls_ca_file,
                 "Use TLS, and trust the certificates in this PEM file")
      ->needs("--connect")
      ->type_name("FILE");
  add_number(app, "--replicas", run.replicas, 1, 2,
             "With 2, the job outlives a server; that needs --transport tcp or --connect");
  add_choice(app, "--wire", options.wire, {Precision::f32, Precision::bf16, Precision::f16},
             "How pulls and pushes travel; by default f32");
}

void check_job_options(const CLI::App& app, const Options& options) {
  const RunOptions& run = options.run;
  if (app.count("--interface") > 0 && run.transport != Transport::tcp) {
    throw CLI::RequiresError("--interface", "--transport tcp");
  }
  if (run.replicas > 1 && run.transport != Transport::tcp && run.connect.empty()) {
    throw CLI::RequiresError("--replicas 2", "--transport tcp or --connect");
  }
  if (options.cache_rows > 0 && parse_consistency(run.consistency, "--consistency").slack == 0) {
    throw CLI::RequiresError("--cache-rows", "--consistency stale:N, with N of at least 1");
  }
}

void check_folder(const std::string& folder, bool on_servers) {
  const std::filesystem::path path = (std::filesystem::path(folder) / "").lexically_normal();
  if (on_servers && path == ".") {
    throw CLI::ValidationError("--checkpoint",
                               "name a subfolder: the servers' own is for their last checkpoints");
  }
  if (!on_servers && std::filesystem::exists(path / "manifest.json")) {
    throw CLI::ValidationError(
        "--checkpoint",
        "name the folder that holds this checkpoint; to go back to it, move the later ones away");
  }
}

/// Before the job, whose start empties the file.
void check_timeline(const Options& options) {
  namespace fs = std::filesystem;
  const std::string& timeline = options.run.timeline;
  std::vector<std::string> others = {options.predictions, options.run.tls_ca_file};
  for (const std::vector<std::string>& names : {options.train, options.test}) {
    for (const std::string& name : names)
      std::ranges::copy(files_of(name), std::back_inserter(others));
  }
  std::error_code ignored;
  const auto resolved = [&](const std::string& path) {
    return fs::weakly_canonical(fs::absolute(path), ignored).string();
  };
  for (const std::string& other : others) {
    if (other.empty()) continue;
    if (fs::equivalent(timeline, other, ignored) || resolved(timeline) == resolved(other)) {
      throw CLI::ValidationError("--timeline", fmt::format("it would overwrite {}", other));
    }
  }
}

void add_output_options(CLI::App& app, Options& options) {
  app.option_defaults()->group("Output");
  app.add_option("--checkpoint", options.checkpoint,
                 "Save the job here as it goes, and at the end the model that is kept")
      ->type_name("DIR");
  add_number(app, "--checkpoint-steps", options.checkpoint_steps, 1, 1e18,
             "Steps between saves, beside that after each epoch; by default 50000")
      ->needs("--checkpoint");
  app.add_flag("--resume", options.resume,
               "Go on from the checkpoint; a finished model scores --test, and needs no --train")
      ->needs("--checkpoint");
  app.add_option("--predictions", options.predictions,
                 "Write a rating, probability or score for each test row")
      ->type_name("FILE");
  app.add_option("--export", options.export_folder,
                 "Write each column's vectors and the text of their ids, for NumPy")
      ->type_name("DIR");
  app.add_option("--timeline", options.run.timeline,
                 "Write a timeline of all ranks, which Perfetto opens")
      ->type_name("FILE");
  app.add_flag("--json", options.json, "Print the result as one JSON object");
}

}  // namespace

std::variant<Options, Usage> parse_options(int argc, const char* const* argv) {
  Options options;
  double timeout_s = static_cast<double>(options.run.timeout_ms) / 1000;
  double late_timeout_s = static_cast<double>(options.run.late_timeout_ms) / 1000;
  CLI::App app(description, "gradsum-train");
  app.footer(footer);
  add_data_options(app, options);
  add_training_options(app, options);
  add_job_options(app, options, timeout_s, late_timeout_s);
  add_network_options(app, options);
  add_output_options(app, options);
  try {
    app.parse(argc, argv);
    for (const CLI::Option* option : app.get_options()) {
      if (option->count() == 0) continue;
      options.given.insert(option->get_name());
      if (option->get_group() == "Data" && options.train.empty() && !options.resume) {
        throw CLI::RequiresError(option->get_name(), "--train");
      }
    }
    for (const char* name : {"--test", "--predictions", "--checkpoint", "--init-from", "--export",
                             "--tls-ca", "--timeline", "--spill"}) {
      if (app.count(name) > 0 && app.get_option(name)->results().front().empty()) {
        throw CLI::ValidationError(name, "expected a file name, got an empty one");
      }
    }
    if (!options.checkpoint.empty()) check_folder(options.checkpoint, app.count("--connect") > 0);
    if (!options.predictions.empty() && !options.train.empty() && options.test.empty()) {
      throw CLI::RequiresError("--predictions", "--test");
    }
    if (!options.run.timeline.empty()) check_timeline(options);
    check_job_options(app, options);
    if (options.model == ModelKind::deepfm && options.dim == 0) {
      throw CLI::ValidationError("--dim", "expected 1 or more for --model deepfm, got 0");
    }
    if (options.labels.task == Task::ranking &&
        (options.dim == 0 || options.model != ModelKind::fm)) {
      throw CLI::ValidationError("--task ranking",
                                 "it has a model of its own, with a --dim of 1 or more");
    }
  } catch (const CLI::ParseError& error) {
    std::ostringstream text;
    const int status = app.exit(error, text, text) == 0 ? 0 : 2;
    return Usage{.status = status, .text = text.str()};
  }
  options.run.timeout_ms = std::llround(timeout_s * 1000);
  options.run.late_timeout_ms = std::llround(late_timeout_s * 1000);
  if (options.layout.separator == "\\t") options.layout.separator = "\t";
  return options;
}

}  // namespace gradsum::train
