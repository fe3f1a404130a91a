#include "qc/Data/SampleFiles.h"

#include "ArraySamples.h"
#include "Conversion.h"
#include "TensorFolder.h"
#include "qc/Data/Pixels.h"
#include "qc/Graph/Ports.h"
#include "qc/Support/Files.h"

#include <charconv>
#include <cmath>
#include <iomanip>

namespace fs = std::filesystem;

namespace qc {
namespace {

constexpr std::string_view knownFiles = ".npy, .npz, .jpg, .jpeg or .png";

enum class Format { Npy, Npz, Image, TensorFolder };

std::optional<Format> formatOf(const fs::path &path) {
  std::string extension = path.extension();
  for (char &letter : extension)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".npy")
    return Format::Npy;
  if (extension == ".npz")
    return Format::Npz;
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".png")
    return Format::Image;
  return std::nullopt;
}

struct File {
  fs::path path;
  Format format;
  int64_t sampleCount = 1;

  std::string stem() const {
    return format == Format::TensorFolder ? path.filename() : path.stem();
  }

  /// Positions in a stack are padded with zeros, so that names sort as the samples do.
  std::string nameOf(int64_t position) const {
    if (sampleCount == 1)
      return stem();
    int digits = static_cast<int>(std::to_string(sampleCount - 1).size());
    return concat(stem(), "_", std::setfill('0'), std::setw(digits), position);
  }
  std::string originOf(int64_t position) const {
    return quote(path.string()) + (sampleCount == 1 ? "" : concat(", sample ", position));
  }
};

struct Listing {
  std::vector<File> files;
  int64_t skippedCount = 0;
};

Result<Listing> listFolder(const fs::path &folder) {
  Listing listing;
  std::error_code error, ignored;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    // Hidden files include the "._photo.jpg" that macOS leaves beside each photo.
    if (entry->path().filename().string().starts_with('.'))
      continue;
    std::optional<Format> format = formatOf(entry->path());
    // A broken link is kept, to be reported.
    if (format && (entry->is_regular_file(ignored) || !entry->exists(ignored)))
      listing.files.push_back({entry->path(), *format});
    else if (!tensorFilesIn(entry->path()).empty())
      listing.files.push_back({entry->path(), Format::TensorFolder});
    else
      ++listing.skippedCount;
  }
  if (error)
    return systemError(error.message());
  if (listing.files.empty())
    return invalidInput("the folder has no ", knownFiles, " file directly in it");
  std::ranges::sort(listing.files, {},
                    [](const File &file) -> const std::string & { return file.path.native(); });
  return listing;
}

Result<Listing> list(const fs::path &path) {
  std::error_code error;
  fs::file_status status = fs::status(path, error);
  if (error)
    return systemError(error.message());
  if (!tensorFilesIn(path).empty())
    return Listing{{{(fs::absolute(path, error) / ".").lexically_normal().parent_path(),
                     Format::TensorFolder}}};
  if (fs::is_directory(status))
    return listFolder(path);
  std::optional<Format> format = formatOf(path);
  if (!format || !fs::is_regular_file(status))
    return invalidInput("it is not a folder or a ", knownFiles, " file");
  return Listing{{{path, *format}}};
}

Status checkNamesDiffer(const std::vector<File> &files) {
  auto clash = [](const File &a, const File &b, const std::string &name) {
    return invalidInput(quote(a.path.string()), " and ", quote(b.path.string()),
                        " both give a sample named ", quote(name), "; rename one");
  };
  std::map<std::string, const File *> byStem;
  for (const File &file : files)
    if (auto [earlier, isNew] = byStem.emplace(file.stem(), &file); !isNew)
      return clash(*earlier->second, file, earlier->first);

  // A file named like "a_1" may meet a sample from the stack "a".
  for (const auto &[stem, file] : byStem) {
    size_t separator = stem.rfind('_');
    if (separator == std::string::npos || file->sampleCount > 1)
      continue;
    auto stack = byStem.find(stem.substr(0, separator));
    uint64_t position = 0;
    std::from_chars(stem.data() + separator + 1, stem.data() + stem.size(), position);
    if (stack != byStem.end() && position < stack->second->sampleCount &&
        stack->second->nameOf(position) == stem)
      return clash(*stack->second, *file, stem);
  }
  return {};
}

class Reader final : public SampleFiles {
public:
  Reader(Listing listing, const Graph &graph, SampleOptions options)
      : listing_(std::move(listing)), options_(std::move(options)) {
    for (ValueId id : givenInputs(graph, options_.states)) {
      inputs_.push_back({graph.value(id).name, graph.type(id)});
      pixels_ = pixelFormatOf(graph, id);
    }
  }

  /// Counts the samples, and finds what faults it can before any time is spent on a model.
  Status survey() {
    for (File &file : listing_.files) {
      if (file.format == Format::Image)
        QC_TRY(inFile(file.path, checkImagesServe()));
      else if (file.format != Format::TensorFolder)
        file.sampleCount = QC_TRY(inFile(file.path, openArrays(file))).count();
      count_ += file.sampleCount;
    }
    if (options_.images && !options_.imagesAreOptional &&
        std::ranges::count(listing_.files, Format::Image, &File::format) == 0)
      return invalidInput(quote(listing_.files.front().path.string()),
                          ": arrays are used as they are, so the image options do not apply");
    narrowToShard();
    rewind();
    return checkNamesDiffer(listing_.files);
  }

