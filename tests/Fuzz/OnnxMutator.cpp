// Changes a model one field at a time, since changes to its bytes seldom get past protobuf.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <optional>
#include <random>

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace qc::fuzz {
namespace {

using Field = google::protobuf::FieldDescriptor;
using google::protobuf::Message;

/// One value in a model.
struct Slot {
  Message *message;
  const Field *field;
  int index; ///< Negative unless the field is repeated.

  const auto &access() const { return *message->GetReflection(); }
  Message &child() const {
    return index < 0 ? *access().MutableMessage(message, field)
                     : *access().MutableRepeatedMessage(message, field, index);
  }
};

#define QC_GET(slot, Kind)                                                                         \
  ((slot).index < 0                                                                                \
       ? (slot).access().Get##Kind(*(slot).message, (slot).field)                                  \
       : (slot).access().GetRepeated##Kind(*(slot).message, (slot).field, (slot).index))
#define QC_SET(slot, Kind, value)                                                                  \
  ((slot).index < 0                                                                                \
       ? (slot).access().Set##Kind((slot).message, (slot).field, value)                            \
       : (slot).access().SetRepeated##Kind((slot).message, (slot).field, (slot).index, value))

std::vector<Slot> slotsOf(Message &root) {
  std::vector<Slot> slots;
  std::vector<const Field *> fields;
  for (std::vector<Message *> pending = {&root}; !pending.empty();) {
    Message &message = *pending.back();
    pending.pop_back();
    message.GetReflection()->ListFields(message, &fields);
    for (const Field *field : fields) {
      int end = field->is_repeated() ? message.GetReflection()->FieldSize(message, field) : 0;
      for (int index = field->is_repeated() ? 0 : -1; index < end; ++index) {
        slots.push_back({&message, field, index});
        if (field->message_type())
          pending.push_back(&slots.back().child());
      }
    }
  }
  return slots;
}

class Mutator {
public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int below(size_t count) { return static_cast<int>(random_() % count); }

  /// Values are also taken from `donor`, which may be `model` itself.
  void mutate(onnx::ModelProto &model, onnx::ModelProto &donor) {
    std::vector<Slot> slots = slotsOf(model);
    if (&donor == &model && below(4) > 0)
      std::erase_if(slots, std::not_fn(holdsNumbers));
    if (slots.empty())
      return;
    Slot slot = slots[below(slots.size())];
    if (below(12) == 0)
      remove(slot);
    else if (slot.index >= 0 && below(6) == 0)
      change(append(slot), {}, donor);
    else
      change(slot, below(2) == 0 ? slots : std::vector<Slot>(), donor);
    if (below(16) > 0)
      std::ranges::for_each(*model.mutable_graph()->mutable_initializer(), fitData);
  }

  /// Feeds an input of `next` from the first output of `model`.
  void chain(onnx::ModelProto &model, onnx::ModelProto next) {
    if (model.graph().output().empty() || next.graph().input().empty())
      return;
    onnx::GraphProto &graph = *next.mutable_graph();
    int position = below(2) * below(graph.input_size());
    std::string joint = graph.input(position).name(), suffix = std::to_string(below(100));
    graph.mutable_input()->DeleteSubrange(position, 1);
    for (const Slot &slot : slotsOf(graph))
      if (std::string name = isTensorName(slot) ? QC_GET(slot, String) : ""; !name.empty())
        QC_SET(slot, String, name == joint ? model.graph().output(0).name() : name + suffix);
    model.mutable_graph()->clear_output();
    model.mutable_graph()->MergeFrom(graph);
  }

private:
  /// Sizes and kinds have to agree, so those among `peers` that were equal stay so.
  void change(const Slot &slot, const std::vector<Slot> &peers, Message &donor) {
    if (slot.field->cpp_type() == Field::CPPTYPE_INT32) {
      int32_t old = QC_GET(slot, Int32), kind = below(24);
      QC_SET(slot, Int32, kind);
      for (const Slot &peer : peers)
        if (peer.field->cpp_type() == Field::CPPTYPE_INT32 && QC_GET(peer, Int32) == old)
          QC_SET(peer, Int32, kind);
    } else if (slot.field->cpp_type() == Field::CPPTYPE_INT64) {
      int64_t old = QC_GET(slot, Int64), value = integer(old);
      QC_SET(slot, Int64, value);
      for (const Slot &peer : peers)
        if (isSize(slot) && isSize(peer) && QC_GET(peer, Int64) == old)
          QC_SET(peer, Int64, value);
    } else if (slot.field->cpp_type() == Field::CPPTYPE_FLOAT) {
      QC_SET(slot, Float, real());
    } else if (slot.field->cpp_type() == Field::CPPTYPE_STRING) {
      QC_SET(slot, String, text(slot, donor));
    } else if (std::optional<Slot> other = similar(slot, donor);
               other && slot.field->message_type()) {
      slot.child().ParseFromString(other->child().SerializeAsString());
    }
  }

  /// Gives a small tensor as many bytes as its type now takes.
  static void fitData(onnx::TensorProto &tensor) {
    constexpr std::array sizes = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8}; // By data type.
    double size =
        static_cast<size_t>(tensor.data_type()) < sizes.size() ? sizes[tensor.data_type()] : 0;
    if (size == 0 || !tensor.has_raw_data())
      return;
    for (int64_t dim : tensor.dims())
      size *= static_cast<double>(dim);
    if (size >= 0 && size <= 1024)
      tensor.mutable_raw_data()->resize(static_cast<size_t>(size));
  }

  static bool isSize(const Slot &slot) {
    return slot.field->name() == "dims" || slot.field->name() == "dim_value";
  }

  static bool holdsNumbers(const Slot &slot) {
    return slot.field->cpp_type() <= Field::CPPTYPE_FLOAT || slot.field->name() == "raw_data" ||
           slot.field->name() == "dim";
  }

  static bool isTensorName(const Slot &slot) {
    const std::string &name = slot.field->name();
    return slot.field->cpp_type() == Field::CPPTYPE_STRING &&
           (name == "input" || name == "output" ||
            (name == "name" &&
             slot.field->containing_type() != onnx::AttributeProto::descriptor()));
  }

  std::optional<Slot> similar(const Slot &slot, Message &donor) {
    std::vector<Slot> slots = slotsOf(donor);
    bool isName = isTensorName(slot);
    std::erase_if(slots, [&](const Slot &other) {
      return isName ? !isTensorName(other) : other.field != slot.field;
    });
    return slots.empty() ? std::nullopt : std::optional(slots[below(slots.size())]);
  }

  static void remove(const Slot &slot) {
    if (slot.index < 0)
      return slot.access().ClearField(slot.message, slot.field);
    int last = slot.access().FieldSize(*slot.message, slot.field) - 1;
    slot.access().SwapElements(slot.message, slot.field, slot.index, last);
    slot.access().RemoveLast(slot.message, slot.field);
  }

  static Slot append(Slot slot) {
    if (slot.field->cpp_type() == Field::CPPTYPE_INT64)
      slot.access().AddInt64(slot.message, slot.field, QC_GET(slot, Int64));
    else if (slot.field->cpp_type() == Field::CPPTYPE_STRING)
      slot.access().AddString(slot.message, slot.field, "");
    else if (slot.field->message_type())
      slot.access().AddMessage(slot.message, slot.field);
    slot.index = slot.access().FieldSize(*slot.message, slot.field) - 1;
    return slot;
  }

  /// Small, near the old value, or near a power of two.
  int64_t integer(uint64_t old) {
    uint64_t step = below(3) - 1;
    switch (below(6)) {
    case 0:
      return static_cast<int64_t>((uint64_t{1} << 63) + step);
    case 1:
      return static_cast<int64_t>(((below(4) == 0 ? UINT64_MAX : 1) << below(64)) + step);
    case 2:
      return static_cast<int64_t>(old + step);
    default:
      return below(2) == 0 ? below(2) : below(12) - 3;
    }
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    const std::array<float, 8> odd = {
        0, 0.5, 1e-9, 1e19, Limits::max(), Limits::denorm_min(), Limits::infinity(), NAN};
    return below(2) == 0 ? static_cast<float>(integer(0))
                         : odd[below(odd.size())] * (below(4) == 0 ? -1.0F : 1.0F);
  }

  template <typename T>
  void overwrite(std::string &bytes, T value) {
    if (bytes.size() >= sizeof(T))
      std::memcpy(&bytes[below(bytes.size() / sizeof(T)) * sizeof(T)], &value, sizeof(T));
  }

  std::string text(const Slot &slot, Message &donor) {
    std::string bytes = QC_GET(slot, String);
    if (slot.field->name() == "raw_data") {
      bool isFloat =
          static_cast<onnx::TensorProto *>(slot.message)->data_type() == onnx::TensorProto::FLOAT;
      isFloat ? overwrite(bytes, real()) : overwrite(bytes, integer(0));
    } else if (std::optional<Slot> other = similar(slot, donor); other && below(3) > 0) {
      bytes = QC_GET(*other, String);
    } else {
      size_t size = bytes.size();
      bytes.resize(size + 16);
      bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(bytes.data()), size, bytes.size()));
    }
    return bytes;
  }

  std::mt19937_64 random_;
};

/// 0 if it does not fit, and libFuzzer then tries again.
size_t store(const onnx::ModelProto &model, uint8_t *data, size_t maxSize) {
  return model.SerializeToArray(data, static_cast<int>(maxSize)) ? model.GetCachedSize() : 0;
}

} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t maxSize,
                                          unsigned seed) {
  Mutator mutator(seed);
  onnx::ModelProto model;
  if (mutator.below(16) == 0 || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, maxSize);
  mutator.mutate(model, model);
  return store(model, data, maxSize);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                            size_t otherSize, uint8_t *out, size_t maxSize,
                                            unsigned seed) {
  Mutator mutator(seed);
  onnx::ModelProto model, donor;
  if (!model.ParseFromArray(data, static_cast<int>(size)) ||
      !donor.ParseFromArray(other, static_cast<int>(otherSize)))
    return 0;
  if (mutator.below(3) == 0)
    mutator.chain(model, std::move(donor));
  else
    mutator.mutate(model, donor);
  return store(model, out, maxSize);
}

} // namespace qc::fuzz
