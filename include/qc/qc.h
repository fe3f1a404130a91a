// All that a program needs to load or build a model, and to quantize, save, compare, run and
// compile it (docs/api.md).
#pragma once

#include "qc/Backends/Library.h"
#include "qc/Backends/Runner.h"
#include "qc/Data/SampleFiles.h"
#include "qc/Graph/Builder.h"
#include "qc/Graph/Rewriter.h"
#include "qc/Onnx/Onnx.h"
#include "qc/Quantization/Comparison.h"
#include "qc/Quantization/Profiler.h"
#include "qc/Quantization/Quantizer.h"
#include "qc/Transforms/Transforms.h"
