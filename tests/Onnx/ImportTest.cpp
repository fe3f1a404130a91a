// What the importer does with names, options, external data and broken files.
// What each op computes is checked against ONNX Runtime in tests/python.
#include "Scratch.h"
#include "Testing.h"
#include "qc/Graph/Printer.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Support/Files.h"

#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

namespace qc::test {
namespace {

namespace fs = std::filesystem;

/// A dimension that starts with a digit is fixed, and "_" has no name.
std::string port(const std::string &name, const std::vector<std::string> &dims, int dataType = 1) {
  std::string shape;
  for (const std::string &dim : dims)
    shape += dim == "_"             ? "dim {} "
             : std::isdigit(dim[0]) ? concat("dim { dim_value: ", dim, " } ")
                                    : concat("dim { dim_param: '", dim, "' } ");
  return concat("input { name: '", name, "' type { tensor_type { elem_type: ", dataType,
                " shape { ", shape, "} } } } ");
}

std::string node(const std::string &op, const std::string &inputs, const std::string &outputs,
                 const std::string &more = "") {
  return concat("node { op_type: '", op, "' input: [", inputs, "] output: [", outputs, "] ", more,
                " } ");
}

/// The file for a graph in protobuf's text format, with the output y.
std::string model(const std::string &graph, int opset = 17) {
  onnx::ModelProto proto;
  std::string text = concat("ir_version: 8 graph { ", graph,
                            " output { name: 'y' } } opset_import { version: ", opset, " }");
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto)) << text;
  return proto.SerializeAsString();
}

const std::string x = port("x", {"2", "3"});
const std::string addW = x + node("Add", "'x', 'w'", "'y'");

std::string weights(const std::string &fields) {
  return concat("initializer { name: 'w' ", fields, " } ");
}

const Type &outputType(const Graph &graph) { return graph.type(graph.outputs().front().value); }

