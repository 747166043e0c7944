include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ropekit)
install(TARGETS ropekit EXPORT ropekit)
install(DIRECTORY include/ropekit TYPE INCLUDE)
install(EXPORT ropekit NAMESPACE ropekit:: FILE ropekitConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ropekitConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/ropekitConfigVersion.cmake DESTINATION ${package_dir})
