#include "YamlTree.h"

#include "qc/Support/Limits.h"

#include <llvm/ADT/SmallString.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/Support/YAMLParser.h>

namespace yaml = llvm::yaml;

namespace qc {

class YamlTree::Builder {
public:
  explicit Builder(YamlTree &tree) : tree_(tree) {}

  Result<YamlNode> run() {
    llvm::SourceMgr sources;
    // LLVM would otherwise print its complaints.
    sources.setDiagHandler(
        [](const llvm::SMDiagnostic &diagnostic, void *self) {
          static_cast<Builder *>(self)->complain(diagnostic.getLoc().getPointer(),
                                                 yaml::escape(diagnostic.getMessage(), false));
        },
        this);
    yaml::Stream stream(tree_.source_, sources);
    yaml::document_iterator document = stream.begin();
    YamlNode root = build(document->getRoot(), limits::maxYamlNesting);
    if (!error_ && ++document != stream.end())
      complain(placeOf(document->getRoot()), "a profile is one YAML document");
    return error_ ? Result<YamlNode>(*error_) : root;
  }

private:
  struct Anchor {
    YamlNode node;
    int64_t size;
  };

  static const char *placeOf(const yaml::Node *node) {
    return node ? node->getSourceRange().Start.getPointer() : nullptr;
  }

  void complain(const char *place, std::string_view message) {
    if (error_)
      return;
    llvm::StringRef source = tree_.source_;
    size_t offset = std::clamp(place, source.begin(), source.end()) - source.begin();
    bool hasTab = source.substr(source.rfind('\n', offset) + 1).ltrim(' ').starts_with('\t');
    error_ = tree_.faultAt(place, hasTab ? "YAML is indented with spaces, not tabs" : message);
  }

  YamlNode scalarOf(const yaml::ScalarNode &scalar) {
    llvm::StringRef raw = scalar.getRawValue();
    // Nearly all are plain numbers, which LLVM is slow to find nothing to do for.
    if (!raw.empty() && llvm::isDigit(raw.back()) && !raw.contains('\n'))
      return {YamlNode::Kind::Scalar, raw.begin(), raw};
    llvm::SmallString<64> storage;
    bool isNull = raw.rtrim() == "~" || raw.rtrim() == "null";
    return {isNull ? YamlNode::Kind::Null : YamlNode::Kind::Scalar, raw.begin(),
            tree_.texts_.emplace_back(scalar.getValue(storage))};
  }

  YamlNode collectionOf(yaml::Node &node, int levelsLeft) {
    std::vector<YamlNode> &items = tree_.lists_.emplace_back();
    auto add = [&](yaml::Node *item) {
      items.push_back(build(item, levelsLeft - 1));
      return !error_;
    };
    // Going on after an error would skip what is unread, which recurses.
    if (auto *sequence = llvm::dyn_cast<yaml::SequenceNode>(&node)) {
      for (yaml::Node &item : *sequence)
        if (!add(&item))
          break;
      return {YamlNode::Kind::Sequence, placeOf(&node), {}, items};
    }
    for (yaml::KeyValueNode &entry : llvm::cast<yaml::MappingNode>(node))
      if (!add(entry.getKey()) || !add(entry.getValue()))
        break;
    return {YamlNode::Kind::Mapping, placeOf(&node), {}, items};
  }

  YamlNode follow(const yaml::AliasNode &alias) {
    if (!anchors_.contains(alias.getName()))
      complain(alias.getName().begin(), "no anchor is named " + quote(alias.getName()));
    Anchor anchor = anchors_.lookup(alias.getName());
    size_ += anchor.size;
    if (size_ / limits::maxExpansion > std::ssize(tree_.source_))
      complain(alias.getName().begin(), "its aliases repeat too much, past the limit on expansion");
    return anchor.node;
  }

  YamlNode build(yaml::Node *node, int levelsLeft) {
    YamlNode built{.place = placeOf(node)};
    if (levelsLeft == 0)
      complain(built.place,
               concat("nested too deeply, past the limit of ", limits::maxYamlNesting));
    if (!node || error_)
      return built;
    int64_t sizeBefore = size_++;
    if (const auto *scalar = llvm::dyn_cast<yaml::ScalarNode>(node)) {
      built = scalarOf(*scalar);
    } else if (const auto *block = llvm::dyn_cast<yaml::BlockScalarNode>(node)) {
      built = {YamlNode::Kind::Scalar, built.place, tree_.texts_.emplace_back(block->getValue())};
    } else if (llvm::isa<yaml::SequenceNode, yaml::MappingNode>(node)) {
      built = collectionOf(*node, levelsLeft);
    } else if (const auto *alias = llvm::dyn_cast<yaml::AliasNode>(node)) {
      built = follow(*alias);
    }
    size_ += std::ssize(built.text);
    if (!node->getAnchor().empty())
      anchors_[node->getAnchor()] = {built, size_ - sizeBefore};
    return built;
  }

  YamlTree &tree_;
  llvm::StringMap<Anchor> anchors_;
  /// About the bytes so far, had every alias been written out.
  int64_t size_ = 0;
  std::optional<Error> error_;
};

Result<YamlNode> YamlTree::parse() { return Builder(*this).run(); }

int64_t YamlTree::lineOf(const char *place) const {
  const char *start = source_.data();
  return 1 + std::count(start, std::clamp(place, start, start + source_.size()), '\n');
}

} // namespace qc
