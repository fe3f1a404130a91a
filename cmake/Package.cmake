# The target qc::qc, which is all of the library in one shared object, and what installs and packs it.
# A program that links it needs no development files of LLVM, protobuf or the rest.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

get_property(parts GLOBAL PROPERTY QC_PARTS)
list(TRANSFORM parts REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
add_library(qc SHARED ${objects})
add_library(qc::qc ALIAS qc)
target_link_libraries(qc PRIVATE ${parts})
target_link_options(qc PRIVATE LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions LINKER:--gc-sections)
target_compile_features(qc PUBLIC cxx_std_20)
target_include_directories(qc PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                     $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(qc PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${qc_soversion})

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/qc)
install(TARGETS qc ${qc_tools} EXPORT qc)
install(EXPORT qc NAMESPACE qc:: FILE qcConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(qcConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/qcConfigVersion.cmake DESTINATION ${config_folder})
# The others are in include/ only because several folders of lib/ share them.
install(DIRECTORY include/qc TYPE INCLUDE
        REGEX "/qc/(Runtime|Backends/ProductCosts.h|Support/StandardFloats.h)$" EXCLUDE)
install(PROGRAMS scripts/check-on-gpu DESTINATION ${CMAKE_INSTALL_DATADIR}/qc)
install(DIRECTORY docs TYPE DOC)
install(FILES LICENSE README.md TYPE DOC)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The developers of qc")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libvulkan1, libc6-arm64-cross, libgcc-s1-armhf-cross")
include(CPack)
