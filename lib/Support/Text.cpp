#include "qc/Support/Text.h"

namespace qc {

std::string quote(std::string_view name) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "'";
  for (char letter : name) {
    auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f)
      text += {'\\', 'x', digits[code / 16], digits[code % 16]};
    else
      text += letter;
  }
  return text + "'";
}

} // namespace qc