TEST(Import, RefusesWithOneLineThatNamesTheCause) {
  struct Case {
    std::string bytes, message;
  };
  const std::string image = port("x", {"1", "1", "4", "4"});
  const std::string pool = "attribute { name: 'kernel_shape' type: INTS ints: [2, 2] }";
  const std::vector<Case> cases = {
      {"", "the file is empty"},
      {"<html>Not Found</html>", "not an ONNX model"},
      {model(x + node("Relu", "'x'", "'y'"), 6), "opset 6 is not supported"},
      {model(x + node("Relu", "'x'", "'y'"), 900), "opset 900 is not supported"},
      {model(x + node("Frob", "'x'", "'y'", "name: 'f\\n1'")),
       "Frob 'f\\x0a1': unknown operator 'Frob' of domain 'ai.onnx'"},
      {model(x + node("Relu", "'x'", "'y'", "domain: 'com.acme'")),
       "unknown operator 'Relu' of domain 'com.acme'"},
      {model(x + node("Relu", "'z'", "'y'")), "Relu 'y': nothing defines its input 'z'"},
      {model(x + node("Relu", "'x'", "'z'")), "nothing defines the output 'y'"},
      {model(x + node("Relu", "'z'", "'y'") + node("Add", "'x', 'y'", "'z'")), "is on a cycle"},
      {model(x + node("Relu", "'x'", "'y'") + node("Abs", "'x'", "'y'")), "'y' is defined twice"},
      {model(x + node("Gemm", "'x'", "'y'")), "Gemm 'y': input 1 is missing"},
      {model(x + node("Flatten", "'x', 'x'", "'y'")), "takes no input 1"},
      {model(x + node("Relu", "'x'", "'y'", "attribute { name: 'slope' type: FLOAT }")),
       "attribute 'slope' is not supported"},
      {model(x + node("ReduceSum", "'x'", "'y'", "attribute { name: 'axes' type: INTS ints: 0 }")),
       "attribute 'axes' is not supported at opset 17"},
      {model(x + node("Softmax", "'x'", "'y'", "attribute { name: 'axis' type: FLOAT }")),
       "attribute 'axis': it has the wrong type"},
      {model(x + node("Softmax", "'x'", "'y'", "attribute { name: 'axis' type: INT i: 2 }")),
       "axis 2 is out of range"},
      {model(image + node("MaxPool", "'x'", "'y'",
                          pool + "attribute { name: 'strides' type: INTS ints: [3, 3] }"
                                 "attribute { name: 'ceil_mode' type: INT i: 1 }"
                                 "attribute { name: 'auto_pad' type: STRING s: 'VALID' }")),
       "disagree on the size"},
      {model(image + node("AveragePool", "'x'", "'z', 'y'", pool)), "output 1 of AveragePool 'z'"},
      {model(x + port("s", {"2"}, 7) + node("Reshape", "'x', 's'", "'y'")),
       "depends on the model's input 's'"},
      {model(port("x", {"n", "1"}) + node("Squeeze", "'x'", "'y'")), "free dimensions"},
      {model(port("x", {"2"}, 16) + node("Relu", "'x'", "'y'")),
       "input 'x': element type bfloat16"},
      {model(addW + weights("data_type: 22 dims: 3 raw_data: 'a'")), "needs 2"},
      {model(x + weights("data_type: 1 float_data: 3e38") + node("CumSum", "'x', 'w'", "'y'")),
       "'w' is float32, not an integer type"},
      {model(port("x", {}) + weights("data_type: 1 dims: 0") + node("Upsample", "'x', 'w'", "'y'"),
             9),
       "needs rank 1"},
      {model(addW + weights("data_type: 99")), "element type number 99"},
      {model(addW + weights("data_type: 1 dims: 3 raw_data: 'abcd'")),
       "Add 'y': tensor 'w': it has 4 bytes of data, but float32[3] needs 12"},
      {model(addW + weights("data_type: 1 dims: 3 float_data: [1, 2, 3, 4]")), "has 4 values"},
      {model(addW + weights("data_type: 1 dims: 4000000000")), "has 0 values"},
      {model(addW + weights("data_type: 1 dims: [4294967296, 4294967296]")), "past the limit"},
      {model(addW + weights("data_type: 1 dims: -3")), "negative dimension"},
      {model(port("x", std::vector<std::string>(13, "1")) + node("Relu", "'x'", "'y'")), "rank 13"},
      {model(weights("data_type: 7 dims: 2 int64_data: [1000000, 1000000]") +
             node("ConstantOfShape", "'w'", "'y'")),
       "past the limit"},
  };
  for (const auto &[bytes, message] : cases) {
    Result<Graph> graph = parseOnnx(bytes);
    ASSERT_TRUE(failsWith(graph, message)) << message;
    EXPECT_EQ(graph.error().message.find('\n'), std::string::npos);
  }
}

TEST(Import, EveryPrefixOfAFileIsCalledTruncated) {
  std::string bytes = model(addW + weights("data_type: 1 dims: 3 float_data: [1, 2, 3]"));
  must(parseOnnx(bytes));
  for (size_t length = 1; length < bytes.size(); ++length)
    EXPECT_TRUE(failsWith(parseOnnx(bytes.substr(0, length)), "truncated")) << length;
}

TEST(Import, DamagedBytesGiveAValidGraphOrAnError) {
  std::string bytes =
      model(port("x", {"n", "4", "6", "6"}) + weights("data_type: 7 dims: 2 int64_data: [1, 3]") +
            node("Split", "'x', 'w'", "'a', 'b'", "attribute { name: 'axis' type: INT i: 1 }") +
            node("Slice", "'b', 'w', 'w', 'w', 'w'", "'c'") + node("Shape", "'c'", "'s'") +
            node("Expand", "'c', 's'", "'d'") + node("Unsqueeze", "'d', 'w'", "'y'"));
  must(parseOnnx(bytes));
  Random random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = bytes;
    damaged[random.integer(0, std::ssize(bytes) - 1)] = static_cast<char>(random.integer(0, 127));
    Result<Graph> graph = parseOnnx(damaged);
    EXPECT_TRUE(graph ? bool(graph->verify()) : graph.error().kind != ErrorKind::Internal);
  }
}

/// `link` leads from the tensor that it is given to the one after it, and so from x to y.
std::string chain(int length, const std::function<std::string(std::string, std::string)> &link) {
  std::string nodes = node("Identity", "'x'", "'t0'");
  for (int i = 0; i < length; ++i)
    nodes += link(concat("'t", i, "'"), concat("'t", i + 1, "'"));
  return nodes + node("Identity", concat("'t", length, "'"), "'y'");
}

