#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "examples/train/data/formats.h"

namespace gradsum::train {
namespace {

using Words = std::initializer_list<std::string_view>;
using Places = std::vector<std::size_t>;

bool mentions(const std::string& name, Words words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return name.find(word) != std::string::npos; });
}

bool names_rating(const std::string& name) { return mentions(name, {"rating"}); }
bool names_time(const std::string& name) {
  return mentions(name, {"time", "date"}) || name == "ts";
}
bool names_row(const std::string& name) {
  return index_of({"", "id", "index", "row", "rowid", "row_id", "unnamed: 0"}, name).has_value();
}
bool names_user(const std::string& name) {
  return name == "uid" || mentions(name, {"user", "customer", "visitor", "reviewer", "session"});
}
bool names_item(const std::string& name) {
  return name == "iid" || mentions(name, {"item", "movie", "product", "book", "isbn", "asin",
                                          "song", "track", "article"});
}

/// The one place whose name passes `test`, or among several, the one that also passes `better`.
template <class Test, class Better>
std::optional<std::size_t> only(const Names& names, Places places, const Test& test,
                                const Better& better) {
  std::erase_if(places, [&](std::size_t i) { return !test(names[i]); });
  if (places.size() > 1) std::erase_if(places, [&](std::size_t i) { return !better(names[i]); });
  return places.size() == 1 ? std::optional(places.front()) : std::nullopt;
}

struct RatingsColumns {
  std::optional<std::size_t> user{};
  std::optional<std::size_t> item{};
  std::optional<std::size_t> rating{};
};

/// By the schema's names, and for those that the header lacks, by what names usually mean. Places
/// count only where the names leave no other reading.
RatingsColumns find_named(const Names& names, const Schema& schema, const Names& ignored) {
  const auto known = [&](const std::string& name) {
    return name.empty() ? std::nullopt : index_of(names, name);
  };
  RatingsColumns found{known(schema.features[0]), known(schema.features[1]), known(schema.label)};
  const bool named_alike = found.user && found.item && !schema.label.empty();
  const auto others = [&] {
    Places places;
    for (std::size_t i = 0; i < names.size(); ++i) {
      const bool taken =
          i == found.user || i == found.item || i == found.rating || i == known(schema.weight);
      if (!taken && !names_row(names[i]) && !names_time(names[i]) && !index_of(ignored, names[i]))
        places.push_back(i);
    }
    return places;
  };
  const auto is_id = [](const std::string& name) { return name.ends_with("id"); };
  if (!found.rating)
    found.rating = only(names, others(), names_rating,
                        [](const std::string& name) { return name == "rating"; });
  if (!found.user) found.user = only(names, others(), names_user, is_id);
  if (!found.item) found.item = only(names, others(), names_item, is_id);

  const Places left = others();
  const std::size_t lacking = (found.user ? 0 : 1) + (found.item ? 0 : 1);
  const bool rating_third =
      found.rating ? found.rating == 2 : left.size() > lacking && !names_row(names[0]);
  if (left.size() == lacking) {
    if (!found.user) found.user = left.front();
    if (!found.item) found.item = left.back();
  } else if (lacking > 0 && rating_third && found.user.value_or(0) == 0 &&
             found.item.value_or(1) == 1) {
    found.user = 0;
    found.item = 1;
  }
  if (!found.rating && !named_alike && found.user && found.item) {
    const Places rest = others();
    if (rest.size() == 1 || (!rest.empty() && rest.front() == 2)) found.rating = rest.front();
  }
  return found;
}

TableTop ratings_top(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                     bool may_lack_rating) {
  std::optional<TableTop> top = find_table(heads, 3);
  const std::optional<TableTop> pairs = find_table(heads, 2);
  if (!top || (may_lack_rating && pairs && top->numbers(2).empty() && top->names.empty()))
    top = pairs;
  if (!top) source.fail("expected a user and an item in each row; check --separator");
  // Where ids are text and nothing follows them, only its names tell a header from a row.
  const auto is_name = [&](const std::string& cell) {
    const std::string name = lower_case(cell);
    return (names_user(name) || names_item(name) || index_of(schema.features, name)) &&
           !name.empty() && std::ranges::none_of(name, is_digit);
  };
  const auto has_names = [&](const Head::Row& row) {
    return std::ranges::count_if(row.cells, is_name) >= 2;
  };
  const std::span rows = top->data();
  const auto header = std::ranges::find_if(rows, has_names);
  const auto is_title = [](const Head::Row& row) {
    return row.cells.size() < 2 || row.cells[1].empty();
  };
  if (top->names.empty() && std::ranges::count_if(rows, has_names) == 1 &&
      std::all_of(rows.begin(), header, is_title)) {
    top->rows_above += static_cast<std::size_t>(header - rows.begin());
    top->promote_header();
  }
  return *top;
}

RatingsColumns find_columns(const Source& source, const TableTop& top, const Schema& schema,
                            const Names& ignored = {}) {
  if (top.names.empty()) {
    const Names numbers = numbered_names(top.cells);
    const auto place = [&](const std::string& name, std::size_t usual) {
      if (parse_digits(name) >= 0) return index_of(numbers, name);
      if (!name.empty() && !schema.in_place)
        source.fail(
            "has no header, so it cannot be matched with the columns of the first training file");
      return usual < top.cells ? std::optional(usual) : std::nullopt;
    };
    return {place(schema.features[0], 0), place(schema.features[1], 1), place(schema.label, 2)};
  }
  return find_named(top.names, schema, ignored);
}

