// An ONNX model as plain data, which keeps protobuf's headers out of the importer and the exporter.
#pragma once

#include "qc/Graph/Attributes.h"
#include "qc/Support/Files.h"
#include "qc/Tensor/Tensor.h"

#include <filesystem>
#include <unordered_map>
#include <unordered_set>

namespace qc::onnx {

inline constexpr int oldestOpset = 7;
inline constexpr int newestOpset = 29;

struct Body;
using Subgraph = std::shared_ptr<const Body>;
using Texts = std::vector<std::string>;
/// Inside a function: stands for this attribute of the node that calls it.
struct AttributeReference {
  std::string name;
};

/// What qc cannot hold is kept as an Error, here and below, and matters only if it is needed.
using AttributeValue = std::variant<int64_t, float, std::string, Ints, Floats, Tensor, Error, Texts,
                                    Subgraph, AttributeReference>;
using AttributeValues = std::map<std::string, AttributeValue>;

/// An empty name among the inputs or outputs stands for an optional one that is left out.
struct Operation {
  std::string op;
  std::vector<std::string> inputs;
  AttributeValues attributes;
  std::vector<std::string> outputs;
  std::string name;
  std::string domain; ///< Empty for ONNX's own.
  Texts captures;     ///< The tensors that its subgraphs read from outside.
};

struct Port {
  std::string name;
  Result<Type> type;
  bool hasShape = true; ///< If not, even the rank is unknown, and only the kind of `type` counts.
};

/// A tensor of 4-bit integers is held as 4-bit codes with a scale of 1.
struct Initializer {
  std::string name;
  Result<Tensor> tensor;
};

struct Body {
  std::string name;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Initializer> initializers;
  std::vector<Operation> operations;
};

/// An op that the model defines by other ops.
struct Function {
  Texts inputs;
  Texts outputs;
  AttributeValues defaults;
  std::vector<Operation> operations;
};

struct Model : Body {
  int64_t opset = 0;
  std::map<std::string, std::string> metadata;
  std::map<std::pair<std::string, std::string>, Function> functions; ///< By domain and op.
  std::set<std::filesystem::path> externalFiles;
};

/// External data is looked for beside `path`, and refused if there is no path. Tensors share the
/// bytes of a file that has an owner.
Result<Model> decodeModel(const FileContents &file,
                          const std::optional<std::filesystem::path> &path);

struct EncodedModel {
  std::string model;
  std::string data; ///< Empty unless the model was too large to hold its weights.
};

/// `model` holds no errors, and its types are written without their quantization. Past
/// `largestFile` bytes it refers to a file `dataName`, or is refused if that is empty.
Result<EncodedModel> encodeModel(const Model &model, int64_t largestFile,
                                 const std::string &dataName);

/// Unlike kindOfDataType(), this knows the 4-bit integers.
Result<Type> typeOfDataType(int64_t dataType, Shape shape);
int32_t dataTypeOf(const Type &type);
/// How a tensor of 4-bit integers is held.
Type fourBitType(ElemKind storage, Shape shape);
bool isFourBit(const Type &type);
/// The bytes that a tensor of this type takes in a file.
int64_t storedSize(const Type &type);

/// Between kinds and the numbers of TensorProto.DataType.
Result<ElemKind> kindOfDataType(int64_t dataType);
int32_t dataTypeOf(ElemKind kind);

/// What stands in a graph for a free dimension to which the file gives no name.
Dim unnamedDim(const std::string &input, int axis);
bool isUnnamedDim(const std::string &symbol);
/// Where Graph::metadata keeps the file's name for a free dimension of an output.
std::string dimNameKey(const std::string &output, int axis);
bool isDimNameKey(const std::string &key);

/// For messages: "Conv 'stem'", by the node's name or else its first output's.
std::string describe(const Operation &operation);

/// If ONNX has an op of this name with the op table's operands, attributes and meaning, the oldest
/// opset from 13 on that has it.
std::optional<int> opsetOfSameOp(std::string_view op);

/// The size that -1 stands for when `from` is reshaped to it and `others`.
Dim remainingDim(Shape from, const Shape &others);

/// Makes up names that differ from each other and from those reserved.
class Names {
public:
  /// False if it is taken.
  bool reserve(const std::string &name) { return taken_.insert(name).second; }
  /// `wanted`, with a suffix if it is taken.
  std::string fresh(const std::string &wanted);

private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> lastSuffix_;
};

} // namespace qc::onnx
