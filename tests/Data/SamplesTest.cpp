// What only the library's callers see. tests/python compares the readers with NumPy and Pillow.
#include "qc/Data/Npz.h"
#include "qc/Data/SampleFiles.h"
#include "qc/Support/Files.h"

#include "Scratch.h"

namespace qc::test {
namespace {

Graph graphWithInput(const Type &type) {
  Graph graph;
  must(graph.addInput("x", type));
  return graph;
}

Result<std::vector<Tensor>> readAll(SampleSource &source) {
  std::vector<Tensor> tensors;
  while (std::optional<Sample> sample = QC_TRY(source.next()))
    tensors.push_back(sample->inputs.at(0));
  return tensors;
}

Result<std::vector<Tensor>> readAll(const std::filesystem::path &path, const Type &type) {
  return readAll(*QC_TRY(openSamples(path, graphWithInput(type))));
}

using Samples = Scratch;

TEST_F(Samples, SourcesRewind) {
  std::vector<Tensor> all = {Tensor::scalar(1.F), Tensor::scalar(2.F), Tensor::scalar(3.F)};
  must(writeFile(folder / "a.npz", must(serializeNpz({{{"x", Tensor::of<float>({2}, {1, 2})}}}))));
  must(writeFile(folder / "b.npz", must(serializeNpz({{{"x", all[2]}}}))));
  std::unique_ptr<SampleSource> sources[] = {
      samplesFromMemory({{all[0]}, {all[1]}, {all[2]}}),
      must(openSamples(folder, graphWithInput(all[0].type())))};
  for (const auto &source : sources) {
    EXPECT_EQ(source->expectedCount(), 3);
    EXPECT_EQ(must(readAll(*source)), all);
    EXPECT_EQ(must(readAll(*firstSamples(*source, 1))), std::vector{all[0]});
    EXPECT_EQ(firstSamples(*source, 5)->expectedCount(), 3);
    source->rewind();
    EXPECT_EQ(must(readAll(*source)), all);
  }
}

TEST_F(Samples, RandomTensorsSurviveAnArchive) {
  Random random(1);
  for (int round = 0; round < 50; ++round) {
    Shape shape(random.integer(0, 4));
    for (Dim &dim : shape)
      dim = random.integer(1, 5);
    Type type(random.pick({ElemKind::Bool, ElemKind::Int8, ElemKind::UInt16, ElemKind::Int64}),
              shape);
    Tensor tensor = random.chance() ? random.integers(type) : random.floats(type.extents());
    must(writeFile(folder / "a.npz", must(serializeNpz({{{"x", tensor}}}))));
    EXPECT_EQ(must(readAll(folder, tensor.type())), std::vector{tensor});
  }
}

TEST_F(Samples, ADamagedArchiveIsRefusedOrReadRight) {
  Tensor tensor = Random(2).floats({2, 3});
  std::string whole = must(serializeNpz({{{"x", tensor}}}));
  for (size_t position = 0; position < whole.size(); ++position) {
    std::string damaged = whole;
    damaged[position] ^= 1;
    must(writeFile(folder / "a.npz", damaged));
    if (auto tensors = readAll(folder, tensor.type()))
      EXPECT_EQ(*tensors, std::vector{tensor}) << position;
    else
      EXPECT_TRUE(failsWith(tensors, "a.npz")) << position;
  }
}

TEST_F(Samples, AnArrayOfAnyOtherLengthIsRefused) {
  std::string header = "{'descr': '<i2', 'fortran_order': False, 'shape': (2,), }\n";
  std::string whole = concat("\x93NUMPY\1", '\0', char(header.size()), '\0', header, "\1\1\2\2");
  for (size_t size = 0; size < whole.size() + 3; ++size) {
    must(writeFile(folder / "a.npy", (whole + "more").substr(0, size)));
    auto tensors = readAll(folder, Type(ElemKind::Int16, {2}));
    if (size == whole.size())
      EXPECT_EQ(must(tensors), std::vector{Tensor::of<int16_t>({2}, {257, 514})});
    else
      EXPECT_TRUE(failsWith(tensors, "a.npy")) << size;
  }
}

} // namespace
} // namespace qc::test
