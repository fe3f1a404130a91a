// A fixture for tests that make files.
#pragma once

#include "Testing.h"

#include <filesystem>

namespace qc::test {

class Scratch : public testing::Test {
protected:
  Scratch() { std::filesystem::create_directory(folder); }
  ~Scratch() override {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }

  /// Empty at the start of each test.
  const std::filesystem::path folder =
      concat(testing::TempDir(), "qc-test-", std::random_device()());
};

} // namespace qc::test
