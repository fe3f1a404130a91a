#include "Spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

namespace qc::vulkan {

Result<std::vector<uint32_t>> compileGlsl(const std::string &source) {
  static const bool isReady = glslang::InitializeProcess();
  if (!isReady)
    return systemError("glslang could not start");
  constexpr auto rules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TShader shader(EShLangCompute);
  const char *text = source.c_str();
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  if (!shader.parse(GetDefaultResources(), 460, false, rules))
    return internalError("a generated shader is invalid: ", quote(shader.getInfoLog()));
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(rules))
    return internalError("a generated shader does not link: ", quote(program.getInfoLog()));
  std::vector<uint32_t> code;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), code);
  return code;
}

} // namespace qc::vulkan
