#include "qc/Data/Labels.h"

#include "qc/Data/SampleFiles.h"
#include "qc/Support/Files.h"
#include "qc/Support/Limits.h"

#include <csv.h>
#include <strings.h>

#include <charconv>
#include <cmath>

namespace qc {
namespace {

struct Row {
  int64_t line;
  std::vector<std::string> fields;
};

/// Leaves out rows that are empty and rows that start with '#'.
std::vector<Row> splitRows(std::string_view text, char separator) {
  struct State {
    std::vector<Row> rows;
    Row row{1};
    int lastEnd = 0;
  } state;
  auto addField = [](void *field, size_t size, void *context) {
    static_cast<State *>(context)->row.fields.emplace_back(
        std::string_view(static_cast<const char *>(field), size));
  };
  auto endRow = [](int end, void *context) {
    auto &[rows, row, lastEnd] = *static_cast<State *>(context);
    bool finishesCrLf = std::exchange(lastEnd, end) == '\r' && end == '\n' && row.fields.empty();
    Row ended = std::exchange(row, {row.line + !finishesCrLf});
    if (!std::ranges::all_of(ended.fields, &std::string::empty) &&
        !ended.fields[0].starts_with('#'))
      rows.push_back(std::move(ended));
  };
  csv_parser parser;
  csv_init(&parser, CSV_REPALL_NL);
  std::unique_ptr<csv_parser, void (*)(csv_parser *)> release(&parser, csv_free);
  csv_set_delim(&parser, separator);
  csv_set_space_func(&parser, [](unsigned char letter) -> int { return letter == ' '; });
  if (csv_parse(&parser, text.data(), text.size(), addField, endRow, &state) != text.size())
    throw std::bad_alloc(); // Nothing else stops a parser that is not strict.
  csv_fini(&parser, addField, endRow, &state);
  return std::move(state.rows);
}

std::optional<size_t> findColumn(const Row &row, std::initializer_list<const char *> titles) {
  for (const char *title : titles)
    for (size_t column = 0; column < row.fields.size(); ++column)
      if (::strcasecmp(row.fields[column].c_str(), title) == 0)
        return column;
  return std::nullopt;
}

/// Spreadsheets and NumPy write 3 as "3,0" or "3.0e+00". "3.000" could be three thousand, so it is
/// not taken.
std::optional<int64_t> parseClass(std::string text) {
  std::ranges::replace(text, ',', '.');
  const char *last = text.data() + text.size();
  double number = 0;
  auto [end, error] = std::from_chars(text.data() + text.starts_with('+'), last, number);
  if (error != std::errc() || end != last || text.ends_with(".000") || number < 0 ||
      number > limits::maxTensorElements || number != std::floor(number))
    return std::nullopt;
  return static_cast<int64_t>(number);
}

std::string sampleNameOf(const std::string &field) {
  std::filesystem::path file = field.substr(field.find_last_of("/\\") + 1);
  return hasSampleExtension(file) ? file.stem() : file;
}

Result<Labels> readColumns(std::span<const Row> rows, size_t columnCount, size_t fileColumn,
                           size_t labelColumn) {
  Labels labels;
  for (const auto &[line, fields] : rows) {
    if (fields.size() <= std::max(fileColumn, labelColumn))
      return invalidInput("line ", line, ": expected a file and a label");
    if (fields.size() > columnCount && !fields[columnCount].empty())
      return invalidInput("line ", line, ": there are more fields than columns");
    std::optional<int64_t> label = parseClass(fields[labelColumn]);
    if (!label)
      return invalidInput("line ", line, ": the label ", quote(fields[labelColumn]),
                          " is not a class number such as 0 or 7");
    auto entry = labels.emplace(sampleNameOf(fields[fileColumn]), *label).first;
    if (entry->second != *label)
      return invalidInput("line ", line, ": ", quote(entry->first), " has the label ",
                          entry->second, " on an earlier line, and here ", *label);
  }
  return labels;
}

} // namespace

Result<Labels> parseLabels(std::string_view csv) {
  return guardMemory([&]() -> Result<Labels> {
    constexpr std::string_view byteOrderMark = "\xef\xbb\xbf";
    csv.remove_prefix(csv.starts_with(byteOrderMark) ? byteOrderMark.size() : 0);
    if (csv.find('\0') != std::string_view::npos)
      return invalidInput("it is not UTF-8 text; save it as CSV in UTF-8");

    for (char separator : {',', ';', '\t'}) {
      std::vector<Row> rows = splitRows(csv, separator);
      for (auto row = rows.begin(); row != rows.end(); ++row) {
        auto file = findColumn(*row, {"file", "filename", "path", "image", "sample"});
        auto label = findColumn(*row, {"label", "class"});
        if (file && label)
          return readColumns({row + 1, rows.end()}, row->fields.size(), *file, *label);
      }
      if (!rows.empty() && rows[0].fields.size() == 2 && parseClass(rows[0].fields[1]))
        return readColumns(rows, 2, 0, 1);
    }
    return invalidInput("expected the header 'file,label', and then a row for each sample");
  });
}

Result<Labels> loadLabels(const std::filesystem::path &path) {
  FileContents contents = QC_TRY(readFile(path));
  return inFile(path, parseLabels(contents.bytes));
}

Result<bool> isTopClass(const Tensor &scores, int64_t label) {
  Extents extents = scores.extents();
  if (scores.size() < 2 || std::ranges::max(extents) != scores.size())
    return invalidInput("the output ", scores.type(), " is not one row of class scores",
                        extents.size() > 1 && extents[0] > 1
                            ? "; with a free batch, --stack makes each row a sample"
                            : "");
  if (label >= scores.size())
    return invalidInput("its label is ", label, ", but the model's classes are 0 to ",
                        scores.size() - 1);
  std::vector<double> values = scores.toVector<double>();
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); }))
    return false;
  return std::ranges::max_element(values) - values.begin() == label;
}

} // namespace qc
