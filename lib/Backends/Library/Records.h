// Spells the runtime's structs as constants of a module.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

namespace qc::cpu {

using llvm::Constant;

class RecordBuilder : public llvm::IRBuilder<> {
public:
  explicit RecordBuilder(llvm::Module &module) : IRBuilder(module.getContext()), module_(module) {}

  Constant *null() { return llvm::ConstantPointerNull::get(getPtrTy()); }
  Constant *function(const std::string &name) {
    return name.empty() ? null() : module_.getFunction(name);
  }
  /// Its fields are placed as those of a C struct.
  Constant *record(llvm::ArrayRef<Constant *> fields) {
    return llvm::ConstantStruct::getAnon(getContext(), fields);
  }
  Constant *text(std::string_view letters) {
    return global(llvm::ConstantDataArray::getString(getContext(), letters));
  }
  template <typename T>
  Constant *array(const std::vector<T> &values) {
    return global(llvm::ConstantDataArray::get(getContext(), values));
  }
  llvm::GlobalVariable *global(Constant *value) {
    return new llvm::GlobalVariable(module_, value->getType(), true,
                                    llvm::GlobalValue::PrivateLinkage, value);
  }

  /// With nothing of them visible, several models link into one program.
  void hideDefinitions() {
    for (llvm::GlobalObject &object : module_.global_objects())
      if (!object.isDeclaration()) {
        object.setLinkage(llvm::GlobalValue::InternalLinkage);
        object.setComdat(nullptr);
      }
    for (llvm::GlobalAlias &alias : module_.aliases())
      alias.setLinkage(llvm::GlobalValue::InternalLinkage);
  }

protected:
  llvm::Module &module_;
};

} // namespace qc::cpu