std::pair<std::size_t, std::size_t> require_pair(const Source& source, const RatingsColumns& found,
                                                 const Names& names) {
  if (found.user && found.item && found.user != found.item) return {*found.user, *found.item};
  source.fail(
      fmt::format("cannot tell the user and the item among the columns {}; give --user and --item, "
                  "or to learn from all columns, --label",
                  fmt::join(names, ", ")));
}

/// A log of what was shown, with a column that says what was clicked, is no list of interactions.
void refuse_impressions(const Source& source, const TableTop& top, const Names& names,
                        const Places& used, const Names& ignored) {
  for (std::size_t i = 0; i < names.size(); ++i) {
    const bool label = top.names.empty() ? i == 2
                                         : mentions(names[i], {"rating", "click"}) ||
                                               index_of(usual_labels(), names[i]);
    const std::vector<double> numbers = top.numbers(i);
    if (!label || std::ranges::count(used, i) > 0 || index_of(ignored, names[i]) ||
        std::set(numbers.begin(), numbers.end()) != std::set{0.0, 1.0})
      continue;
    source.fail(
        fmt::format("--task ranking takes every row for an interaction, but the column {0} has 0 "
                    "and 1; give --weight {0} to leave out the rows with 0, or --ignore {0}",
                    quote(names[i])));
  }
}

}  // namespace

bool is_ratings(const TableTop& top) {
  if (!top.names.empty()) return std::ranges::any_of(top.names, names_rating);
  const auto has_rating = [](const Head::Row& row) {
    return row.cells.size() >= 3 && parse_cell(row.cells[2]);
  };
  const auto is_short = [](const Head::Row& row) {
    return row.cells.size() <= 4 ||
           std::all_of(row.cells.begin() + 4, row.cells.end(),
                       [](const std::string& cell) { return cell.empty(); });
  };
  return !top.data().empty() && is_short(top.data().back()) &&
         2 * std::ranges::count_if(top.data(), has_rating) >= std::ssize(top.data()) &&
         !top.has_fractions(0) && !top.has_fractions(1);
}

void find_ratings_columns(const Source& source, const std::vector<Head>& heads,
                          const LayoutOptions& options, Schema& schema,
                          std::vector<std::string>& notices) {
  schema.features = {lower_case(options.user), lower_case(options.item)};
  const TableTop top = ratings_top(source, heads, schema, options.interactions);
  const bool named = !top.names.empty();
  const Names names = named ? top.names : numbered_names(top.cells);
  const auto given = [&](std::string_view flag, const std::string& name) {
    return name.empty() ? name : require_column(source, names, flag, name);
  };
  schema.features = {given("--user", options.user), given("--item", options.item)};
  schema.label = given("--label", options.label);
  schema.weight = given("--weight", options.weight);
  Names ignored;
  for (const std::string& name : options.ignore) ignored.push_back(given("--ignore", name));

  const RatingsColumns found = find_columns(source, top, schema, ignored);
  const auto [user, item] = require_pair(source, found, names);
  if (options.interactions) {
    refuse_impressions(source, top, names,
                       {user, item, index_of(names, schema.weight).value_or(user)}, ignored);
  } else if (!found.rating || found.rating == user || found.rating == item) {
    source.fail(
        "no column is the rating; give --label, or to learn from users and items alone, --task "
        "ranking");
  }
  const std::size_t rating = options.interactions ? 2 : found.rating.value_or(2);
  schema.in_place = user == 0 && item == 1 && rating == 2;
  if (named) {
    schema.features = {names[user], names[item]};
    schema.label = options.interactions ? "" : names[rating];
  } else if (!options.format && options.user.empty()) {
    notices.push_back(fmt::format(
        "{} has no header, so its columns are read as {}", source.name(),
        options.interactions
            ? "user and item; if they are not, give --user and --item their numbers"
            : "user, item and rating; if they are not, give --label the number of the label's"));
  }
}

Layout ratings_layout(const Source& source, const std::vector<Head>& heads, const Schema& schema,
                      bool for_test) {
  const TableTop top = ratings_top(source, heads, schema, for_test || schema.interactions);
  const Names names = top.names.empty() ? numbered_names(top.cells) : top.names;
  const RatingsColumns found = find_columns(source, top, schema);
  const auto [user, item] = require_pair(source, found, names);
  Layout layout = top.layout(
      source, !top.names.empty() && (names_user(names[user]) ||
                                     (found.rating && names_rating(names[*found.rating]))));
  layout.feature_cells = {user, item};
  if (!schema.interactions) layout.label_cell = found.rating;
  if (!schema.weight.empty()) layout.weight_cell = index_of(names, schema.weight);
  layout.cell_count =
      1 + std::max({user, item, layout.label_cell.value_or(0), layout.weight_cell.value_or(0)});
  return layout;
}

}  // namespace gradsum::train
