find_package(PkgConfig REQUIRED)
pkg_check_modules(FileFormats REQUIRED IMPORTED_TARGET libexif libturbojpeg libzip spng)
find_library(QC_CSV_LIBRARY csv REQUIRED)

qc_library(Data
  SOURCES ArraySamples.cpp Conversion.cpp ImageDecoding.cpp Images.cpp Labels.cpp Npy.cpp Npz.cpp
          Pixels.cpp SampleFiles.cpp SampleSource.cpp TensorFolder.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Onnx PkgConfig::FileFormats ${QC_CSV_LIBRARY})
