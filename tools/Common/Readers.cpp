#include "Readers.h"

#include "qc/Support/Limits.h"

namespace qc::tools {
namespace {

template <typename T>
bool readList(std::string_view text, char separator, std::vector<T> &numbers) {
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    if (!readNumber(text.substr(start, end - start), numbers.emplace_back()))
      return false;
    start = end + 1;
  }
  return true;
}

template <typename T>
std::optional<Tensor> readNumbers(std::string_view text) {
  std::vector<T> numbers;
  if (!readList(text, ',', numbers))
    return std::nullopt;
  return Tensor::of(numbers.size() == 1 ? Extents() : Extents{std::ssize(numbers)}, numbers);
}

} // namespace

bool readExtents(std::string_view text, Extents &extents) {
  return readList(text, 'x', extents) && std::ranges::min(extents) >= 1;
}

bool readRange(std::string_view text, DimRange &range) {
  size_t dots = text.find("..");
  return readNumber(text.substr(0, dots), range.lowest) &&
         readNumber(dots == std::string::npos ? text : text.substr(dots + 2), range.highest) &&
         range.lowest >= 0 && range.highest >= std::max<int64_t>(range.lowest, 1) &&
         range.highest <= limits::maxTensorElements;
}

std::optional<Tensor> readConstant(std::string_view text) {
  if (text == "true" || text == "false")
    return Tensor::scalar(text == "true");
  std::optional<Tensor> whole = readNumbers<int64_t>(text);
  return whole ? whole : readNumbers<double>(text);
}

Reader named(const std::function<bool(const std::string &, const std::string &)> &set) {
  return [set](const std::string &text) {
    size_t equals = text.rfind('=');
    return equals != std::string::npos && set(text.substr(0, equals), text.substr(equals + 1));
  };
}

Reader into(std::string &target) {
  return [&target](const std::string &text) { return !(target = text).empty(); };
}
Reader into(std::vector<std::string> &target) {
  return [&target](const std::string &text) { return !target.emplace_back(text).empty(); };
}
Reader into(std::vector<float> &target) {
  return [&target](const std::string &text) { return readNumber(text, target.emplace_back()); };
}

} // namespace qc::tools
