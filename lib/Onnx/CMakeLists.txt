find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED CONFIG)

qc_library(Onnx
  SOURCES Onnx.cpp
          Format/Decode.cpp Format/Encode.cpp Format/ExternalData.cpp Format/Model.cpp
          Import/ElementwiseOps.cpp Import/Evaluator.cpp Import/Importer.cpp Import/LayerOps.cpp
          Import/ModelEdits.cpp Import/NodeImport.cpp Import/QuantizationOps.cpp Import/SamplingOps.cpp
          Import/Schedule.cpp Import/ShapeOps.cpp Import/Symbolic.cpp
          Import/ControlOps.cpp Import/Flatten.cpp Import/ImportState.cpp Import/IntegerOps.cpp
          Import/QLinearOps.cpp Import/RecurrentOps.cpp Import/Scope.cpp Import/Spelling.cpp
          Import/TransformerOps.cpp
          Import/EinsumOps.cpp Import/IndexingOps.cpp Import/ReductionOps.cpp Import/ResizeOps.cpp
          Export/IndexingOps.cpp
          Export/Exporter.cpp Export/ModelWriter.cpp Export/Ops.cpp Export/SpellOut.cpp
  PUBLIC qc::Graph
  PRIVATE qc::Transforms onnx_proto)
