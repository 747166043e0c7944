# Other libraries' kernels, compiled from the sources that `need_peers` in scripts/setup.sh puts in
# ROPEKIT_PEER_SOURCES. They get their own projects' options and none of ours, which would forbid them to fuse.
set(from ${ROPEKIT_PEER_SOURCES})
get_directory_property(project_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
# They need C++20, and C++17 is the latest that CMake 3.25 can ask nvcc for, so here that gets the later flag.
set(CMAKE_CUDA17_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA17_EXTENSION_COMPILE_OPTION -std=c++20)
string(REGEX MATCH "^[0-9]+" architecture "${CMAKE_CUDA_ARCHITECTURES}")

add_library(peer_kernels OBJECT flashinfer.cu sglang.cu vllm.cu)
target_link_libraries(peer_kernels PRIVATE ropekit_internal_headers)
target_include_directories(peer_kernels SYSTEM PRIVATE ${from}/flashinfer/data/include ${from}/sglang/kernels/jit/include
                           ${from}/sglang/kernels/jit/csrc ${from}/tvm_ffi/include ${from}/csrc ${from}/torch)
target_compile_options(peer_kernels PRIVATE --expt-relaxed-constexpr)
set_source_files_properties(flashinfer.cu PROPERTIES COMPILE_OPTIONS --use_fast_math)
set_source_files_properties(sglang.cu PROPERTIES COMPILE_DEFINITIONS SGL_CUDA_ARCH=${architecture}0)
set_source_files_properties(vllm.cu PROPERTIES COMPILE_DEFINITIONS "USE_CUDA;ENABLE_FP8")

add_library(peer_choice OBJECT peers.cpp)
target_link_libraries(peer_choice PRIVATE ropekit_internal_headers)
target_compile_options(peer_choice PRIVATE ${project_options})
set(peers $<TARGET_OBJECTS:peer_choice> $<TARGET_OBJECTS:peer_kernels>)

add_meter_driver(meter_driver_with_peers ${peers})

add_executable(gpu_peers gpu_peers.cpp ../support/gpu_main.cpp ${peers})
target_compile_options(gpu_peers PRIVATE ${project_options})
target_link_libraries(gpu_peers PRIVATE bench_support ropekit benchmark::benchmark)