TEST(Import, RefusesSmallFilesThatAskForEndlessWork) {
  std::string pools = chain(60, [](const std::string &from, const std::string &to) {
    return node("MaxPool", from, to,
                "attribute { name: 'kernel_shape' type: INTS ints: 3 }"
                "attribute { name: 'strides' type: INTS ints: 2 }"
                "attribute { name: 'ceil_mode' type: INT i: 1 }");
  });
  std::string squares = chain(60, [](const std::string &from, const std::string &to) {
    return node("Shape", from, "'s" + from.substr(1)) +
           node("Tile", from + ", 's" + from.substr(1), to);
  });
  std::string loops = node("Relu", "'x'", "'y'", "attribute { name: 'slope' type: FLOAT }");
  for (int depth = 0; depth < 28; ++depth)
    loops = node("Loop", "'w', '', 'x'", "'y'",
                 concat("attribute { name: 'body' type: GRAPH g { input { name: 'i' } ",
                        "input { name: 'c' } input { name: 'x' } ", loops,
                        "output { name: 'c' } output { name: 'y' } } }"));
  for (const auto &[graph, message] : std::vector<std::pair<std::string, std::string>>{
           {port("x", {"1", "1", "n"}) + pools, "formula for a size is too long"},
           {port("x", {"n"}) + squares, "formula for a size is too long"},
           {weights("data_type: 1 dims: [1, 1, 1] float_data: 1") +
                node("MaxPool", "'w'", "'y'",
                     "attribute { name: 'kernel_shape' type: INTS ints: 4000000000 }"
                     "attribute { name: 'auto_pad' type: STRING s: 'SAME_UPPER' }"),
            "too many for a constant"},
           {concat(x, weights("data_type: 7 int64_data: 1"), loops), "'slope' is not supported"}})
    EXPECT_TRUE(failsWith(parseOnnx(model(graph)), message));
}

TEST(Import, AutomaticPaddingKeepsAFormulaShort) {
  std::string pools = chain(20, [](const std::string &from, const std::string &to) {
    return node("MaxPool", from, to,
                "attribute { name: 'kernel_shape' type: INTS ints: 3 }"
                "attribute { name: 'strides' type: INTS ints: 2 }"
                "attribute { name: 'auto_pad' type: STRING s: 'SAME_UPPER' }");
  });
  Graph graph = must(parseOnnx(model(port("x", {"1", "1", "n"}) + pools)));
  EXPECT_EQ(outputType(graph).dim(2), ceilDiv(Dim::symbol("n"), 1 << 20));
}

TEST(Import, ADeclaredSizeTakesNoMemory) {
  Graph graph =
      must(parseOnnx(model(port("x", {"1", "4294967296"}) + node("Trilu", "'x'", "'y'"))));
  for (const Value &value : graph.values())
    EXPECT_LT(value.constant ? value.constant->size() : 0, 10) << value.name;
}

TEST(Import, SortsNodesAndSkipsThoseThatNothingNeeds) {
  Graph graph = must(parseOnnx(model(x + node("Neg", "'a'", "'y'") + node("Frob", "'x'", "'b'") +
                                     node("Abs", "'x'", "'a'"))));
  EXPECT_EQ(run(graph, {Tensor::of<float>({2, 3}, {1, -2})})[0],
            Tensor::of<float>({2, 3}, {-1, -2, -0.0F, -0.0F, -0.0F, -0.0F}));
}

TEST(Import, AMadeUpNameNeverTakesOneOfTheModels) {
  Graph graph =
      must(parseOnnx(model(x + node("ReduceL1", "'x'", "'a'") + node("Exp", "'a'", "'a_Abs'") +
                           node("Neg", "'a_Abs'", "'y'"))));
  EXPECT_TRUE(graph.producer(*graph.findValue("a"))->is("ReduceSum")) << toText(graph);
  EXPECT_TRUE(graph.producer(*graph.findValue("a_Abs"))->is("Exp")) << toText(graph);
}

