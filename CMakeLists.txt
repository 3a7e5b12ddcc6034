cmake_minimum_required(VERSION 3.24)
project(simyard LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

# Fused multiply-adds round differently, so a trajectory would depend on the processor.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-math-errno)

set(SIMYARD_SANITIZE "" CACHE STRING "Build the native tests under these sanitizers, and no module")
if(SIMYARD_SANITIZE)
  add_compile_options(-fsanitize=${SIMYARD_SANITIZE} -fno-sanitize-recover=all -Og -g1 -Werror)
  add_compile_definitions(_GLIBCXX_ASSERTIONS SIMYARD_SANITIZED)
  add_link_options(-fsanitize=${SIMYARD_SANITIZE})
endif()

find_package(Threads REQUIRED)
include_directories(native)

# Object libraries, because static ones would drop the simulators' registrations.
function(add_directory_library name directory)
  file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
  if(sources) # a directory of headers needs no target
    add_library(${name} OBJECT ${sources})
    set(libraries ${libraries} ${name} PARENT_SCOPE)
  endif()
endfunction()

set(libraries Threads::Threads)
file(GLOB simulator_directories CONFIGURE_DEPENDS native/simulators/*)
foreach(directory ${simulator_directories})
  cmake_path(GET directory FILENAME name)
  add_directory_library(simulator_${name} ${directory})
endforeach()
foreach(name core codec mcts scheduling)
  add_directory_library(${name} native/${name})
endforeach()

if(SIMYARD_SANITIZE)
  file(GLOB test_sources CONFIGURE_DEPENDS native/tests/*.cpp)
  add_executable(exercise ${test_sources})
  target_link_libraries(exercise PRIVATE ${libraries})
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${binding_sources})
target_link_libraries(_native PRIVATE ${libraries})
# As one file, since most of compiling each is pybind11's own code.
set_target_properties(_native PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(GLOB kernel_binding_sources CONFIGURE_DEPENDS native/bindings/kernels/*.cpp)
pybind11_add_module(_kernels NO_EXTRAS ${kernel_binding_sources})
file(GLOB kernel_sources CONFIGURE_DEPENDS native/kernels/*.cpp)
# Compiles the neural network kernels for one SIMD level, with the flags that follow its name.
function(add_kernel_level level)
  add_library(kernels_${level} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${level} PRIVATE SIMD_LEVEL=${level})
  # With trapping math, a clamp keeps a loop scalar.
  target_compile_options(kernels_${level} PRIVATE -ffp-contract=fast -fno-trapping-math ${ARGN})
  target_link_libraries(_kernels PRIVATE kernels_${level})
endfunction()
# Slowest first: of the copies of a standard library function, the linker keeps the first.
add_kernel_level(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  target_compile_definitions(_kernels PRIVATE SIMYARD_X86_KERNELS)
  add_kernel_level(avx2 -mavx2 -mfma)
  add_kernel_level(avx512 -mavx512f -mfma -mprefer-vector-width=512)
endif()
install(TARGETS _native _kernels DESTINATION simyard)

# In an editable install the stubs go beside the source, where type checkers and editors look.
if(SKBUILD_STATE STREQUAL "editable")
  set(stub_root ${PROJECT_SOURCE_DIR}/src)
else()
  set(stub_root ${SKBUILD_PLATLIB_DIR})
endif()
file(GLOB protos CONFIGURE_DEPENDS protos/simyard/v1/*.proto)
add_custom_target(
  stubs ALL
  COMMAND Python::Interpreter -m grpc_tools.protoc -I ${PROJECT_SOURCE_DIR}/protos
          --python_out=${stub_root} --grpc_python_out=${stub_root} --mypy_out=quiet:${stub_root}
          --mypy_grpc_out=quiet:${stub_root} ${protos})
