set(consume ${CMAKE_CURRENT_SOURCE_DIR}/consume.sh)
set(same_tools -G ${CMAKE_GENERATOR} -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER})
if(ROPEKIT_INSTALL AND NOT ROPEKIT_PYTHON)
  add_test(NAME Package.IsFoundOnceInstalled COMMAND ${consume} shared ${PROJECT_BINARY_DIR} ${same_tools})
  add_test(NAME Package.LinksStaticallyOnceInstalled
           COMMAND ${consume} static ${PROJECT_BINARY_DIR} ${same_tools} -DCUDAToolkit_ROOT=${CUDAToolkit_BIN_DIR}/..)
  add_test(NAME Package.IsFoundByPkgConfig
           COMMAND ${CMAKE_COMMAND} -E env CC=${CMAKE_C_COMPILER} ${consume} pkg-config ${PROJECT_BINARY_DIR})
endif()
add_test(NAME Package.ChecksDownloadsAndNamesWhatToInstall
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/download.sh ${PROJECT_SOURCE_DIR} ${same_tools})
# This uses the same flags as the present build, and a folder beside it, so that a compiler cache already holds every object.
add_test(NAME Package.EmbedsWithoutCudaAndLeaksNoSettings
         COMMAND ${consume} embedded ${PROJECT_SOURCE_DIR} ${same_tools} -DCMAKE_BUILD_TYPE=${CMAKE_BUILD_TYPE}
                 -DROPEKIT_WERROR=${ROPEKIT_WERROR})
set_tests_properties(Package.EmbedsWithoutCudaAndLeaksNoSettings PROPERTIES
  ENVIRONMENT CONSUMER_BUILD=${PROJECT_BINARY_DIR}-embedded)

if(ROPEKIT_WITH_CUDA)
  add_test(NAME Package.KeepsItsDefaultArchitecturesWhenConfiguredAgain
           COMMAND bash -c [[rm -rf again && cmake -B again "$@" >/dev/null && cmake again]] --
                   -S ${CMAKE_CURRENT_SOURCE_DIR}/consumer ${same_tools} -DROPEKIT_SOURCE=${PROJECT_SOURCE_DIR}
                   -DHOW=add_subdirectory -DROPEKIT_CUDA=ON -DCMAKE_CUDA_COMPILER=${CMAKE_CUDA_COMPILER})
  set_tests_properties(Package.KeepsItsDefaultArchitecturesWhenConfiguredAgain PROPERTIES
    ENVIRONMENT_MODIFICATION CUDAARCHS=unset: PASS_REGULAR_EXPRESSION "architectures 75-real.80-real.89-real.90")
endif()

# The tests above configure or build whole projects, so they are left to scripts/test-release.
get_directory_property(slow_tests TESTS)
set_tests_properties(${slow_tests} PROPERTIES LABELS release)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME Package.FoldersDependDownwardOnly COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.py)
add_test(NAME Package.ExportsTheCApiAlone COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.sh $<TARGET_FILE:ropekit>)