TEST(Import, ShapeArithmeticKeepsFreeDimensionsAndLeavesNoNodes) {
  Graph graph = must(
      parseOnnx(model(port("x", {"n", "8", "h"}) + weights("data_type: 7 dims: 1 int64_data: 0") +
                      "initializer { name: 'k' data_type: 7 dims: 1 int64_data: 2 }"
                      "initializer { name: 'rest' data_type: 7 dims: 1 int64_data: -1 }" +
                      node("Shape", "'x'", "'s'") + node("Gather", "'s', 'w'", "'a'") +
                      node("Mul", "'a', 'k'", "'b'") +
                      node("Concat", "'b', 'rest'", "'c'", "attribute { name: 'axis' type: INT }") +
                      node("Reshape", "'x', 'c'", "'y'"))));
  EXPECT_EQ(outputType(graph).shape(), (Shape{Dim::symbol("n") * 2, Dim::symbol("h") * 4}));
  EXPECT_EQ(graph.nodes().size(), 1) << toText(graph);
}

TEST(Import, ALongChainNeedsNoDeepRecursion) {
  constexpr int length = 20000;
  std::string graph = port("x", {"n"}) + node("Shape", "'x'", "'s0'");
  for (int i = length; i > 0; --i)
    graph += node("Neg", concat("'s", i - 1, "'"), concat("'s", i, "'"));
  graph += node("Reshape", concat("'x', 's", length, "'"), "'y'");
  EXPECT_EQ(outputType(must(parseOnnx(model(graph)))).shape(), Shape{Dim::symbol("n")});
}

TEST(Import, OptionsFixDimensionsAndCutTheModel) {
  std::string bytes = model(port("x", {"n", "_", "3"}) + port("z", {"n", "1", "1"}) +
                            node("Add", "'x', 'z'", "'a'") + node("Frob", "'a'", "'y'"));
  auto load = [&](LoadOptions options) {
    options.outputs.emplace_back("a");
    return parseOnnx(bytes, options);
  };
  Graph named = must(load({.dims = {{"n", 2}}}));
  EXPECT_EQ(named.outputs().front().name, "a");
  EXPECT_EQ(outputType(named).dim(0), 2);
  EXPECT_EQ(named.freeDims().size(), 1);
  Graph whole = must(load({.shapes = {{"x", {4, 5, 3}}}}));
  EXPECT_EQ(outputType(whole).shape(), (Shape{4, 5, 3}));
  EXPECT_TRUE(whole.freeDims().empty());

  EXPECT_TRUE(failsWith(load({.dims = {{"m", 2}}}), "no free dimension is named 'm'"));
  EXPECT_TRUE(failsWith(load({.dims = {{"m", 2}}}), "'n'"));
  EXPECT_TRUE(failsWith(load({.shapes = {{"v", {1}}}}), "named 'v'; the model has 'x', 'z'"));
  EXPECT_TRUE(
      failsWith(load({.shapes = {{"x", {4, 5, 6}}}}), "input 'x': shape [4, 5, 6] does not"));
  EXPECT_TRUE(failsWith(load({.shapes = {{"x", {4, 5}}}}), "does not fit"));
  EXPECT_TRUE(failsWith(load({.dims = {{"n", 2}}, .shapes = {{"x", {4, 5, 3}}}}), "does not fit"));
  EXPECT_TRUE(failsWith(load({.outputs = {"b"}}), "named 'b'; the model has 'x', 'z', 'a', 'y'"));
}

TEST(Import, OptionsBoundDimensionsAndFixInputs) {
  std::string bytes =
      model(port("x", {"n", "2"}, 6) + port("z", {"2"}, 6) + node("Add", "'x', 'z'", "'y'"));
  auto withZ = [&](const Tensor &z) { return parseOnnx(bytes, {.constants = {{"z", z}}}); };
  Tensor row = Tensor::of<int32_t>({1, 2}, {10, 20});
  EXPECT_EQ(run(must(withZ(Tensor::scalar(3.0))), {row})[0], Tensor::of<int32_t>({1, 2}, {13, 23}));
  EXPECT_EQ(run(must(withZ(Tensor::of<float>({2}, {1, 2}))), {row})[0],
            Tensor::of<int32_t>({1, 2}, {11, 22}));
  EXPECT_TRUE(failsWith(withZ(Tensor::scalar(0.5)), "input 'z': the value 0.5 does not fit int32"));
  EXPECT_TRUE(failsWith(withZ(Tensor::of<float>({3}, {})), "does not fit [2]"));

  EXPECT_EQ(outputType(must(parseOnnx(bytes, {.ranges = {{"n", {1, 9}}}}))).dim(0).bounds(),
            (DimRange{1, 9}));
  EXPECT_TRUE(failsWith(parseOnnx(bytes, {.ranges = {{"n", {9, 1}}}}), "cannot range"));
  EXPECT_TRUE(failsWith(parseOnnx(bytes, {.dims = {{"n", 10}}, .ranges = {{"n", {1, 9}}}}),
                        "outside its range"));
}