  Result<std::optional<Sample>> next() override {
    if (left_ == 0)
      return std::optional<Sample>();
    const File &file = listing_.files[fileIndex_];
    Sample sample{
        file.nameOf(position_), file.originOf(position_), {}, position_ == 0, file.stem()};
    sample.inputs = QC_TRY(guardMemory([&] { return read(file); }).within(sample.origin));
    if (!options_.allowNonFinite)
      QC_TRY(checkFinite(sample.inputs).within(sample.origin));
    --left_;
    if (++position_ == file.sampleCount)
      moveTo(fileIndex_ + 1);
    return std::optional(std::move(sample));
  }
  void rewind() override {
    moveTo(0);
    position_ = first_;
    while (fileIndex_ < listing_.files.size() &&
           position_ >= listing_.files[fileIndex_].sampleCount)
      position_ -= listing_.files[fileIndex_++].sampleCount;
    left_ = count_;
  }
  int64_t expectedCount() const override { return count_; }

  std::vector<fs::path> paths() const override {
    std::vector<fs::path> paths;
    paths.reserve(listing_.files.size());
    for (const File &file : listing_.files)
      std::ranges::copy(file.format == Format::TensorFolder ? tensorFilesIn(file.path)
                                                            : std::vector{file.path},
                        std::back_inserter(paths));
    return paths;
  }
  int64_t skippedCount() const override { return listing_.skippedCount; }

private:
  /// How many samples the first `shards` shards hold.
  int64_t samplesIn(int64_t shards) const {
    auto even = static_cast<int64_t>(static_cast<__int128>(count_) * shards / options_.shard.count);
    if (options_.states.empty())
      return even;
    int64_t whole = 0;
    for (size_t i = 0; whole < even; ++i)
      whole += listing_.files[i].sampleCount;
    return whole;
  }

  void narrowToShard() {
    first_ = samplesIn(options_.shard.index - 1);
    count_ = samplesIn(options_.shard.index) - first_;
  }

  void moveTo(size_t fileIndex) {
    fileIndex_ = fileIndex;
    position_ = 0;
    arrays_.reset();
  }

  Status checkImagesServe() {
    if (inputs_.size() != 1)
      return invalidInput("an image serves a model with one input; use .npz for the inputs ",
                          describe(inputs_));
    if (pixels_)
      options_.images = QC_TRY(imageOptionsFor(*pixels_, options_.images));
    if (!options_.images)
      return invalidInput("images need the normalization that the model was trained with: pass "
                          "--preprocess imagenet|unit|signed|raw, or --mean and --std");
    return {};
  }

  Result<ArraySamples> openArrays(const File &file) const {
    auto open = file.format == Format::Npy ? ArraySamples::openNpy : ArraySamples::openNpz;
    return open(file.path, inputs_, options_.stack);
  }

  Result<std::vector<Tensor>> read(const File &file) {
    if (file.format == Format::Image) {
      FileContents contents = QC_TRY(readFile(file.path));
      return std::vector{QC_TRY(imageToTensor(contents.bytes, inputs_[0].type, *options_.images))};
    }
    if (file.format == Format::TensorFolder)
      return readTensorFolder(file.path, inputs_);
    if (!arrays_)
      arrays_ = QC_TRY(openArrays(file));
    if (arrays_->count() != file.sampleCount)
      return invalidInput("it changed while it was being read");
    return arrays_->read(position_);
  }

  Status checkFinite(const std::vector<Tensor> &tensors) const {
    for (size_t index = 0; index < tensors.size(); ++index)
      if (std::optional<double> value = findNonFinite(tensors[index]))
        return invalidInput("input ", quote(inputs_[index].name), " holds ",
                            std::isnan(*value) ? "NaN" : "an infinity",
                            ", which has no place in a range");
    return {};
  }

  Listing listing_;
  SampleOptions options_;
  std::vector<ModelInput> inputs_;
  int64_t first_ = 0;
  std::optional<PixelFormat> pixels_;
  int64_t count_ = 0;

  int64_t left_ = 0;
  size_t fileIndex_ = 0;
  int64_t position_ = 0;
  std::optional<ArraySamples> arrays_; // Of the current file.
};

} // namespace

Result<std::unique_ptr<SampleFiles>> openSamples(const fs::path &path, const Graph &graph,
                                                 const SampleOptions &options) {
  return guardMemory([&]() -> Result<std::unique_ptr<SampleFiles>> {
    QC_TRY(linkStates(graph, options.states));
    if (!options.shard.isValid())
      return invalidInput("there is no shard ", options.shard.index, " of ", options.shard.count);
    auto reader = std::make_unique<Reader>(QC_TRY(inFile(path, list(path))), graph, options);
    QC_TRY(reader->survey());
    return {std::move(reader)};
  });
}

bool hasSampleExtension(const fs::path &path) { return formatOf(path).has_value(); }

} // namespace qc