TEST(Import, ATableCutToALengthKeepsThatLength) {
  Graph graph = must(parseOnnx(model(
      port("x", {"n"}) + weights("data_type: 1 dims: 3 float_data: [1, 2, 3]") +
      "initializer { name: 'k' data_type: 7 dims: 1 int64_data: 0 }" + node("Shape", "'x'", "'s'") +
      node("Slice", "'w', 'k', 's'", "'p'") + node("Add", "'x', 'p'", "'y'"))));
  EXPECT_EQ(outputType(graph).shape(), Shape{Dim::symbol("n")});
}

TEST_F(Scratch, ALargeModelKeepsItsWeightsBesideIt) {
  Random random(1);
  Builder b;
  b.output("y", b.add(b.input("x", {1}), b.constant(random.floats({1 << 19}))));
  Graph graph = must(b.finish());
  OutputFiles files;
  int64_t size = must(stageOnnx(graph, folder / "m.onnx", files, 1 << 20));
  must(files.commit());
  EXPECT_EQ(fs::file_size(folder / "m.onnx.data"), 4 << 19);
  EXPECT_EQ(fs::file_size(folder / "m.onnx") + (4 << 19), size);
  EXPECT_EQ(must(serializeOnnx(must(loadOnnx(folder / "m.onnx")))), must(serializeOnnx(graph)));
}

TEST(Import, ExternalDataStaysInTheModelsFolder) {
  fs::path root = fs::path(testing::TempDir()) / concat("qc-external-", std::random_device()());
  fs::path path = root / "model" / "m.onnx";
  std::vector<float> stored = {9, 1, 2, 3};
  std::string_view data(reinterpret_cast<const char *>(stored.data()), 4 * stored.size());
  must(writeFile(root / "model" / "data" / "w.bin", data));
  must(writeFile(root / "outside.bin", data));
  fs::create_symlink(root / "outside.bin", root / "model" / "link.bin");
  auto bytesFor = [&](const std::string &location, const std::string &offset) {
    return model(addW + weights(concat("data_type: 1 dims: 3 data_location: EXTERNAL ",
                                       "external_data { key: 'location' value: '", location, "' } ",
                                       "external_data { key: 'offset' value: '", offset, "' }")));
  };
  auto load = [&](const std::string &location, const std::string &offset = "4") {
    must(writeFile(path, bytesFor(location, offset)));
    return loadOnnx(path);
  };

  EXPECT_EQ(run(must(load("data/w.bin")), {Tensor::of<float>({2, 3}, {})})[0],
            Tensor::of<float>({2, 3}, {1, 2, 3, 1, 2, 3}));
  for (const fs::path &location : {fs::path("../outside.bin"), root / "outside.bin", {"link.bin"}})
    EXPECT_TRUE(failsWith(load(location), "outside the model's folder")) << location;
  EXPECT_TRUE(failsWith(load("none.bin"), "'none.bin' is missing"));
  EXPECT_TRUE(failsWith(load("data/w.bin\\0x"), "not a file name"));
  EXPECT_TRUE(failsWith(load("none.bin"), path.string()));
  EXPECT_TRUE(failsWith(load("data/w.bin", "8"), "truncated"));
  EXPECT_TRUE(failsWith(load("data/w.bin", "-4"), "not a number of bytes"));
  EXPECT_TRUE(failsWith(parseOnnx(bytesFor("data/w.bin", "4")), "loaded by its path"));
  fs::remove_all(root);
}

} // namespace
} // namespace qc::test
